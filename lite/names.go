package lite

import "github.com/ferrymq/ferry/internal/filter"

const (
	// staleNames is how many deleted lite topics a small parent's names may keep.
	staleNames = 1 << 20
	// namesPerSend is how many names one send loads.
	namesPerSend = 32
)

// A nameFilter has the hashes of a parent's lite topics, and of some deleted ones, at 5 to 7 bytes
// each. It is loaded a little with each send, so that no command waits for all of it.
type nameFilter struct {
	// The parts grow one at a time, for the same reason.
	parts [16]hashSet
	count uint64
	// Until it is complete, it may lack the names that follow loadedTo.
	loadedTo string
	complete bool
}

// add reports whether the name's hash is new.
func (f *nameFilter) add(name string) bool {
	hash := filter.Hash(name)
	added := f.parts[hash>>60].add(max(uint32(hash>>28), 1))
	if added {
		f.count++
	}
	return added
}

// hashSet probes linearly, so an add costs about one cache miss. A free slot is 0.
type hashSet struct {
	slots []uint32
	used  int
}

func (s *hashSet) add(hash uint32) bool {
	if s.used >= len(s.slots)*7/8 {
		old := s.slots
		s.slots, s.used = make([]uint32, len(old)*3/2+8), 0
		for _, kept := range old {
			if kept != 0 {
				s.add(kept)
			}
		}
	}
	for at := int(uint64(hash) * uint64(len(s.slots)) >> 32); ; at++ {
		if at == len(s.slots) {
			at = 0
		}
		switch s.slots[at] {
		case hash:
			return false
		case 0:
			s.slots[at] = hash
			s.used++
			return true
		}
	}
}
