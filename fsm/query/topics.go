package query

import (
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Topic describes a topic.
func (r *Reader) Topic(name string) (*apipb.Topic, error) {
	return state.Read(r.state, func(v *state.View) (*apipb.Topic, error) {
		topic, err := v.Catalog.Topic(name)
		if err != nil {
			return nil, err
		}
		return describeTopic(v, topic), nil
	})
}

// Topics describes a page of topics.
func (r *Reader) Topics(page *apipb.Page) ([]*apipb.Topic, error) {
	return state.Read(r.state, func(v *state.View) ([]*apipb.Topic, error) {
		return describePage(&v.Catalog.Topics, page, func(topic *statepb.Topic) *apipb.Topic { return describeTopic(v, topic) }), nil
	})
}

// Stored adds up the messages of all topics, pending timers among them, and their bytes.
func (r *Reader) Stored() (messages, bytes uint64) {
	_, _ = state.Read(r.state, func(v *state.View) (none struct{}, _ error) { // A state that has closed holds nothing.
		for _, topic := range v.Catalog.TopicsByID {
			described := v.DescribeTopic(topic)
			messages, bytes = messages+v.Queues.Index(topic.Id).Count()+described.TimersPending, bytes+described.Bytes+described.TimerBytes
		}
		return none, nil
	})
	return messages, bytes
}

func describeTopic(v *state.View, topic *statepb.Topic) *apipb.Topic {
	described := v.DescribeTopic(topic)
	described.Gaps = described.NextOffset - described.FirstOffset - v.Queues.Index(topic.Id).Count()
	if described.Config.Queues == nil && v.Root.FeatureLevel >= 3 {
		described.Config = described.Config.CloneVT()
		described.Config.Queues = new(limits.QueuesOf(topic.Name, nil))
	}
	return described
}

// TopicID returns the id of a topic that exists.
func (r *Reader) TopicID(name string) (uint64, error) {
	return state.Read(r.state, func(v *state.View) (uint64, error) {
		topic, err := v.Catalog.Topic(name)
		return topic.GetId(), err
	})
}

// TopicConfig returns the config that a topic has, or would get by being used.
func (r *Reader) TopicConfig(name string) (*apipb.TopicConfig, error) {
	return state.Read(r.state, func(v *state.View) (*apipb.TopicConfig, error) {
		topic, err := v.UsableTopic(name)
		if topic == nil && err == nil {
			return limits.DefaultTopicConfig(name, v.Root.FeatureLevel), nil
		}
		return topic.GetConfig(), err
	})
}

// MeanMessageBytes is the mean size of a topic's messages, or 0 if it has none.
func (r *Reader) MeanMessageBytes(name string) uint64 {
	mean, _ := state.Read(r.state, func(v *state.View) (uint64, error) {
		topic, _ := v.Catalog.Topics.Get(name)
		if index := v.Queues.Index(topic.GetId()); index != nil && index.Count() > 0 {
			return index.Bytes() / index.Count(), nil
		}
		return 0, nil
	})
	return mean
}

// Readers describes, at a cluster time, the first page of a topic's groups, and the group
// that holds back the most messages from retention.
func (r *Reader) Readers(name string, now int64) (readers []*apipb.Progress, holder *apipb.Holder, err error) {
	readers, err = state.Read(r.state, func(v *state.View) (readers []*apipb.Progress, _ error) {
		topic, err := v.Catalog.Topic(name)
		if err != nil {
			return nil, err
		}
		clock, index := v.ClockAt(now), v.Queues.Index(topic.Id)
		holder = holderOf(v, topic, clock)
		cursors := v.CursorsByGroup(index)
		groups := slices.SortedFunc(maps.Keys(cursors), byName)
		for _, group := range groups[:min(len(groups), limits.Batch)] {
			progress := v.DescribeProgress(topic.Id, clock, cursors[group]...)
			progress.Group, progress.Finished = group.Name, index.Next()-progress.Backlog
			readers = append(readers, progress)
		}
		return readers, nil
	})
	return readers, holder, err
}

func byName(a, b *statepb.Group) int { return strings.Compare(a.Name, b.Name) }
