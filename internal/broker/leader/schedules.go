package leader

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/recurrence"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// describedTicks is how many ticks a schedule's description looks ahead.
const describedTicks = 5

// CreateSchedule makes a schedule.
func (l *Leader) CreateSchedule(ctx context.Context, request *apipb.ScheduleRequest) (*apipb.Schedule, error) {
	return l.CreateClaimedSchedule(ctx, &forwardpb.ClaimedSchedule{Request: request})
}

// CreateClaimedSchedule makes a schedule in a split cluster.
func (l *Leader) CreateClaimedSchedule(ctx context.Context, claimed *forwardpb.ClaimedSchedule) (*apipb.Schedule, error) {
	request := claimed.GetRequest()
	if _, err := callerOf(l.term, request.GetUser()); err != nil { // The description would fail after the schedule is made.
		return nil, err
	}
	put, err := putFor(l.term, request, nil)
	if err == nil {
		put.Claim = claimed.Generation
		_, err = l.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_PutSchedule{PutSchedule: put}})
	}
	if err != nil {
		return nil, l.topHolder.explain(err)
	}
	return l.DescribeSchedule(ctx, &apipb.ScheduleName{Name: request.Name, User: request.User})
}

// UpdateSchedule changes the fields that are set.
func (l *Leader) UpdateSchedule(ctx context.Context, request *apipb.ScheduleRequest) (*apipb.Schedule, error) {
	_, err := l.changeSchedule(ctx, request.Name, request.User, func(stored *query.Schedule, named *statepb.ScheduleRevision) (*statepb.Command, error) {
		put, err := &statepb.PutSchedule{Schedule: named}, error(nil)
		if stored != nil {
			put, err = updateFor(l.term, request, stored)
		}
		return &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_PutSchedule{PutSchedule: put}}, err
	})
	if err != nil {
		return nil, err
	}
	return l.DescribeSchedule(ctx, &apipb.ScheduleName{Name: request.Name, User: request.User})
}

// updateFor is putFor for a schedule that exists.
func updateFor(t *term, request *apipb.ScheduleRequest, stored *query.Schedule) (*statepb.PutSchedule, error) {
	caller, behind := callerOf(t, request.User)
	put, err := putFor(t, request, stored)
	return put, cmp.Or(behind, err, checkMove(caller, stored, request.Config), checkStaysOnShard(t, stored, request.Config))
}

// checkStaysOnShard refuses a change after which a schedule's messages would belong on another shard.
func checkStaysOnShard(t *term, stored *query.Schedule, change *apipb.ScheduleConfig) error {
	if t.fsm.Sharding() == nil || change == nil {
		return nil
	}
	location, missing := t.catalog().Query().Locate(&forwardpb.Use{Topic: cmp.Or(change.GetTopic(), stored.Topic)})
	shards := location.GetShards()
	if missing != nil || len(shards) == 0 { // Apply refuses a missing topic.
		return nil
	}
	if key := shardkey.Key(messageOf(change, configOf(stored))); key != "" {
		shards = shards[shardkey.Of(key).Among(len(shards)):][:1]
	}
	if !slices.Contains(shards, t.shardID()) {
		return refusal.ScheduleWouldMove(stored.Name, t.shardID(), shards[0])
	}
	return nil
}

// checkMove keeps a caller from reading a hidden message by moving its schedule to another topic.
func checkMove(caller access.Caller, stored *query.Schedule, change *apipb.ScheduleConfig) error {
	keepsHidden := change.GetBody() == nil || change.GetProperties() == nil && len(stored.Message.Properties) > 0
	if cmp.Or(change.GetTopic(), stored.Topic) == stored.Topic || !keepsHidden {
		return nil
	}
	if err := caller.Require(access.Consume().Topic(stored.Topic)); err != nil {
		return fmt.Errorf("give the schedule a new body and properties with its new topic, since %w", err)
	}
	return nil
}

// DeleteSchedule drops a schedule.
func (l *Leader) DeleteSchedule(ctx context.Context, request *apipb.ScheduleName) (*apipb.Empty, error) {
	_, err := l.changeSchedule(ctx, request.Name, request.User, func(_ *query.Schedule, named *statepb.ScheduleRevision) (*statepb.Command, error) {
		return &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_DeleteSchedule{DeleteSchedule: named}}, nil
	})
	return &apipb.Empty{}, err
}

// TriggerSchedule sends a schedule's message now.
func (l *Leader) TriggerSchedule(ctx context.Context, request *apipb.TriggerRequest) (*apipb.TriggerResponse, error) {
	id, response := cmp.Or(request.MessageId, fmt.Sprintf("7D%X", requestID(ctx))), &apipb.TriggerResponse{}
	result, err := l.changeSchedule(ctx, request.Name, request.User, func(stored *query.Schedule, named *statepb.ScheduleRevision) (*statepb.Command, error) {
		if stored != nil {
			response.Topic = stored.Topic
		}
		trigger := &statepb.TriggerSchedule{Schedule: named, MessageId: id}
		return &statepb.Command{Kind: &statepb.Command_TriggerSchedule{TriggerSchedule: trigger}}, l.checkDedupMemory(ctx)
	})
	if err != nil {
		return nil, err
	}
	sent := result.Stored[0]
	response.Receipt = &apipb.Receipt{MessageId: id, Offset: sent.Offset, DueMs: sent.DueMs, Duplicate: sent.Duplicate, Shard: l.shardID()}
	return response, nil
}

