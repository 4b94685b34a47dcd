package query

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/ferrymq/ferry/fsm/activity"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/stats"
)

// Changes implements stats.Source. It empties the meters, so it can have only one caller.
// Like a scan, it releases the lock often.
func (r *Reader) Changes(now int64, most int) (*stats.Changes, error) {
	var scan *changeScan
	_, err := state.Read(r.state, func(v *state.View) (any, error) {
		if changed := v.Activity.Peek(); changed == nil || readingsOf(v, changed, most) <= most {
			scan = newChangeScan(v, now)
		}
		return nil, nil
	})
	if scan == nil {
		return nil, err
	}
	if err = scan.run(r.state); err != nil {
		_, _ = state.Read(r.state, func(v *state.View) (any, error) { // If this fails too, so does every later read.
			v.Activity.Forget()
			return nil, nil
		})
		return nil, err
	}
	return &scan.read, nil
}

// readingsOf counts the readings that some changes take, and may stop once they are over most.
func readingsOf(v *state.View, changed *activity.Changed, most int) int {
	count := len(changed.Topics) + len(changed.Groups) + len(changed.Subscriptions)
	for id := range changed.Topics {
		if count > most || most == math.MaxInt {
			break
		}
		if index := v.Queues.Index(id); index != nil && index.Arrivals() > 0 {
			count += index.CursorCount()
		}
	}
	return count
}

// changeScan is one call of Changes.
type changeScan struct {
	changed        *activity.Changed
	topics, groups []uint64
	// cursors has those that changed, and those whose topics have new messages.
	cursors []activity.Subscription
	// tiesListed has the topics whose broadcast groups are all to be read.
	tiesListed map[uint64]bool
	read       stats.Changes
}

func newChangeScan(v *state.View, now int64) *changeScan {
	s := &changeScan{changed: v.Activity.Take(), tiesListed: make(map[uint64]bool), read: stats.Changes{Clock: v.ClockAt(now)}}
	if s.changed == nil {
		s.changed, s.read.Whole = &activity.Changed{}, true
		s.topics, s.groups = slices.Collect(maps.Keys(v.Catalog.TopicsByID)), slices.Collect(maps.Keys(v.Catalog.GroupsByID))
	}
	return s
}

func (s *changeScan) run(source state.ReadOnly) error {
	s.read.FirstStamp = s.changed.FirstStamp
	s.topics, s.groups = slices.AppendSeq(s.topics, maps.Keys(s.changed.Topics)), slices.AppendSeq(s.groups, maps.Keys(s.changed.Groups))
	s.cursors = slices.Collect(maps.Keys(s.changed.Subscriptions))
	// What waits for a topic's first group depends on whether it has any.
	for _, cursor := range s.cursors {
		s.topics = append(s.topics, cursor.Topic)
	}
	slices.Sort(s.topics)
	s.topics = slices.Compact(s.topics)
	s.read.Groups, s.read.Topics = slices.Grow(s.read.Groups, len(s.groups)), slices.Grow(s.read.Topics, len(s.topics))
	if err := cmp.Or(inSteps(source, s.groups, s.readGroup), inSteps(source, s.topics, s.readTopic)); err != nil {
		return err
	}
	var subscriptions []activity.Subscription
	err := inSteps(source, s.cursors, func(v *state.View, cursor activity.Subscription) int {
		before := len(subscriptions)
		subscriptions = s.appendOwners(subscriptions, v, cursor)
		return 1 + len(subscriptions) - before
	})
	slices.SortFunc(subscriptions, func(a, b activity.Subscription) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	})
	subscriptions = slices.Compact(subscriptions)
	s.read.Subscriptions = slices.Grow(s.read.Subscriptions, len(subscriptions))
	return cmp.Or(err, inSteps(source, subscriptions, s.readSubscription))
}

// inSteps visits items under the lock, which it releases once the visits report ScanSteps steps.
func inSteps[Item any](source state.ReadOnly, items []Item, visit func(*state.View, Item) (steps int)) (err error) {
	for len(items) > 0 && err == nil {
		_, err = state.Read(source, func(v *state.View) (any, error) {
			for steps := 0; len(items) > 0 && steps < ScanSteps; items = items[1:] {
				steps += visit(v, items[0])
			}
			return nil, nil
		})
	}
	return err
}

