package query

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// These reads are for a topic whose queues are listed, or that first use would create.

// Queues describes a topic's queues, or a group's retry queue.
func (r *Reader) Queues(request *forwardpb.QueuesRequest) ([]*forwardpb.QueueState, error) {
	return state.Read(r.state, func(v *state.View) (queues []*forwardpb.QueueState, _ error) {
		group, _ := v.Catalog.Groups.Get(request.Group)
		if request.Topic == "" {
			position, end := v.RetryPosition(group), group.GetRetryEnd()
			return []*forwardpb.QueueState{{First: position, End: end, Found: position, Position: &position, Pulled: end}}, nil
		}
		topic, err := v.UsableTopic(request.Topic)
		from, to := uint32(0), limits.QueuesOf(request.Topic, topic.GetConfig())
		if id := request.Queue; id != nil && err == nil {
			if *id >= to {
				return nil, refusal.NoSuchQueueOffset(request.Topic, *id, 0, to, 0)
			}
			from, to = *id, *id+1
		}
		index, found := v.Queues.Index(topic.GetId()), uint64(0)
		if index != nil && request.FromMs != nil {
			found, err = index.Search(*request.FromMs)
		}
		for id := from; id < to && err == nil; id++ {
			described := &forwardpb.QueueState{Queue: id}
			if queues = append(queues, described); index != nil {
				described.Found = index.Queue(id).Search(max(found, index.First()))
				err = describeQueue(index, v.Queues.Cursor(group.GetId(), topic.Id), described)
			}
		}
		return queues, err
	})
}

func describeQueue(index *queue.Index, cursor *queue.Cursor, described *forwardpb.QueueState) (err error) {
	list := index.Queue(described.Queue)
	visibleBefore := func(queueOffset uint64) int64 {
		if queueOffset <= described.First || !index.Holds(list.At(queueOffset-1)) {
			return 0
		}
		entry, getErr := index.Get(list.At(queueOffset - 1))
		err = cmp.Or(err, getErr)
		return entry.Visible
	}
	described.First, described.End = list.First(), list.End()
	if described.First < described.End {
		described.FirstMs = visibleBefore(described.First + 1)
	}
	if described.LastMs = visibleBefore(list.End()); cursor != nil {
		position := cursor.Queue(described.Queue).FirstUnfinished()
		described.Position, described.Pulled = &position, max(position, cursor.Queue(described.Queue).Frontier())
		described.PositionMs = visibleBefore(position)
	}
	return err
}

// Position is where a consumer starts in a queue.
type Position struct {
	// Offset is nil if the consumer should choose.
	Offset *uint64
	// HandoverMillis, if positive, is how much longer the queue's last owner may be about to commit.
	HandoverMillis int64
}

// handoverMillis is the time in which a member gives up a queue, from a change of members.
const handoverMillis = 1000

// Position finds a group's position in a queue at a cluster time.
func (r *Reader) Position(name *forwardpb.Queue, now int64) (Position, error) {
	return state.Read(r.state, func(v *state.View) (position Position, _ error) {
		group, _ := v.Catalog.Groups.Get(name.Group)
		var end uint64
		if name.Topic == "" {
			position.Offset, end = new(v.RetryPosition(group)), group.GetRetryEnd()
		} else if topic, err := v.UsableTopic(name.Topic); topic == nil {
			return Position{Offset: new(uint64)}, err
		} else if cursor := v.Queues.Cursor(group.GetId(), topic.Id); cursor == nil {
			return Position{Offset: startIn(v, group, topic.Id, name.Queue)}, nil
		} else if cursor.Queue(name.Queue).AwaitsStart() {
			return position, nil
		} else {
			position.Offset, end = new(cursor.Queue(name.Queue).Position()), cursor.Queue(name.Queue).Frontier()
		}
		if *position.Offset < end {
			position.HandoverMillis = v.Roster.ChangedClock(group.Id) + handoverMillis - v.ClockAt(now)
		}
		return position, nil
	})
}

// startIn is the position of a group, which may be nil, in a topic that it does not read yet.
func startIn(v *state.View, group *statepb.Group, topic uint64, id uint32) *uint64 {
	index := v.Queues.Index(topic)
	if !group.GetConfig().GetStartLatest() && !state.IsYoung(index) {
		return nil
	}
	start, _ := v.Queues.Start(group.GetId(), topic)
	return new(index.Queue(id).Search(start))
}

