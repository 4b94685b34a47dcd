package timer

import (
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Deleting a timer's rows by key costs more than the rest of firing it. So from feature level 3 a
// large Fire only lists them, and they are stale until DropStaleKeys or a cancel deletes them.

// Replicas must agree on these.
const (
	// leaveKeysFrom is how many timers a Fire must take to leave their keys.
	leaveKeysFrom = 512
	// keysPerList is how many keys one list holds.
	keysPerList = 1024
	// mostLists bounds the backlog. At that many, Fire deletes the rows itself.
	mostLists = 4096
)

// stalePerPage bounds the stale rows that one page of a list passes. It is apart from the page's
// limit, or a small page would take a call for every few of them.
const stalePerPage = 4096

// staleLists numbers the lists of stale keys, which are a queue.
type staleLists struct{ first, next uint64 }

func staleListKey(number uint64) kv.Key { return kv.TableStaleTimerKeys.Key().Uint(number) }

func (s *Store) loadStaleLists() {
	s.stale = staleLists{}
	s.kv.ScanPrefix(kv.TableStaleTimerKeys.Key(), func(key kv.Key, _ []byte) bool {
		number, _ := key.CutUint()
		if !s.HasStaleKeys() {
			s.stale.first = number
		}
		s.stale.next = number + 1
		return true
	})
}

// retireKeys deletes or lists the rows by key of one topic's timers, which have just fired.
func (s *Store) retireKeys(fired []Timer) {
	var list []byte
	listed := 0
	write := func() {
		s.kv.Set(staleListKey(s.stale.next), list)
		s.stale.next, listed = s.stale.next+1, 0
	}
	leave := s.level >= 3 && len(fired) >= leaveKeysFrom && s.stale.next-s.stale.first < mostLists
	for _, t := range fired {
		if !leave {
			s.deleteKeyRows(t)
			continue
		}
		for _, token := range t.Tokens {
			if listed == 0 {
				list = binary.AppendUvarint(list[:0], t.Topic)
			}
			list = append(append(binary.AppendUvarint(list, t.Position), token...), 0)
			if listed++; listed == keysPerList {
				write()
			}
		}
	}
	if listed > 0 {
		write()
	}
}

// isStale reports whether the timer that a row by key names has fired.
func (s *Store) isStale(t Timer) bool {
	if !s.HasStaleKeys() {
		return false
	}
	l := s.lanes[t.Topic]
	return l == nil || t.dueKey().before(l.first) || !s.kv.Has(timerKey(t.Topic, t.dueKey()))
}

// HasStaleKeys reports whether DropStaleKeys has anything to do.
func (s *Store) HasStaleKeys() bool { return s.stale.first < s.stale.next }

// DropStaleKeys deletes the oldest stale rows by key, a list at a time, until it has reached limit.
func (s *Store) DropStaleKeys(limit int) {
	for ; limit > 0 && s.HasStaleKeys(); s.stale.first++ {
		list, _ := s.kv.Get(staleListKey(s.stale.first))
		if len(list) == 0 || list[len(list)-1] != 0 {
			s.kv.Fail(fmt.Errorf("damaged state: list %d of fired timers' keys is missing or cut short", s.stale.first))
			return
		}
		var topic, position uint64
		for rest := kv.Key(kv.CutVarints(list, &topic)); len(rest) > 0; limit-- {
			var token string
			token, rest = kv.Key(kv.CutVarints(rest, &position)).CutText()
			// The row may have gone already, but it is never set again.
			s.kv.DeleteOnce(tokenPrefix(topic, token).Uint(position))
		}
		s.kv.DeleteOnce(staleListKey(s.stale.first))
	}
	if !s.HasStaleKeys() {
		s.stale = staleLists{} // As a replica that loads this state would have it.
	}
}
