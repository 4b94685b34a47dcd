package schedule

import (
	"cmp"
	"fmt"
	"iter"
	"math"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Never is the next tick when there is none.
const Never = math.MaxInt64

// These bound one fire command, and so the pause in apply.
const (
	batchTicks = 256
	batchBytes = 1 << 20
)

type lane struct {
	topic, count uint64
	// No w row of the lane is before floor, so a scan from there passes no old tombstone.
	floor tick
	// exact says that floor is a row, or that it is Never.
	exact bool
}

// tick is the key of a w row within its lane.
type tick struct {
	at   int64
	name string
}

func tickOf(schedule *statepb.Schedule) tick { return tick{schedule.NextMs, schedule.Name} }

func (t tick) key(topic uint64) kv.Key { return ticksKey(topic).Uint(uint64(t.at)).Text(t.name) }

func (t tick) before(other tick) bool {
	return t.at < other.at || t.at == other.at && t.name < other.name
}

func (l *lane) before(other *lane) bool {
	return cmp.Or(cmp.Compare(l.floor.at, other.floor.at), cmp.Compare(l.topic, other.topic)) < 0
}

func (s *Store) addLane(topic uint64) *lane {
	l := &lane{topic: topic}
	s.lanes[topic] = l
	s.byTick.Set(l)
	return l
}

func (s *Store) removeLane(l *lane) {
	delete(s.lanes, l.topic)
	s.byTick.Delete(l)
}

func (s *Store) setFloor(l *lane, floor tick) {
	s.byTick.Delete(l)
	l.floor, l.exact = floor, true
	s.byTick.Set(l)
}

func (s *Store) addTick(schedule *statepb.Schedule) {
	if schedule.Paused {
		return
	}
	l, added := s.lanes[schedule.TopicId], tickOf(schedule)
	if s.kv.Set(added.key(l.topic), nil); added.before(l.floor) {
		s.setFloor(l, added)
	}
}

func (s *Store) removeTick(schedule *statepb.Schedule) {
	if l := s.lanes[schedule.TopicId]; l != nil && !schedule.Paused {
		s.kv.DeleteOnce(tickOf(schedule).key(l.topic))
		l.exact = l.exact && l.floor != tickOf(schedule)
	}
}

func (s *Store) scanTicks(l *lane, visit func(tick) bool) {
	prefix := ticksKey(l.topic)
	s.kv.Scan(l.floor.key(l.topic), prefix.End(), func(key kv.Key, _ []byte) bool {
		at, rest := key[len(prefix):].CutUint()
		name, _ := rest.CutText()
		return visit(tick{int64(at), name})
	})
}

// running yields the lanes that are not paused, in the order of their first ticks, each with an exact floor.
func (s *Store) running(paused func(topic uint64) bool) iter.Seq[*lane] {
	return func(yield func(*lane) bool) {
		for from := (&lane{}); s.kv.Err() == nil; {
			var l *lane
			s.byTick.Ascend(from, func(next *lane) bool {
				if !paused(next.topic) {
					l = next
				}
				return l == nil
			})
			if l == nil {
				return
			}
			if from.floor, from.topic = l.floor, l.topic; !l.exact {
				s.raiseFloor(l) // The lane comes up again in its true place.
			} else if from.topic++; !yield(l) {
				return
			}
		}
	}
}

func (s *Store) raiseFloor(l *lane) {
	first := tick{at: Never}
	s.scanTicks(l, func(found tick) bool {
		first = found
		return false
	})
	if s.kv.Err() == nil {
		s.setFloor(l, first)
	}
}

// NextTick returns the earliest tick that has not fired, or Never. It leaves out paused
// schedules, and the topics that paused names.
func (s *Store) NextTick(paused func(topic uint64) bool) int64 {
	for l := range s.running(paused) {
		return l.floor.at
	}
	return Never
}

// Due returns a batch of the schedules that have a tick by now. Topics share a batch equally, so
// a burst on one holds up no other. If there are more topics than room, the longest overdue go first.
func (s *Store) Due(now int64, paused func(topic uint64) bool) (batch []*statepb.Schedule) {
	var due []*lane
	for l := range s.running(paused) {
		if l.floor.at > now || len(due) == batchTicks {
			break
		}
		due = append(due, l)
	}
	bytes := 0
	for i := 0; i < len(due) && bytes < batchBytes; i++ {
		sharers := len(due) - i
		untilCount, untilBytes := len(batch)+(batchTicks-len(batch))/sharers, bytes+(batchBytes-bytes)/sharers
		s.scanTicks(due[i], func(t tick) bool {
			if t.at > now {
				return false
			}
			schedule := s.Get(t.name)
			if schedule == nil {
				s.kv.Fail(fmt.Errorf("damaged state: schedule %q has a tick, and is not on disk", t.name))
				return false
			}
			batch, bytes = append(batch, schedule), bytes+int(schedule.MessageBytes)
			return len(batch) < untilCount && bytes < untilBytes
		})
	}
	return batch
}

// Signal says that the next tick may have become earlier.
func (s *Store) Signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Wake gets what Signal says. Any goroutine may wait on it.
func (s *Store) Wake() <-chan struct{} { return s.wake }