func (s *changeScan) readGroup(v *state.View, id uint64) (steps int) {
	group := v.Catalog.GroupsByID[id]
	s.read.Groups = append(s.read.Groups, stats.GroupReading{ID: id, Name: group.GetName(), CreatedMs: group.GetCreatedMs()})
	return 1
}

func (s *changeScan) readTopic(v *state.View, id uint64) (steps int) {
	topic := v.Catalog.TopicsByID[id]
	if topic == nil {
		s.read.Topics = append(s.read.Topics, stats.TopicReading{ID: id})
		return 1
	}
	rules, timers := v.RetentionOf(topic, s.read.Clock), v.Timers.Lane(id)
	index, before := rules.Index, len(s.cursors)
	reading := stats.TopicReading{
		ID: id, Name: topic.Name, CreatedMs: topic.CreatedMs, In: index.TakeArrivals(), Messages: index.Count(), Bytes: index.Bytes(),
		LiteTopics: v.LiteTopics.Count(id), Lite: topic.Config.GetType() == apipb.TopicType_TOPIC_TYPE_LITE,
		Timers: timers.Pending, TimerBytes: timers.Bytes, Paused: timers.Paused, Held: timers.Held,
		KeepsUnfinished: rules.KeepsUnfinished, FirstClock: index.FirstClock(),
	}
	if rules.VisibleBy != math.MinInt64 {
		reading.RetentionMs = topic.Config.GetRetentionMs()
	}
	if timers.Pending > 0 {
		reading.FirstDueMs = v.Timers.FirstDue(id)
	}
	if !index.HasGroups() {
		reading.Unclaimed = index.CountBetween(index.FinishedByAll(), index.Next())
	}
	s.read.Topics = append(s.read.Topics, reading)
	if reading.In > 0 || s.read.Whole {
		for cursor := range index.Cursors() {
			s.cursors = append(s.cursors, activity.Subscription{Group: cursor.Group, Topic: id})
		}
	}
	if s.read.Whole {
		for group := range index.Ties() {
			s.cursors = append(s.cursors, activity.Subscription{Group: group, Topic: id})
		}
	}
	return 4 + len(s.cursors) - before
}

// appendOwners appends the subscription of the group that a cursor belongs to. A broadcast client
// that has left may have belonged to any group with a tie.
func (s *changeScan) appendOwners(owners []activity.Subscription, v *state.View, cursor activity.Subscription) []activity.Subscription {
	if group := v.GroupOf(cursor.Group); group != nil {
		return append(owners, activity.Subscription{Group: group.Id, Topic: cursor.Topic})
	}
	if index := v.Queues.Index(cursor.Topic); index != nil && !s.tiesListed[cursor.Topic] {
		s.tiesListed[cursor.Topic] = true
		for group := range index.Ties() {
			owners = append(owners, activity.Subscription{Group: group, Topic: cursor.Topic})
		}
	}
	return owners
}

func (s *changeScan) readSubscription(v *state.View, key activity.Subscription) (steps int) {
	reading := stats.SubscriptionReading{Group: key.Group, Topic: key.Topic, OldestClock: s.read.Clock}
	var cursors []*queue.Cursor
	if group := v.Catalog.GroupsByID[key.Group]; group != nil {
		cursors = v.CursorsIn(group, key.Topic, "")
	}
	reading.Gone = len(cursors) == 0 && !v.Queues.HasTie(key.Group, key.Topic)
	for i, cursor := range cursors {
		meter := queue.TakeMeter(cursor)
		reading.In, reading.Out = max(reading.In, meter.In), max(reading.Out, meter.Out)
		if unmatched := int64(meter.In - meter.Out); i == 0 || unmatched > reading.Unmatched {
			reading.Unmatched = unmatched
		}
	}
	if reading.Backlog = state.Backlog(cursors); reading.Backlog > 0 {
		clock, read, err := queue.OldestClock(state.FurthestBack(cursors))
		if err == nil { // An entry that cannot be read has no age. Damage has a gauge of its own.
			reading.OldestClock = clock
		}
		if read {
			steps = ScanSteps / scanReads
		}
	}
	s.read.Subscriptions = append(s.read.Subscriptions, reading)
	return steps + 1 + len(cursors)
}
