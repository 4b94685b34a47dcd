package queue

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
)

// pulledSet lists one holder's pulled leases by queue offset. It is a slice, since nearly all are
// added at the end and removed from the front. A nil set is empty.
type pulledSet struct{ leases []pulledLease }

type pulledLease struct{ queueOffset, offset uint64 }

func (s *pulledSet) len() int {
	if s == nil {
		return 0
	}
	return len(s.leases)
}

// search returns the index of the first lease from a queue offset on.
func (s *pulledSet) search(from uint64) int {
	switch count := s.len(); {
	case count == 0 || s.leases[0].queueOffset >= from:
		return 0
	case s.leases[count-1].queueOffset < from:
		return count
	}
	at, _ := slices.BinarySearchFunc(s.leases, from, func(l pulledLease, from uint64) int { return cmp.Compare(l.queueOffset, from) })
	return at
}

func (s *pulledSet) first(from uint64) (queueOffset, offset uint64, found bool) {
	if at := s.search(from); at < s.len() {
		return s.leases[at].queueOffset, s.leases[at].offset, true
	}
	return 0, 0, false
}

func (l *leases) pulledKey(offset uint64) kv.Key { return l.prefix.Byte('n').Uint(offset) }

func (l *leases) addPulled(holder string, queueOffset, offset uint64) {
	set := l.pulled[holder]
	if set == nil {
		if l.pulled == nil {
			l.pulled = make(map[string]*pulledSet)
		}
		set = &pulledSet{}
		l.pulled[holder] = set
	}
	set.leases = slices.Insert(set.leases, set.search(queueOffset), pulledLease{queueOffset, offset})
}

func (l *leases) removePulled(holder string, queueOffset uint64) {
	set := l.pulled[holder]
	switch at := set.search(queueOffset); {
	case at == set.len() || set.leases[at].queueOffset != queueOffset:
	case set.len() == 1:
		delete(l.pulled, holder)
	default:
		copy(set.leases[1:], set.leases[:at])
		set.leases = set.leases[1:]
	}
}

func (l *leases) pulledCount() (count uint64) {
	for _, set := range l.pulled {
		count += uint64(set.len())
	}
	return count
}

func (l *leases) loadPulled() {
	l.shared.kv.ScanPrefix(l.prefix.Byte('n'), func(key kv.Key, value []byte) bool {
		var queueOffset uint64
		offset, _ := key.CutUint()
		holder := kv.CutVarints(value, &queueOffset)
		l.addPulled(string(holder), queueOffset, offset)
		return true
	})
}