// PlainPull is a read of a queue that takes no lease. From is within the queue.
type PlainPull struct {
	TopicID uint64
	Group   string
	Queue   uint32
	From    uint64
	// Only its tags are tested here.
	Filter      *statepb.Filter
	MaxMessages int
	// MaxBytes may be exceeded by the first message alone.
	MaxBytes uint64
}

// plainEntries bounds the entries that one read of a queue looks at under the lock.
const plainEntries = 4096

// PullPlainly lists a queue's next messages, for Read, and returns where the next pull starts.
func (r *Reader) PullPlainly(pull PlainPull) (found []*statepb.Leased, next uint64, err error) {
	next, err = state.Read(r.state, func(v *state.View) (uint64, error) {
		index := v.Queues.Index(pull.TopicID)
		if index == nil {
			return pull.From, nil
		}
		group, _ := v.Catalog.Groups.Get(pull.Group)
		list, bytes := index.Queue(pull.Queue), uint64(0)
		at, offset := list.Next(max(pull.From, list.First()))
		for looked := 0; at < list.End() && looked < plainEntries && len(found) < pull.MaxMessages; looked++ {
			entry, err := index.Get(offset)
			if err != nil {
				return 0, err
			}
			if entry.IsFor(group.GetId()) && filter.TakesTag(pull.Filter, entry.Tag) {
				if bytes += uint64(entry.Length); bytes > pull.MaxBytes && len(found) > 0 {
					break
				}
				found = append(found, unleased(offset, entry, at))
			}
			at, offset = list.Next(at + 1)
		}
		return at, nil
	})
	return found, next, err
}

func unleased(offset uint64, entry queue.Entry, queueOffset uint64) *statepb.Leased {
	return &statepb.Leased{Offset: offset, Position: entry.Position, VisibleMs: entry.Visible, DueMs: entry.Due, Attempt: 1, QueueOffset: queueOffset}
}

// Placed is a message for Read, and its queue.
type Placed struct {
	*statepb.Leased
	Queue uint32
}

// Placement is the message's place as the API has it.
func (p Placed) Placement() *apipb.Placement {
	return &apipb.Placement{Queue: p.Queue, QueueOffset: p.QueueOffset, TopicOffset: p.Offset}
}

// Place finds those of some offsets that a topic holds and has listed, up to the size of a reply.
func (r *Reader) Place(name string, offsets []uint64) (topicID uint64, placed []Placed, err error) {
	topicID, err = state.Read(r.state, func(v *state.View) (uint64, error) {
		topic, err := v.Catalog.Topic(name)
		if err != nil {
			return 0, err
		}
		index, bytes := v.Queues.Index(topic.Id), uint32(0)
		for _, offset := range offsets {
			if !index.Holds(offset) || !index.Listed() {
				continue
			}
			entry, err := index.Get(offset)
			if bytes += entry.Length; err != nil || bytes > limits.ReplyBytes && len(placed) > 0 {
				return topic.Id, err
			}
			id, queueOffset := index.Place(offset, entry)
			placed = append(placed, Placed{unleased(offset, entry, queueOffset), id})
		}
		return topic.Id, nil
	})
	return topicID, placed, err
}

// ShardCount is how many shards take turns at a topic's queue ids. It is 1 for a missing topic, or a dead-letter queue.
func (r *Reader) ShardCount(name string) uint32 {
	count, _ := state.Read(r.state, func(v *state.View) (int, error) { // If this fails, storage has, and the process is ending.
		topic, _ := v.Catalog.Topics.Get(name)
		return len(topic.GetShards()), nil
	})
	return uint32(max(count, 1))
}

// TopicName returns the name of a topic, or "" if it has been deleted.
func (r *Reader) TopicName(id uint64) (string, error) {
	return state.Read(r.state, func(v *state.View) (string, error) { return v.Catalog.TopicsByID[id].GetName(), nil })
}

// Subject is what an SQL filter sees of a delivery.
func Subject(message *apipb.Message) filter.Subject {
	return filter.Subject{Tag: message.Tag, Properties: message.Properties, ID: message.Id, Keys: message.Keys, MessageGroup: message.MessageGroup}
}
