package fsm

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// query runs a read of this replica's state. It may be behind the cluster's: a
// caller that needs the latest proposes a barrier first.
func query[T any](f *FSM, read func() (T, error)) (answer T, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		answer, err = read()
		f.fail(f.keyed.Err())
	}
	if f.err != nil {
		var none T
		return none, fault.New(apipb.Code_UNAVAILABLE, "this node cannot read its state (%v); try another", f.err)
	}
	return answer, err
}

// look is query for a read that fills no cache. Damage that it meets fails only that
// read, since the state is still what it was.
func look[T any](f *FSM, read func() (T, error)) (T, error) {
	return query(f, func() (T, error) {
		answer, err := read()
		if failure := f.keyed.TakeDamage(); failure != nil {
			var none T
			return none, f.damage(failure)
		}
		return answer, err
	})
}

// damage reports a failed read that changes nothing, and returns its caller's error.
func (f *FSM) damage(err error) error {
	if err == nil {
		return nil
	}
	f.damageLog.Do(func() {
		f.config.Suspect("")
		f.logger.Error("cannot read the state", "error", err)
	})
	return fault.New(apipb.Code_DAMAGED, "this node's copy is damaged (%v); it is repaired from another node, if there is one", err)
}

// Topic describes a topic.
func (f *FSM) Topic(name string) (*apipb.Topic, error) {
	return query(f, func() (*apipb.Topic, error) {
		topic, err := f.catalog.topic(name)
		if err != nil {
			return nil, err
		}
		return f.measureTopic(topic), nil
	})
}

// TopicID returns the id of a topic that exists.
func (f *FSM) TopicID(name string) (uint64, error) {
	return query(f, func() (uint64, error) {
		topic, err := f.catalog.topic(name)
		return topic.GetId(), err
	})
}

// Readers describes, at a cluster time, the first page of a topic's groups, and the
// one that holds the most.
func (f *FSM) Readers(name string, now int64) (readers []*apipb.Progress, holder *apipb.Holder, err error) {
	readers, err = look(f, func() (readers []*apipb.Progress, _ error) {
		topic, err := f.catalog.topic(name)
		if err != nil {
			return nil, err
		}
		holder = f.holder(topic, f.clockAt(now))
		index := f.queues.Index(topic.Id)
		cursors := f.cursorsByGroup(index)
		groups := slices.SortedFunc(maps.Keys(cursors), func(a, b *statepb.Group) int { return strings.Compare(a.Name, b.Name) })
		for _, group := range groups[:min(len(groups), limits.Batch)] {
			progress := f.describeProgress(topic.Id, f.clockAt(now), cursors[group]...)
			progress.Group, progress.Finished = group.Name, index.Next()-progress.Backlog
			readers = append(readers, progress)
		}
		return readers, nil
	})
	return readers, holder, err
}

// Topics describes a page of topics.
func (f *FSM) Topics(page *apipb.Page) ([]*apipb.Topic, error) {
	return query(f, func() ([]*apipb.Topic, error) { return describePage(&f.catalog.topics, page, f.measureTopic), nil })
}

// Group describes a group at a cluster time, with its progress in each topic.
func (f *FSM) Group(name string, now int64) (*apipb.Group, error) {
	return look(f, func() (*apipb.Group, error) {
		group, err := f.catalog.group(name)
		if err != nil {
			return nil, err
		}
		described := f.measureGroup(group, now)
		for _, progress := range described.Topics {
			topic, _ := f.catalog.topics.Get(progress.Topic)
			if cursor := f.queues.Cursor(group.Id, topic.Id); cursor != nil {
				progress.Filters = describeFilters(cursor)
			}
		}
		described.BroadcastClients = f.describeClients(group, f.clockAt(now))
		return described, nil
	})
}

// Groups describes a page of groups, without their filters.
func (f *FSM) Groups(page *apipb.Page, now int64) ([]*apipb.Group, error) {
	return look(f, func() ([]*apipb.Group, error) {
		return describePage(&f.catalog.groups, page, func(group *statepb.Group) *apipb.Group { return f.measureGroup(group, now) }), nil
	})
}

// TopicConfig returns the config that a topic has, or would get by being used.
func (f *FSM) TopicConfig(name string) (*apipb.TopicConfig, error) {
	return query(f, func() (*apipb.TopicConfig, error) {
		topic, err := f.usableTopic(name)
		if topic == nil && err == nil {
			return f.defaultTopicConfig(name), nil
		}
		return topic.GetConfig(), err
	})
}

// GroupConfig returns the config that a group has, or would get by being used.
func (f *FSM) GroupConfig(name string) (*apipb.GroupConfig, error) {
	return query(f, func() (*apipb.GroupConfig, error) {
		group, err := f.usableGroup(name)
		if group == nil && err == nil {
			return f.defaultGroupConfig(), nil
		}
		return group.GetConfig(), err
	})
}

