package queue

import "sort"

// NearestHeld returns the offset nearest to from, on the way to to, at which the topic has a message.
// Both are included, and must be in [First, Next). A gap costs a binary search, however wide it is.
func (x *Index) NearestHeld(from, to uint64) (offset uint64, found bool) {
	if x.Holds(from) {
		return from, true
	}
	step, distance := uint64(1), to-from
	if to < from {
		step, distance = -step, from-to
	}
	skipped := uint64(sort.Search(int(distance)+1, func(i int) bool {
		far := from + step*uint64(i)
		low, high := min(from, far), max(from, far)
		removed := x.removed.Rank(high)
		if low > 0 {
			removed -= x.removed.Rank(low - 1)
		}
		return removed <= high-low
	}))
	return from + step*skipped, skipped <= distance
}
