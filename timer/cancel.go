package timer

import (
	"errors"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Why a timer is not pending.
var (
	ErrCancelled = errors.New("the timer was cancelled")
	ErrFired     = errors.New("the timer has fired")
	errUnknown   = errors.New("the timer is unknown")
)

// Memory is the time of a cancel, on a clock that never steps back, and for how long the
// cancel is remembered so that a retry succeeds.
type Memory struct {
	Clock, Millis int64
	// StampMs is the same time in Unix milliseconds.
	StampMs int64
}

// find returns the pending timer at a position, or why there is none.
func (s *Store) find(topic, position uint64, memory Memory) (Timer, error) {
	value, known := s.kv.Get(positionKey(topic, position))
	if !known {
		if s.recall(cancelByHandle(position), memory) > 0 {
			return Timer{}, ErrCancelled
		}
		return Timer{}, errUnknown
	}
	var due uint64
	kv.CutVarints(value, &due)
	if t, pending := s.pendingAt(topic, dueKey{int64(due), position}); pending {
		return t, nil
	}
	return Timer{}, ErrFired
}

// Due returns when the timer at a position is or was due, if it is pending or its
// message is still in the topic.
func (s *Store) Due(topic, position uint64) (due int64, pending, known bool) {
	value, known := s.kv.Get(positionKey(topic, position))
	if !known {
		return 0, false, false
	}
	var stored uint64
	kv.CutVarints(value, &stored)
	return int64(stored), s.kv.Has(timerKey(topic, dueKey{int64(stored), position})), true
}

// withdraw takes a pending timer out of its lane.
func (s *Store) withdraw(t Timer) {
	l := s.lanes[t.Topic]
	s.kv.DeleteOnce(timerKey(t.Topic, t.dueKey()))
	s.kv.DeleteOnce(positionKey(t.Topic, t.Position))
	s.deleteKeyRows(t)
	s.removed(l, t)
	if t.dueKey() == l.first {
		s.findFirst(l, l.first.successor())
	} else {
		l.gaps.join(t.dueKey())
	}
}

func (s *Store) cancel(t Timer, cause Cause, memory Memory) {
	s.withdraw(t)
	s.remember(cancelByHandle(t.Position), 1, memory)
	if s.level >= 3 {
		s.cancels.add(t, cause, memory)
	}
}

// Cancel removes and returns the timer at a position, or says why it is not pending.
func (s *Store) Cancel(topic, position uint64, memory Memory) (Timer, error) {
	t, err := s.find(topic, position, memory)
	if err == nil {
		s.cancel(t, ByHandle, memory)
	}
	return t, err
}

// Reschedule gives the timer at a position a new due time, or says why it is
// not pending.
func (s *Store) Reschedule(topic, position uint64, due int64, memory Memory) error {
	t, err := s.find(topic, position, memory)
	if err == nil {
		s.move(t, due)
	}
	return err
}

func (s *Store) move(t Timer, due int64) {
	s.withdraw(t)
	t.Due = due
	s.Add(t)
}

// era is a time bucket whose cancels share a key prefix. So they expire by one range deletion,
// and need no index by age, which would double their size.
type era struct{ first, last int64 }

// More eras mean more lookups for a retry, and less disk kept past its time.
const erasPerMemory = 4

func (e era) key(cancel kv.Key) kv.Key {
	return append(kv.TableCancels.Key().Uint(uint64(e.first)), cancel...)
}

func cancelByHandle(position uint64) kv.Key { return kv.Key{'h'}.Uint(position) }

func cancelByKey(topic uint64, token string) kv.Key { return kv.Key{'k'}.Uint(topic).Text(token) }

func (s *Store) remember(cancel kv.Key, count uint64, memory Memory) {
	if len(s.eras) == 0 || memory.Clock-s.eras[len(s.eras)-1].first > memory.Millis/erasPerMemory {
		s.Forget(memory)
		s.eras = append(s.eras, era{first: memory.Clock})
	}
	current := &s.eras[len(s.eras)-1]
	current.last = memory.Clock
	value := kv.Varints(uint64(memory.Clock - current.first))
	if count > 1 {
		value = append(value, kv.Varints(count)...)
	}
	s.kv.Set(current.key(cancel), value)
}

// recall returns how many timers a remembered cancel took, or 0.
func (s *Store) recall(cancel kv.Key, memory Memory) uint64 {
	for i := len(s.eras) - 1; i >= 0; i-- {
		if value, found := s.kv.Get(s.eras[i].key(cancel)); found {
			var since, count uint64
			if kv.CutVarints(value, &since, &count); memory.Clock-s.eras[i].first-int64(since) > memory.Millis {
				return 0
			}
			return max(count, 1)
		}
	}
	return 0
}

// KeysUsed records that a delayed message with these keys was sent. An earlier cancel of a key
// did not cover that message, so a retry of the cancel must no longer succeed.
func (s *Store) KeysUsed(topic uint64, tokens []string) {
	for _, e := range s.eras {
		for _, token := range tokens {
			if key := e.key(cancelByKey(topic, token)); s.kv.Has(key) {
				s.kv.Delete(key)
			}
		}
	}
}

// CanForget reports whether Forget would drop anything.
func (s *Store) CanForget(memory Memory) bool {
	return s.hasOldEra(memory) || s.cancels.canForget(memory)
}

func (s *Store) hasOldEra(memory Memory) bool {
	return len(s.eras) > 0 && memory.Clock-s.eras[0].last > memory.Millis
}

// Forget drops the eras and chapters whose cancels are all too old.
func (s *Store) Forget(memory Memory) {
	for s.cancels.canForget(memory) {
		s.cancels.dropOldest()
	}
	for s.hasOldEra(memory) {
		s.kv.DeletePrefix(s.eras[0].key(nil))
		s.eras = s.eras[1:]
	}
}

func (s *Store) loadEras() {
	s.eras, s.cancels = nil, loadCancelLog(s.kv)
	for rest, _ := s.kv.Get(kv.TableCancelEras.Key()); len(rest) > 0; {
		var first, last uint64
		rest = kv.CutVarints(rest, &first, &last)
		s.eras = append(s.eras, era{int64(first), int64(last)})
	}
}

func (s *Store) flushEras() {
	var value []byte
	for _, e := range s.eras {
		value = append(value, kv.Varints(uint64(e.first), uint64(e.last))...)
	}
	s.kv.Set(kv.TableCancelEras.Key(), value)
	s.cancels.flush()
}
