// Package schedule keeps recurring schedules. It stores each one's next tick, and never works
// one out: the leader does that, and apply only moves a schedule from one tick to the next.
//
// The package reads no clock and has no lock: the state machine serialises every call. A failure
// of the KV store is left in the store's Err.
//
// A schedule takes no memory. Its rows in the KV store are:
//
//	h name               statepb.Schedule
//	H name               statepb.Produced     its message
//	d topic name
//	w topic tick name                         unless it is paused
//	v topic              count | deleted      varints
//
// A lane is one topic's schedules, and has a v row. Deleting a topic only marks its lane. Every
// lookup then passes over the lane's schedules, until Sweep has deleted their rows.
package schedule

import (
	"fmt"
	"slices"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Store holds the schedules of every topic.
type Store struct {
	kv    *kv.Store
	lanes map[uint64]*lane
	total uint64
	// deleted has, in id order, the deleted topics that still have rows.
	deleted []uint64

	// The rest is local to this replica, and only tells the leader when to propose.
	byTick *btree.BTreeG[*lane]
	wake   chan struct{}
}

func scheduleKey(name string) kv.Key { return kv.TableSchedules.Key().Text(name) }
func messageKey(name string) kv.Key  { return kv.TableScheduleMessages.Key().Text(name) }
func membersKey(topic uint64) kv.Key { return kv.TableSchedulesByTopic.Key().Uint(topic) }
func ticksKey(topic uint64) kv.Key   { return kv.TableScheduleTicks.Key().Uint(topic) }
func laneKey(topic uint64) kv.Key    { return kv.TableScheduleLanes.Key().Uint(topic) }

// New returns a store that is unusable until Load.
func New(store *kv.Store) *Store { return &Store{kv: store, wake: make(chan struct{}, 1)} }

// Load reads the lanes from the KV store.
func (s *Store) Load() {
	s.lanes, s.total, s.deleted = make(map[uint64]*lane), 0, nil
	s.byTick = btree.NewBTreeGOptions((*lane).before, btree.Options{NoLocks: true})
	s.kv.ScanPrefix(kv.TableScheduleLanes.Key(), func(key kv.Key, value []byte) bool {
		topic, _ := key.CutUint()
		var count, deleted uint64
		if kv.CutVarints(value, &count, &deleted); deleted != 0 {
			s.deleted = append(s.deleted, topic)
		} else {
			s.addLane(topic).count, s.total = count, s.total+count
		}
		return true
	})
	s.Signal()
}

// Total counts the schedules of every topic.
func (s *Store) Total() uint64 { return s.total }

// Count counts one topic's schedules.
func (s *Store) Count(topic uint64) uint64 {
	if l := s.lanes[topic]; l != nil {
		return l.count
	}
	return 0
}

// Get returns a schedule that the caller may change, or nil.
func (s *Store) Get(name string) *statepb.Schedule {
	if stored := s.read(name); stored != nil && s.lanes[stored.TopicId] != nil {
		return stored
	}
	return nil
}

// read also finds a deleted topic's schedule.
func (s *Store) read(name string) *statepb.Schedule {
	if stored := (&statepb.Schedule{}); s.kv.Read(scheduleKey(name), stored) {
		return stored
	}
	return nil
}

// Message returns the message of a schedule that exists.
func (s *Store) Message(name string) *statepb.Produced {
	message := &statepb.Produced{}
	if !s.kv.Read(messageKey(name), message) {
		s.kv.Fail(fmt.Errorf("damaged state: the message of schedule %q is not on disk", name))
	}
	return message
}

// Put adds or replaces a schedule. A nil message keeps the one that it has.
func (s *Store) Put(schedule *statepb.Schedule, message *statepb.Produced) {
	old := s.read(schedule.Name)
	if old != nil {
		s.removeTick(old)
	}
	if old.GetTopicId() != schedule.TopicId {
		if old != nil {
			s.leave(old)
		}
		s.join(schedule)
	}
	if message != nil {
		schedule.MessageBytes = uint32(len(message.Message))
		s.kv.Write(messageKey(schedule.Name), message)
	}
	s.kv.Write(scheduleKey(schedule.Name), schedule)
	s.addTick(schedule)
}

// Advance stores a schedule that Get returned, with a new next tick. Otherwise only its
// counters may have changed.
func (s *Store) Advance(schedule *statepb.Schedule, next int64) {
	s.removeTick(schedule)
	schedule.NextMs = next
	s.kv.Write(scheduleKey(schedule.Name), schedule)
	s.addTick(schedule)
}

// Delete removes a schedule that Get returned.
func (s *Store) Delete(schedule *statepb.Schedule) {
	s.removeTick(schedule)
	s.leave(schedule)
	s.kv.Delete(scheduleKey(schedule.Name))
	s.kv.Delete(messageKey(schedule.Name))
}

func (s *Store) join(schedule *statepb.Schedule) {
	s.kv.Set(membersKey(schedule.TopicId).Text(schedule.Name), nil)
	l := s.lanes[schedule.TopicId]
	if l == nil {
		l = s.addLane(schedule.TopicId)
	}
	l.count, s.total = l.count+1, s.total+1
	s.kv.Set(laneKey(l.topic), kv.Varints(l.count))
}

func (s *Store) leave(schedule *statepb.Schedule) {
	s.kv.Delete(membersKey(schedule.TopicId).Text(schedule.Name))
	l := s.lanes[schedule.TopicId]
	if l == nil {
		return
	}
	if l.count, s.total = l.count-1, s.total-1; l.count > 0 {
		s.kv.Set(laneKey(l.topic), kv.Varints(l.count))
	} else {
		s.kv.Delete(laneKey(l.topic))
		s.removeLane(l)
	}
}

// DeleteTopic drops a topic's schedules, in constant time.
func (s *Store) DeleteTopic(topic uint64) {
	l := s.lanes[topic]
	if l == nil {
		return
	}
	s.total -= l.count
	s.removeLane(l)
	s.kv.ClearPrefix(ticksKey(topic))
	s.kv.Set(laneKey(topic), kv.Varints(0, 1))
	at, _ := slices.BinarySearch(s.deleted, topic)
	s.deleted = slices.Insert(s.deleted, at, topic)
}

// NeedsSweep reports whether a deleted topic's schedules still have rows.
func (s *Store) NeedsSweep() bool { return len(s.deleted) > 0 }

// Sweep deletes the rows of up to limit schedules of one deleted topic.
func (s *Store) Sweep(limit int) {
	if !s.NeedsSweep() {
		return
	}
	topic, last := s.deleted[0], ""
	s.kv.ScanPrefix(membersKey(topic), func(key kv.Key, _ []byte) bool {
		last, _ = key.CutText()
		s.kv.Delete(scheduleKey(last))
		s.kv.Delete(messageKey(last))
		limit--
		return limit > 0
	})
	// The next sweep skips a range tombstone in one step, where it would walk single ones.
	s.kv.DeleteRange(membersKey(topic), membersKey(topic).Text(last).End())
	if limit > 0 {
		s.kv.Delete(laneKey(topic))
		s.deleted = s.deleted[1:]
	}
}

// Query selects schedules by name.
type Query struct {
	// Topic is 0 for every topic.
	Topic         uint64
	Prefix, After string
}

// Scan visits schedules in name order, until visit returns false. A deleted topic's are
// passed as nil, so that the caller can bound its work.
func (s *Store) Scan(query Query, visit func(name string, schedule *statepb.Schedule) bool) {
	table := kv.TableSchedules.Key()
	if query.Topic != 0 {
		table = membersKey(query.Topic)
	}
	prefix := append(slices.Clip(table), query.Prefix...)
	from := prefix
	if query.After >= query.Prefix {
		from = table.Text(query.After).End()
	}
	s.kv.Scan(from, prefix.End(), func(key kv.Key, value []byte) bool {
		name, _ := key[len(table):].CutText()
		if query.Topic != 0 {
			return visit(name, s.Get(name))
		}
		stored := &statepb.Schedule{}
		if s.kv.Fail(stored.UnmarshalVT(value)); s.lanes[stored.TopicId] == nil {
			stored = nil
		}
		return visit(name, stored)
	})
}
