package broker

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/merge"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	createScheduleCall   = onLeader(forwardpb.LeaderServer.CreateSchedule)
	updateScheduleCall   = onLeader(forwardpb.LeaderServer.UpdateSchedule)
	deleteScheduleCall   = onLeader(forwardpb.LeaderServer.DeleteSchedule)
	triggerScheduleCall  = onLeader(forwardpb.LeaderServer.TriggerSchedule)
	describeScheduleCall = onLeader(forwardpb.LeaderServer.DescribeSchedule)
	listSchedulesCall    = onLeader(forwardpb.LeaderServer.ListSchedules)
)

// CreateSchedule makes a schedule. The leader checks its config, as it must for an update,
// which is whole only together with what is stored.
func (b *Broker) CreateSchedule(ctx context.Context, request *apipb.ScheduleRequest) (*apipb.Schedule, error) {
	if err := checkScheduleRequest(request); err != nil {
		return nil, err
	}
	return rerouted(ctx, b.router, func() (*apipb.Schedule, error) {
		if b.router.split() {
			return scheduleClaims{b.router}.create(ctx, request)
		}
		return createScheduleCall.call(ctx, b.router.shard(0), request)
	})
}

// UpdateSchedule changes the fields that are set.
func (b *Broker) UpdateSchedule(ctx context.Context, request *apipb.ScheduleRequest) (*apipb.Schedule, error) {
	if err := checkScheduleRequest(request); err != nil {
		return nil, err
	}
	return onSchedule(ctx, b.router, request.Name, func(shard *dispatcher) (*apipb.Schedule, error) {
		topic := request.Config.GetTopic()
		if !b.router.split() || limits.CheckScheduleTopic(request.Name, topic) != nil {
			return updateScheduleCall.call(ctx, shard, request)
		}
		return onShards(ctx, b.router, use{topic: topic, creates: true}, func(ctx context.Context, _ []*dispatcher) (*apipb.Schedule, error) {
			return updateScheduleCall.call(ctx, shard, request)
		})
	})
}

// checkScheduleRequest keeps from the leader what is too large to be right.
func checkScheduleRequest(request *apipb.ScheduleRequest) error {
	if err := cmp.Or(limits.CheckScheduleName(request.Name), limits.CheckScheduleBody(request.Config.GetBody())); err != nil {
		return err
	}
	if size, most := request.SizeVT(), 2*limits.ScheduleBodyBytes; size > most {
		return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the schedule has %d bytes, and the limit is %d; shorten its properties and keys", size, most)
	}
	return nil
}

// PauseSchedule pauses or resumes a schedule.
func (b *Broker) PauseSchedule(ctx context.Context, request *apipb.PauseScheduleRequest) (*apipb.Schedule, error) {
	return b.UpdateSchedule(ctx, &apipb.ScheduleRequest{Name: request.Name, Paused: &request.Paused, User: request.User})
}

// DeleteSchedule drops a schedule. The messages that it has sent stay.
func (b *Broker) DeleteSchedule(ctx context.Context, name *apipb.ScheduleName) (*apipb.Empty, error) {
	if err := limits.CheckScheduleName(name.Name); err != nil {
		return nil, err
	}
	return onSchedule(ctx, b.router, name.Name, func(shard *dispatcher) (*apipb.Empty, error) {
		deleted, err := deleteScheduleCall.call(ctx, shard, name)
		if err == nil && b.router.split() {
			scheduleClaims{b.router}.tidy(ctx, name.Name)
		}
		return deleted, err
	})
}

// TriggerSchedule sends a schedule's message now.
func (b *Broker) TriggerSchedule(ctx context.Context, request *apipb.TriggerRequest) (*apipb.TriggerResponse, error) {
	if err := cmp.Or(limits.CheckScheduleName(request.Name), unlessEmpty(limits.CheckMessageID, request.MessageId)); err != nil {
		return nil, err
	}
	return onSchedule(ctx, b.router, request.Name, func(shard *dispatcher) (*apipb.TriggerResponse, error) {
		return triggerScheduleCall.call(ctx, shard, request)
	})
}

// DescribeSchedule returns a schedule with its next ticks.
func (b *Broker) DescribeSchedule(ctx context.Context, name *apipb.ScheduleName) (*apipb.Schedule, error) {
	if err := limits.CheckScheduleName(name.Name); err != nil {
		return nil, err
	}
	return onSchedule(ctx, b.router, name.Name, func(shard *dispatcher) (*apipb.Schedule, error) {
		return describeScheduleCall.call(ctx, shard, name)
	})
}

// ListSchedules returns a page of schedules.
func (b *Broker) ListSchedules(ctx context.Context, request *apipb.SchedulesRequest) (*apipb.ScheduleList, error) {
	if request.Page != "" && limits.CheckSchedulePrefix(request.Page) != nil {
		return nil, fault.BadPage(request.Page, "a list of schedules")
	}
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckSchedulePrefix, request.Prefix), limits.CheckMatch(request.Match)); err != nil {
		return nil, err
	}
	list, err := onShards(ctx, b.router, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.ScheduleList, error) {
		pages, err := present(onEach(shards, func(_ int, shard *dispatcher) (*apipb.ScheduleList, error) {
			return listSchedulesCall.call(ctx, shard, request)
		}))
		return merge.Schedules(pages, limits.PageSize(request.Limit)), err
	})
	if fault.CodeOf(err) == apipb.Code_UNSUPPORTED { // The leader is from before schedules, so there are none.
		return &apipb.ScheduleList{}, nil
	}
	return list, err
}
