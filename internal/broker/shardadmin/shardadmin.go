// Package shardadmin serves an operator's calls about shards. Each stores a goal in the catalog, which
// package reconcile then reaches, so a call that is interrupted leaves nothing half done. Any node
// serves them, and an Admin is safe for concurrent use.
package shardadmin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/placement"
)

const (
	// A call that waits asks again after leastPause at first, and after mostPause in the end.
	leastPause, mostPause = 10 * time.Millisecond, 250 * time.Millisecond
	// catalogWait is how long a list waits for a catalog that may have no leader.
	catalogWait = 500 * time.Millisecond
	// leaderHold is how long leaders do not spread themselves after an operator's transfer.
	leaderHold = 10 * time.Minute
)

// Admin is the calls of one node.
type Admin struct {
	Cluster placement.Cluster
}

// Newest is the current plan, or this node's copy if the catalog has no leader.
func (a Admin) Newest(ctx context.Context) *placement.Plan {
	ctx, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	if plan, err := a.Cluster.Current(ctx); err == nil {
		return plan
	}
	return a.Cluster.Local()
}

// Add returns once the new shard serves with all its replicas.
func (a Admin) Add(ctx context.Context, token string) (*apipb.Shard, error) {
	var id uint32
	if _, _, err := placement.Change(ctx, a.Cluster, func(plan *placement.Plan, survey placement.Survey) (err error) {
		id, err = plan.Add(token, survey)
		return err
	}); err != nil {
		return nil, err
	}
	shard, others, err := a.awaitWhole(ctx, id)
	if err != nil {
		return nil, err
	}
	// Any of its founders may have won. If the hand-over fails, leaders spread themselves later.
	if to := placement.BestLeader(shard, others); to != shard.Leader {
		_, _ = a.Cluster.Transfer(ctx, id, to)
		shard, _, err = a.awaitWhole(ctx, id)
	}
	return shard, err
}

func (a Admin) awaitWhole(ctx context.Context, id uint32) (shard *apipb.Shard, others []*apipb.Shard, _ error) {
	if !poll(ctx, func(ctx context.Context) bool {
		all := a.Cluster.Local().List(a.Cluster.Survey(ctx, &forwardpb.ReportQuery{})).Shards
		if at := slices.IndexFunc(all, func(shard *apipb.Shard) bool { return shard.Id == id }); at >= 0 && ctx.Err() == nil {
			shard, others = all[at], slices.Concat(all[:at], all[at+1:])
		}
		return placement.Whole(shard)
	}) {
		return nil, nil, fault.New(apipb.Code_UNAVAILABLE, "shard %d has been added, and is waiting for %s", id, cmp.Or(shard.GetWaitingFor(), "its replicas; see `ferry shard list`"))
	}
	return shard, others, nil
}

// Move stores the goal, and describes the shard as it is then.
func (a Admin) Move(ctx context.Context, request *apipb.MoveShardRequest) (*apipb.Shard, error) {
	plan, survey, err := placement.Change(ctx, a.Cluster, func(plan *placement.Plan, survey placement.Survey) error {
		return cmp.Or(plan.SetMoveRate(request.MoveRate), plan.Move(request.Shard, request.From, request.To, survey))
	})
	if err != nil {
		return nil, err
	}
	return placement.Describe(plan.Shard(request.Shard), survey), nil
}

// Rebalance stores the goals. If the replicas are there already, it spreads the leaders.
func (a Admin) Rebalance(ctx context.Context, request *apipb.RebalanceRequest) (*apipb.RebalanceResponse, error) {
	plan, survey, err := placement.Change(ctx, a.Cluster, func(plan *placement.Plan, survey placement.Survey) error {
		return cmp.Or(plan.SetMoveRate(request.MoveRate), plan.Rebalance(request.Replicas, survey))
	})
	if err != nil {
		return nil, err
	}
	response := &apipb.RebalanceResponse{List: plan.List(survey)}
	if slices.ContainsFunc(response.List.Shards, func(shard *apipb.Shard) bool { return !placement.Whole(shard) }) {
		return response, nil
	}
	transfers := placement.SpreadLeaders(response.List.Shards)
	for _, transfer := range transfers {
		// A hand-over that did not work out is planned again by the next call.
		if _, err := a.Cluster.Transfer(ctx, transfer.Shard, transfer.To); err != nil && !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION {
			return nil, err
		}
	}
	response.Done = len(transfers) == 0
	return response, nil
}

// Transfer hands a shard's leadership on, and keeps it there for a while.
func (a Admin) Transfer(ctx context.Context, request *apipb.TransferShardRequest, nowMs int64) (string, error) {
	if _, _, err := placement.Change(ctx, a.Cluster, func(plan *placement.Plan, survey placement.Survey) error {
		shard, err := plan.Find(request.Shard)
		if err != nil || !plan.Split {
			return err
		}
		if voters := placement.Describe(shard, survey).Replicas; request.To != "" && !slices.Contains(voters, request.To) {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "node %s has no replica of shard %d that votes; name one of %q", fault.Quote(request.To), shard.Shard, voters)
		}
		plan.Layout.LeadersHeldUntilMs = nowMs + leaderHold.Milliseconds()
		return nil
	}); err != nil {
		return "", err
	}
	return a.Cluster.Transfer(ctx, request.Shard, request.To)
}

// Drain returns once a node has no replica of a shard. If the call ends before that, the node goes on
// draining, and is removed in the end.
func (a Admin) Drain(ctx context.Context, node string) error {
	plan, _, err := placement.Change(ctx, a.Cluster, func(plan *placement.Plan, survey placement.Survey) error { return plan.Drain(node, survey) })
	if err != nil {
		return err
	}
	if !poll(ctx, func(context.Context) bool {
		local := a.Cluster.Local()
		return local.Layout.Version >= plan.Layout.Version && len(local.Holds(node)) == 0
	}) {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q is being drained, and leaves once its replicas have moved; see `ferry shard list`, or repeat the command to wait", node)
	}
	return nil
}

// Keep calls off a node's removal, if there is one.
func (a Admin) Keep(ctx context.Context, node string) error {
	plan, err := a.Cluster.Current(ctx)
	if err == nil && plan.Draining(node) {
		_, _, err = placement.Change(ctx, a.Cluster, func(plan *placement.Plan, _ placement.Survey) error {
			plan.Keep(node)
			return nil
		})
	}
	return err
}

// poll reports false if the call's time is nearly up first.
func poll(ctx context.Context, done func(context.Context) bool) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline.Before(ctx, deadline.PollMargin))
	defer cancel()
	for pause := leastPause; !done(ctx); pause = min(pause+leastPause, mostPause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}
