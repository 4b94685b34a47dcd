package fsm

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/queue"
)

// leaseBytes bounds what one command hands out. Replicas must agree on it, so it
// does not follow the limit that users see.
const leaseBytes = 4 << 20

func (f *FSM) lease(command *statepb.Lease, result *statepb.Result) error {
	condition, err := f.conditions.parse(command.Filter.GetSql())
	if err != nil {
		return err
	}
	topic, group, err := f.pairOrCreate(command.Topic, command.Group)
	if err != nil {
		return err
	}
	cursor, err := f.cursorOrCreate(topic, group)
	if err != nil {
		return err
	}
	batch := cursor.Lease(queue.Poll{
		MaxMessages: int(command.MaxMessages), MaxBytes: leaseBytes, Filter: command.Filter, Spent: f.filtered,
		MaxAttempts: group.Config.GetMaxAttempts(), Holder: command.Holder, Push: command.Push,
		Clock: f.root.Clock, Until: f.root.Clock + command.InvisibleMs,
		Satisfies: func(entry queue.Entry) bool {
			message := f.mustDecode(f.mustRead(entry.Position))
			return condition.Matches(message.Tag, message.Properties)
		},
	})
	if cursor.Lite() {
		f.leaseLite(cursor, command.Holder, batch)
	}
	for _, leased := range batch.Leased {
		f.metrics.Delivered.Inc()
		if leased.Attempt > 1 {
			f.metrics.Redelivered.Inc()
		}
	}
	f.filtered += batch.Read
	result.TopicId, result.GroupId, result.Leased, result.Unfinished = topic.Id, group.Id, batch.Leased, batch.Unfinished
	f.changed(topic.Id, group.Id)
	return nil
}

// conditions caches parsed SQL filters.
type conditions map[string]*filter.SQL

// parse returns nil for no filter.
func (c *conditions) parse(expression string) (*filter.SQL, error) {
	const cached = 256
	if condition := (*c)[expression]; condition != nil || expression == "" {
		return condition, nil
	}
	if *c == nil || len(*c) == cached {
		*c = make(conditions)
	}
	condition, err := filter.ParseSQL(expression)
	if err == nil {
		(*c)[expression] = condition
	}
	return condition, err
}

func (f *FSM) cursorOrCreate(topic *statepb.Topic, group *statepb.Group) (*queue.Cursor, error) {
	if cursor := f.queues.Cursor(group.Id, topic.Id); cursor != nil {
		return cursor, nil
	}
	if err := f.checkRoomForCursor(); err != nil {
		return nil, err
	}
	return f.queues.CreateCursor(group.Id, topic.Id, group.Config.GetLiteParent() == topic.Name), nil
}

func (f *FSM) checkRoomForCursor() error {
	if f.queues.CursorCount() < limits.Cursors {
		return nil
	}
	return fault.New(apipb.Code_LIMIT_REACHED,
		"groups already read %d pairs of a group and a topic, which is the limit; delete groups or topics that are not in use", limits.Cursors)
}

func (f *FSM) claimed(claim *statepb.Claim) (*queue.Cursor, error) {
	cursor := f.queues.Cursor(claim.GetGroupId(), claim.GetTopicId())
	if cursor == nil {
		return nil, fault.New(apipb.Code_INVALID_HANDLE, "the handle's topic or group has been deleted")
	}
	if cursor.Lost(claim.Token) {
		return nil, errLostReceipt
	}
	f.changed(cursor.Topic, cursor.Group)
	return cursor, nil
}

func (f *FSM) ack(command *statepb.Ack, result *statepb.Result) {
	result.Acks = make([]*apipb.Fault, len(command.Claims))
	accepted := fault.Encode(nil)
	for i, claim := range command.Claims {
		cursor, err := f.claimed(claim)
		if err == nil {
			repeat := cursor.Finished(claim.Offset)
			if err = cursor.Ack(claim.Offset, claim.Token, f.root.Clock); err == nil && !repeat {
				f.metrics.Acked.Inc()
			}
		}
		if result.Acks[i] = accepted; err != nil {
			result.Acks[i] = fault.Encode(err)
		}
	}
}

func (f *FSM) changeInvisible(command *statepb.ChangeInvisible) error {
	cursor, err := f.claimed(command.Claim)
	if err != nil {
		return err
	}
	config := f.catalog.groupsByID[cursor.Group].Config
	return cursor.Postpone(command.Claim.Offset, command.Claim.Token, queue.Delay{
		Clock: f.root.Clock, Millis: command.InvisibleMs, Suspend: command.Suspend,
		MaxAttempts: config.GetMaxAttempts(), Backoff: config.BackoffMs,
	})
}

func (f *FSM) resetGroup(command *apipb.ResetRequest, result *statepb.Result) error {
	topic, group, err := f.catalog.pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	cursor, err := f.cursorOrCreate(topic, group)
	if err != nil {
		return err
	}
	index := f.queues.Index(topic.Id)
	offset := index.Next()
	if command.FromMs != nil {
		offset, err = index.Search(*command.FromMs)
		f.keyed.Fail(err)
	}
	cursor.Reset(offset)
	if cursor.Lite() {
		f.liteTopics.ClearProgress(group.Id)
		f.lites.ChangedAll(group.Id)
	}
	f.changed(0, 0)
	result.Progress = f.describeProgress(cursor, f.root.Clock)
	return nil
}
