package fsm

import (
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// leaseBytes bounds what one command hands out. Replicas must agree on it, so it
// does not follow the limit that users see.
const leaseBytes = 4 << 20

func (f *FSM) lease(command *statepb.Lease, result *statepb.Result) error {
	if _, err := f.conditions.parse(command.Filter.GetSql()); err != nil {
		return err
	}
	cursor, err := f.cursorToPoll(command)
	if err != nil {
		return err
	}
	config, invisible := f.groupOf(cursor.Group).Config, command.InvisibleMs
	if command.Push && f.root.FeatureLevel >= 3 {
		invisible = min(invisible, holdMillis(config))
	}
	batch := cursor.Lease(queue.Poll{
		MaxMessages: int(command.MaxMessages), MaxBytes: leaseBytes,
		Filter: command.Filter, Satisfies: f.satisfier(), Spent: f.filtered,
		MaxAttempts: config.GetMaxAttempts(), Holder: command.Holder, Push: command.Push, Whole: invisible == holdMillis(config),
		Clock: f.root.Clock, Until: f.root.Clock + invisible,
	})
	if cursor.Lite() {
		f.leaseLite(cursor, command, batch)
	}
	for _, leased := range batch.Leased {
		f.metrics.Delivered.Inc()
		if leased.Attempt > 1 {
			f.metrics.Redelivered.Inc()
		}
	}
	f.filtered += batch.Read
	result.TopicId, result.GroupId = cursor.Topic, cursor.Group
	result.Leased, result.Unfinished, result.Crowded = batch.Leased, batch.Unfinished, batch.Crowded
	f.changed(cursor.Topic, cursor.Group)
	return nil
}

// cursorToPoll ties a poll's group to its topic, and has it remember the filter.
func (f *FSM) cursorToPoll(poll *statepb.Lease) (cursor *queue.Cursor, err error) {
	if f.root.FeatureLevel >= 3 && poll.GetLite() {
		// Its group may have been deleted, and must not come back as one that reads everything.
		cursor, _, err = f.bind(poll.Topic, poll.Group)
	} else if topic, group, missing := f.pairOrCreate(poll.Topic, poll.Group); missing != nil {
		return nil, missing
	} else if group.Config.GetBroadcast() {
		cursor, err = f.clientCursor(topic, group, poll)
	} else {
		cursor, err = f.cursorOrCreate(topic, group)
	}
	if err != nil || f.root.FeatureLevel < 3 {
		return cursor, err
	}
	if err := f.checkKind(cursor, poll); err != nil {
		return nil, err
	}
	return cursor, f.rememberFilter(cursor, poll.Filter)
}

// checkKind refuses an ordinary consumer of a lite group, which would wait for ever.
func (f *FSM) checkKind(cursor *queue.Cursor, poll *statepb.Lease) error {
	if !cursor.Lite() || poll.Lite == nil || *poll.Lite || f.lites.Knows(lite.Client{Group: cursor.Group, ID: poll.Holder}) {
		return nil
	}
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %[1]q reads only the lite topics of %[2]q that its clients subscribe to; subscribe to one, use another group, "+
			"or have it read the whole topic, with the other messages that it passed over, by `ferry group update %[1]s --lite-parent ''`",
		poll.Group, poll.Topic)
}

func (f *FSM) claimed(claim *statepb.Claim) (*queue.Cursor, error) {
	cursor := f.queues.Cursor(claim.GetGroupId(), claim.GetTopicId())
	if cursor == nil {
		return nil, fault.New(apipb.Code_INVALID_HANDLE, "the handle's topic or group has been deleted, or its client has lost its place in a broadcast group")
	}
	if client := f.audience.byID[cursor.Group]; client != nil {
		client.activeClock = f.root.Clock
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
	config := f.groupOf(cursor.Group).Config
	return cursor.Postpone(command.Claim.Offset, command.Claim.Token, queue.Delay{
		Clock: f.root.Clock, Millis: command.InvisibleMs, Suspend: command.Suspend,
		MaxAttempts: config.GetMaxAttempts(), Backoff: config.BackoffMs,
	})
}

func (f *FSM) resetGroup(whole *statepb.Command, result *statepb.Result) error {
	command := whole.GetResetGroup()
	topic, group, err := f.catalog.pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	cursors, err := f.cursorsToReset(topic, group, command.ClientId)
	if err != nil {
		return err
	}
	index := f.queues.Index(topic.Id)
	offset := index.Next()
	if command.FromMs != nil {
		offset, err = index.Search(*command.FromMs)
		f.keyed.Fail(err)
	}
	for _, cursor := range cursors {
		if cursor.Reset(offset); !whole.KeepFilters {
			f.reportForgotten(cursor, cursor.ForgetFilters(whole.FiltersInUse), "the group was reset")
		}
	}
	if cursors[0].Lite() {
		f.liteTopics.ClearProgress(group.Id)
		f.lites.ChangedAll(group.Id)
	}
	f.changed(0, 0)
	if f.root.FeatureLevel < 3 {
		result.Progress = f.describeProgress(topic.Id, f.root.Clock, cursors...)
		result.Progress.Fault = nil
	}
	return nil
}

func (f *FSM) cursorsToReset(topic *statepb.Topic, group *statepb.Group, clientID string) ([]*queue.Cursor, error) {
	if group.Config.GetBroadcast() || clientID != "" {
		return f.clientCursors(group, topic, clientID)
	}
	cursor, err := f.cursorOrCreate(topic, group)
	return []*queue.Cursor{cursor}, err
}

// CheckReset refuses a reset that would meet damage, at which apply would have to stop.
func (f *FSM) CheckReset(request *apipb.ResetRequest) error {
	_, err := look(f, func() (_ any, err error) {
		if topic, exists := f.catalog.topics.Get(request.Topic); exists && request.FromMs != nil {
			_, err = f.queues.Index(topic.Id).Search(*request.FromMs)
		}
		return nil, f.damage(err)
	})
	return err
}
