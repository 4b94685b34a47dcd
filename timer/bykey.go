package timer

import (
	"fmt"
	"math"
	"strings"
)

// KeyStep bounds one command's work on the timers with a key.
type KeyStep struct {
	Topic uint64
	Token string
	// Limit bounds the weight of the step's timers and stale rows.
	Limit int
	// Done is called for each timer that the step cancels or moves, and Passed for each stale row,
	// which weighs 1.
	Done   func(Timer)
	Passed func()
}

// CancelKey removes timers with a key, oldest first. Taken counts the timers of earlier steps, and
// count includes them. If count is none, it is that of a remembered cancel, as a repeat, or 0.
func (s *Store) CancelKey(step KeyStep, taken uint64, memory Memory) (count uint64, repeat, unfinished bool) {
	count, next, unfinished := s.cancelBefore(step, math.MaxUint64, ByKey, memory)
	s.setFloor(step, next)
	switch count += taken; {
	case unfinished:
	case count == 0:
		count = s.recall(cancelByKey(step.Topic, step.Token), memory)
		repeat = count > 0
	default:
		s.remember(cancelByKey(step.Topic, step.Token), count, memory)
	}
	return count, repeat, unfinished
}

// Replace removes the timers with a key that were stored before a position. No timer may be added
// below that position afterwards, so a repeat removes nothing new. The key is still in use, so it
// is not remembered as cancelled.
func (s *Store) Replace(step KeyStep, before uint64, memory Memory) (count uint64, unfinished bool) {
	count, next, unfinished := s.cancelBefore(step, before, Replaced, memory)
	if !unfinished {
		next = max(next, before) // This passes the tombstones of timers that fired, too.
	}
	s.setFloor(step, next)
	return count, unfinished
}

func (s *Store) cancelBefore(step KeyStep, before uint64, cause Cause, memory Memory) (count, next uint64, unfinished bool) {
	next, unfinished = s.walkKey(step, 0, before, false, func(t Timer) {
		s.cancel(t, cause, memory)
		count++
	})
	return count, next, unfinished
}

// RescheduleKey gives a new due time to the timers with a key, oldest first from a position on. It
// returns the position at which the next step starts, or 0 if none is needed.
func (s *Store) RescheduleKey(step KeyStep, from uint64, due int64) (next uint64) {
	oldest := from == 0
	next, unfinished := s.walkKey(step, from, math.MaxUint64, true, func(t Timer) {
		if oldest {
			s.setFloor(step, t.Position)
			oldest = false
		}
		s.move(t, due)
	})
	if !unfinished {
		return 0
	}
	return next
}

// walkKey changes each pending timer with a key in [from, to), and deletes the stale rows among
// them, up to the step's limit. It returns the position after the last row that it has dealt with.
// Unless whole is set, a timer may lack its tag and its queue.
func (s *Store) walkKey(step KeyStep, from, to uint64, whole bool, change func(Timer)) (next uint64, unfinished bool) {
	next, weight := max(from, s.floors[topicKey{step.Topic, step.Token}]), 0
	s.scanByKey(step.Topic, step.Token, next, to, func(t Timer, hasOtherKeys bool) bool {
		if unfinished = weight >= step.Limit; unfinished {
			return false
		}
		next = t.Position + 1
		if s.isStale(t) {
			// A floor is local, so it may pass only rows that are gone on every replica.
			s.kv.DeleteOnce(tokenPrefix(t.Topic, step.Token).Uint(t.Position))
			step.Passed()
			weight++
			return true
		}
		if whole || hasOtherKeys {
			var pending bool
			if t, pending = s.pendingAt(step.Topic, t.dueKey()); !pending {
				s.kv.Fail(fmt.Errorf("damaged state: a key of topic %d names a timer that is not pending", step.Topic))
				return false
			}
		}
		change(t)
		step.Done(t)
		weight += t.Weight()
		return true
	})
	return next, unfinished
}

type topicKey struct {
	topic uint64
	token string
}

const maxFloors = 8192

func (s *Store) setFloor(step KeyStep, floor uint64) {
	if len(s.floors) == maxFloors {
		clear(s.floors)
	}
	// A send's token shares the memory of its entry.
	s.floors[topicKey{step.Topic, strings.Clone(step.Token)}] = floor
}
