package queue

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// ackSet is the offsets that a group has finished: acked, dead-lettered or filtered out. It is
// a floor, below which all are members, and a bitmap of the members above it.
type ackSet struct {
	floor uint64
	above *roaring64.Bitmap
	// added counts the calls of add for a Meter.
	added uint64
}

// newAckSet starts with the offsets below floor, and those of others, which may be nil.
func newAckSet(floor uint64, others *roaring64.Bitmap) ackSet {
	set := ackSet{floor: floor, above: roaring64.New()}
	if others != nil {
		set.above.Or(others)
		set.above.RemoveRange(0, floor)
		set.settle()
	}
	return set
}

func decodeAckSet(floor uint64, encoded []byte) (ackSet, error) {
	set := newAckSet(floor, nil)
	if len(encoded) == 0 {
		return set, nil
	}
	return set, set.above.UnmarshalBinary(encoded)
}

func (q *shared) encodeBitmap(bitmap *roaring64.Bitmap) []byte {
	if bitmap == nil || bitmap.IsEmpty() {
		return nil
	}
	bitmap.RunOptimize()
	encoded, err := bitmap.MarshalBinary()
	q.kv.Fail(err)
	return encoded
}

// decodeBitmap decodes a field of a stored row, and clears the field.
func (q *shared) decodeBitmap(encoded *[]byte) *roaring64.Bitmap {
	set, err := decodeAckSet(0, *encoded)
	q.kv.Fail(err)
	*encoded = nil
	return set.above
}

// end is the offset after the last member.
func (s *ackSet) end() uint64 {
	if s.above.IsEmpty() {
		return s.floor
	}
	return s.above.Maximum() + 1
}

// lacksBelow counts the offsets below end that are not members.
func (s *ackSet) lacksBelow(end uint64) uint64 {
	if end <= s.floor {
		return 0
	}
	return end - s.floor - s.above.Rank(end-1)
}

// removeAll takes some members out. The set of offsets must not be empty.
func (s *ackSet) removeAll(offsets *roaring64.Bitmap) {
	s.remove(offsets.Minimum())
	s.above.AndNot(offsets)
}

func (s *ackSet) has(offset uint64) bool { return offset < s.floor || s.above.Contains(offset) }

func (s *ackSet) add(offset uint64) {
	if offset > s.floor {
		s.added++
		s.above.Add(offset)
	} else if offset == s.floor {
		s.added++
		s.floor++
		s.settle()
	}
}

// raise adds every offset below a new floor, and counts those that were not yet members.
func (s *ackSet) raise(floor uint64) (added uint64) {
	if floor <= s.floor {
		return 0
	}
	added = s.lacksBelow(floor)
	s.above.RemoveRange(s.floor, floor)
	s.floor = floor
	s.settle()
	return added
}

func (s *ackSet) remove(offset uint64) {
	if offset >= s.floor {
		s.above.Remove(offset)
		return
	}
	s.above.AddRange(offset+1, s.floor)
	s.floor = offset
}

// settle raises the floor over the run of members that starts at it.
func (s *ackSet) settle() {
	if !s.above.Contains(s.floor) {
		return
	}
	// The run may be millions long, and the bitmap far longer, so search outwards from the floor.
	inRun := func(distance uint64) bool { return s.above.Rank(s.floor+distance) > distance }
	inside, outside := uint64(0), uint64(1)
	for inRun(outside) {
		inside, outside = outside, 2*outside
	}
	for inside+1 < outside {
		if middle := (inside + outside) / 2; inRun(middle) {
			inside = middle
		} else {
			outside = middle
		}
	}
	s.above.RemoveRange(s.floor, s.floor+outside)
	s.floor += outside
}
