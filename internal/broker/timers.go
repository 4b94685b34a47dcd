package broker

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/broker/spread"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/merge"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var (
	cancelTimersCall    = onLeader(forwardpb.LeaderServer.CancelTimers)
	rescheduleTimerCall = onLeader(forwardpb.LeaderServer.RescheduleTimer)
)

// timerCalls changes pending timers.
type timerCalls struct{ router *router }

// CancelTimers cancels timers by handle or by key. Each has its own result.
func (c timerCalls) CancelTimers(ctx context.Context, request *apipb.CancelRequest) (*apipb.CancelResponse, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckBatch("handles", len(request.Handles))); err != nil {
		return nil, err
	}
	return onShards(ctx, c.router, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.CancelResponse, error) {
		if !shards[0].split() {
			return cancelTimersCall.call(ctx, shards[0], request)
		}
		// A handle may be of an earlier topic of this name, which was on other shards.
		makers, err := c.router.makersOf(ctx, request.Handles)
		if err != nil {
			return nil, err
		}
		parts := spread.Recalls(request.Handles, idsOf(shards), makers)
		answers, errs := onParts(c.router, parts, func(shard *dispatcher, handles []string) (*apipb.CancelResponse, error) {
			return cancelTimersCall.call(ctx, shard, &apipb.CancelRequest{Topic: request.Topic, Handles: handles})
		})
		return spread.Cancels(len(request.Handles), parts, answers, errs)
	})
}

// RescheduleTimer gives a pending timer, or all with a key, a new due time.
func (c timerCalls) RescheduleTimer(ctx context.Context, request *apipb.RescheduleRequest) (*apipb.Timer, error) {
	if (request.DueMs == nil) == (request.DelayMs == nil) {
		return nil, fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "a reschedule takes either a due time or a delay; give one")
	}
	if err := limits.CheckTopic(request.Topic); err != nil {
		return nil, err
	}
	move := func(ctx context.Context, shard *dispatcher) (*apipb.Timer, error) {
		return rescheduleTimerCall.call(ctx, shard, request)
	}
	if !strings.HasPrefix(request.Handle, leader.KeyPrefix) {
		return onHandle(ctx, c.router, request.Handle, func(shard *dispatcher) (*apipb.Timer, error) { return move(ctx, shard) })
	}
	// An older leader would call the handle forged.
	if err := c.router.meta().checkBelowLevel3(ctx, func(level uint32) error { return limits.NeedsLevel3("a reschedule by key", level) }); err != nil {
		return nil, err
	}
	return onShards(ctx, c.router, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.Timer, error) {
		return spread.Reschedules(onEach(shards, func(_ int, shard *dispatcher) (*apipb.Timer, error) { return move(ctx, shard) }))
	})
}

// PauseTimers holds or resumes a topic's firing.
func (c timerCalls) PauseTimers(ctx context.Context, request *apipb.PauseRequest) (*apipb.Topic, error) {
	if err := limits.CheckTopic(request.Topic); err != nil {
		return nil, err
	}
	return onShards(ctx, c.router, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.Topic, error) {
		results, err := changeParts(ctx, shards, &statepb.Command{Kind: &statepb.Command_Pause{Pause: request}})
		return merge.Topic(collect(results, (*statepb.Result).GetTopic)), err
	})
}