// changeSchedule reads a schedule, checks that the user may send to its topic, and proposes the
// command that build makes. It starts again if the schedule changes meanwhile. A schedule that
// it does not find is nil, and is left to apply, which knows whether this is the retry of a delete.
func (l *Leader) changeSchedule(
	ctx context.Context, name, user string, build func(*query.Schedule, *statepb.ScheduleRevision) (*statepb.Command, error),
) (*statepb.Result, error) {
	for {
		caller, err := callerOf(l.term, user)
		if err != nil {
			return nil, err
		}
		stored, err := readSchedule(l.term, name, caller, access.Send())
		if err != nil {
			return nil, err
		}
		named := &statepb.ScheduleRevision{Name: name}
		if stored != nil {
			named.Revision = stored.Revision
		}
		command, err := build(stored, named)
		if err != nil {
			return nil, err
		}
		if result, err := l.shard.Propose(ctx, command); err != nil || !result.Unfinished {
			return result, l.topHolder.explain(err)
		}
	}
}

// readSchedule returns a schedule on whose topic the caller has a right, or nil if there is no such name.
func readSchedule(t *term, name string, caller access.Caller, right access.Need) (*query.Schedule, error) {
	stored, err := t.fsm.Query().Schedule(name)
	switch {
	case stored == nil || err != nil:
		return nil, err
	case !caller.SeesTopic(stored.Topic):
		return nil, fault.New(apipb.Code_FORBIDDEN, "user %q has no grant on the topic of schedule %q; an administrator can give one with `ferry user grant`", caller.Name(), name)
	}
	return stored, caller.Require(right.Topic(stored.Topic))
}

// DescribeSchedule returns a schedule with its next ticks.
func (l *Leader) DescribeSchedule(_ context.Context, request *apipb.ScheduleName) (*apipb.Schedule, error) {
	caller, err := callerOf(l.term, request.User)
	if err != nil {
		return nil, err
	}
	stored, err := readSchedule(l.term, request.Name, caller, access.Any())
	if err != nil || stored == nil {
		return nil, cmp.Or(err, refusal.ScheduleNotFound(request.Name))
	}
	return describeSchedule(stored, caller, l.shard.Now(), describedTicks), nil
}

// ListSchedules returns a page of the schedules that the user may see.
func (l *Leader) ListSchedules(ctx context.Context, request *apipb.SchedulesRequest) (*apipb.ScheduleList, error) {
	caller, err := callerOf(l.term, request.User)
	if err != nil {
		return nil, err
	}
	page, more, err := l.fsm.Query().Schedules(ctx, request, caller.SeesTopic)
	if ctx.Err() != nil {
		return nil, fault.New(apipb.Code_OVERLOADED, "there was no time to look through the schedules; give a topic or a prefix, or a longer timeout")
	} else if err != nil {
		return nil, err
	}
	list, now := &apipb.ScheduleList{}, l.shard.Now()
	for _, stored := range page {
		described := describeSchedule(stored, caller, now, 1)
		if list.Schedules = append(list.Schedules, described); !request.Bodies {
			described.Config.Body = nil
		}
	}
	if more {
		list.NextPage = page[len(page)-1].Name
	}
	return list, nil
}

func describeSchedule(stored *query.Schedule, caller access.Caller, now int64, ticks int) *apipb.Schedule {
	described := &apipb.Schedule{
		Name: stored.Name, Config: configOf(stored), Paused: stored.Paused, TopicPaused: stored.TopicPaused,
		LastMs: stored.LastMs, Fired: stored.Fired, Missed: stored.Missed, Triggered: stored.Triggered,
		CreatedMs: stored.CreatedMs, UpdatedMs: stored.UpdatedMs, BodyBytes: uint32(len(stored.Message.Body)),
	}
	if !caller.May(access.Consume().Topic(stored.Topic)) {
		described.Config.Body, described.Config.Properties, described.PartlyHidden = nil, nil, true
	}
	// A schedule whose zone this node lacks shows no ticks, and can still be mended.
	rule, err := recurrence.Parse(stored.Timing)
	if err != nil {
		return described
	}
	next := stored.NextMs
	if next <= now {
		_, missed := rule.CatchUp(next, now)
		described.Overdue, next = missed+1, rule.After(now)
	}
	for described.NextMs = []int64{next}; len(described.NextMs) < ticks; {
		next = rule.After(next)
		described.NextMs = append(described.NextMs, next)
	}
	return described
}
