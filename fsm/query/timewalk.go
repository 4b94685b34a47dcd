package query

import (
	"slices"
	"sort"

	"github.com/ferrymq/ferry/fsm/queue"
)

// timeWalk finds the messages that entered a topic in a range of time. It is used under the state's lock.
type timeWalk struct {
	// from and to are included.
	from, to int64
	// jumps has the lease clock at each restore that moved the time ahead of it.
	jumps []int64
	index *queue.Index
	reads int
	err   error
}

type placed struct {
	queue.Entry
	offset uint64
}

// nearest returns the first message on the way from one offset to another, whatever its time.
func (w *timeWalk) nearest(from, to uint64) (at placed, found bool) {
	if at.offset, found = w.index.NearestHeld(from, to); found && w.err == nil {
		w.reads++
		at.Entry, w.err = w.index.Get(at.offset)
	}
	return at, found && w.err == nil
}

// seek returns the first message in the range of time on the way from one offset to another. It is a
// binary search, which also looks on both sides of any step back of the time that could matter.
func (w *timeWalk) seek(from, to uint64) (placed, bool) {
	near, found := w.nearest(from, to)
	if !found || near.Visible >= w.from && near.Visible <= w.to {
		return near, found
	}
	far, found := w.nearest(to, from)
	if !found || far.offset == near.offset {
		return far, false
	}
	older, newer, step := near, far, uint64(1)
	if far.offset < near.offset {
		older, newer, step = far, near, -step
	}
	if w.excludes(older.Entry, newer.Entry) {
		return far, false
	}
	middle := near.offset + step*((newer.offset-older.offset)/2)
	if middle != near.offset {
		if at, found := w.seek(near.offset+step, middle); found || w.err != nil {
			return at, found
		}
	}
	return w.seek(middle+step, far.offset)
}

// excludes reports whether no message from one to another can be in the range. The lease clock is
// the sum of the time's forward steps, so it bounds how far the time strayed between the two.
func (w *timeWalk) excludes(older, newer queue.Entry) bool {
	forward := newer.Clock - older.Clock
	// A restore below feature level 3 is not listed, and shows only in the times.
	if newer.Visible-older.Visible > forward || slices.ContainsFunc(w.jumps, func(clock int64) bool { return older.Clock < clock && clock <= newer.Clock }) {
		return false
	}
	return older.Visible+forward < w.from || newer.Visible-forward > w.to
}

// liteWalk goes one way through the offsets that a lite topic has in its parent. Retention may have
// taken the messages of some.
type liteWalk struct {
	// The lite offsets in [first, next) are not yet passed.
	first, next uint64
	parentOf    func(liteOffset uint64) uint64
}

// nearest returns the first of its offsets from one on.
func (w *liteWalk) nearest(from uint64, backward bool) (offset uint64, found bool) {
	if w.first >= w.next {
		return 0, false
	}
	reached := func(i int) bool {
		if backward {
			offset = w.parentOf(w.next - 1 - uint64(i))
			return offset <= from
		}
		offset = w.parentOf(w.first + uint64(i))
		return offset >= from
	}
	// Within a page it is the one that was found last, or the next.
	left, passed := int(w.next-w.first), 0
	for passed < min(left, 2) && !reached(passed) {
		passed++
	}
	if passed == 2 {
		passed = sort.Search(left, reached)
	}
	found = passed < left && reached(passed)
	if backward {
		w.next -= uint64(passed)
	} else {
		w.first += uint64(passed)
	}
	return offset, found
}