// Gauges is the size of the replicated state.
type Gauges struct {
	Topics, Groups, BroadcastClients  int
	TimersPending                     uint64
	LiteSubscriptions, LiteTombstones uint64
	LiteTopics                        uint64
	// Transactions counts the undecided ones, and Parked those checked no more.
	Transactions, Parked int
}

// Gauges measures the state.
func (f *FSM) Gauges() (Gauges, error) {
	return query(f, func() (Gauges, error) {
		gauges := Gauges{Topics: f.catalog.topics.Len(), Groups: f.catalog.groups.Len(), BroadcastClients: len(f.audience.byID), TimersPending: f.timers.Pending()}
		gauges.LiteSubscriptions, gauges.LiteTombstones = f.lites.Counts()
		gauges.Transactions, gauges.Parked = f.transactions.Counts()
		for id := range f.catalog.topicsByID {
			gauges.LiteTopics += f.liteTopics.Count(id)
		}
		return gauges, nil
	})
}

func pageSize(asked uint32) int {
	if asked == 0 {
		return limits.Batch
	}
	return int(min(asked, limits.Batch))
}

func describePage[Item, Described any](items *btree.Map[string, Item], page *apipb.Page, describe func(Item) Described) (list []Described) {
	items.Ascend(page.GetAfter()+"\x00", func(_ string, item Item) bool {
		list = append(list, describe(item))
		return len(list) < pageSize(page.GetLimit())
	})
	return list
}

func (f *FSM) describeTopic(topic *statepb.Topic) *apipb.Topic {
	index, timers := f.queues.Index(topic.Id), f.timers.Lane(topic.Id)
	return &apipb.Topic{
		Name: topic.Name, Config: topic.Config, CreatedMs: topic.CreatedMs,
		FirstOffset: index.First(), NextOffset: index.Next(), Bytes: index.Bytes(),
		TimersPending: timers.Pending, TimerBytes: timers.Bytes, TimersPaused: timers.Paused, TimersHeld: timers.Held,
		LiteTopics: f.liteTopics.Count(topic.Id),
	}
}

// measureTopic adds what a command's result leaves out, since results are replicated state.
func (f *FSM) measureTopic(topic *statepb.Topic) *apipb.Topic {
	described := f.describeTopic(topic)
	described.Gaps = described.NextOffset - described.FirstOffset - f.queues.Index(topic.Id).Count()
	return described
}

func (f *FSM) describeGroup(group *statepb.Group, now int64) *apipb.Group {
	described := &apipb.Group{Name: group.Name, Config: group.Config, CreatedMs: group.CreatedMs}
	for topic, cursors := range f.cursorsByTopic(group) {
		progress := f.describeProgress(topic, f.clockAt(now), cursors...)
		described.Backlog += progress.Backlog
		described.InFlight += progress.InFlight
		described.OldestAgeMs = max(described.OldestAgeMs, progress.OldestAgeMs)
		described.Topics = append(described.Topics, progress)
	}
	slices.SortFunc(described.Topics, func(a, b *apipb.Progress) int { return strings.Compare(a.Topic, b.Topic) })
	for _, progress := range described.Topics {
		described.Fault = cmp.Or(described.Fault, progress.Fault)
	}
	if topic, exists := f.catalog.topics.Get(limits.DeadLetterPrefix + group.Name); exists {
		described.DeadLetters = f.queues.Index(topic.Id).Count()
	}
	return described
}

// measureGroup is measureTopic for a group.
func (f *FSM) measureGroup(group *statepb.Group, now int64) *apipb.Group {
	described := f.describeGroup(group, now)
	described.BroadcastClientCount = uint32(f.audience.count(group.Id))
	for _, progress := range described.Topics {
		topic, _ := f.catalog.topics.Get(progress.Topic)
		progress.Finished = f.queues.Index(topic.Id).Next() - progress.Backlog
		described.Finished += progress.Finished
	}
	return described
}

// describeProgress takes a group's cursor in a topic, or those of some of its clients.
func (f *FSM) describeProgress(topic uint64, clock int64, cursors ...*queue.Cursor) *apipb.Progress {
	progress := &apipb.Progress{Topic: f.catalog.topicsByID[topic].Name, Backlog: backlogOf(cursors)}
	for _, cursor := range cursors {
		progress.InFlight += cursor.InFlight(clock)
	}
	if progress.Backlog > 0 {
		if oldest, err := furthestBack(cursors).Oldest(); err != nil {
			progress.Fault = fault.Encode(f.damage(err))
		} else {
			progress.OldestAgeMs = clock - oldest.Clock
		}
	}
	return progress
}
