package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	// electionTimeout bounds a client's call that should outlast an election, and not an outage.
	electionTimeout = 3 * time.Second
	// answerTimeout is the same for an administrator's.
	answerTimeout = 5 * time.Second
)

// everyShard lists the shards that this node knows, which are never none. It asks no leader.
func (r *router) everyShard() []*dispatcher {
	if r.split() {
		if location, _ := r.catalog().Query().Locate(&forwardpb.Use{}); len(location.GetShards()) > 0 {
			return r.dispatchersOf(location)
		}
	}
	return []*dispatcher{r.shard(0)}
}

// within gives a call to a shard a timeout, and notes the shard's silence if it runs out.
func within[T any](ctx context.Context, shard *dispatcher, timeout time.Duration, run func(context.Context) (T, error)) (T, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := run(ctx)
	if fault.Transient(err) && shard.split() && !errors.Is(ctx.Err(), context.Canceled) {
		shard.noteSilence(began)
	}
	return result, err
}

// onResponsive is onEach for a client's call that can do without some shards. One that has been silent
// for the timeout is called in the background, and counts as unavailable, unless all have. So run may
// outlast onResponsive.
func onResponsive[T any](
	ctx context.Context, shards []*dispatcher, timeout time.Duration, run func(ctx context.Context, at int, shard *dispatcher) (T, error),
) ([]T, []error) {
	awaited := slices.DeleteFunc(slices.Clone(shards), func(shard *dispatcher) bool { return shard.outlasts(timeout) })
	return onEach(shards, func(at int, shard *dispatcher) (none T, _ error) {
		call := func(ctx context.Context) (T, error) { return run(ctx, at, shard) }
		if len(awaited) == 0 || slices.Contains(awaited, shard) {
			return within(ctx, shard, timeout, call)
		}
		go func() { _, _ = within(leader.WithRevision(shard.ctx, leader.RevisionOf(ctx)), shard, timeout, call) }()
		return none, shard.blame(fault.New(apipb.Code_UNAVAILABLE, "it does not answer; a majority of its replicas must be up, see `ferry shard list`"))
	})
}

// onAnswering is onResponsive for an administrator's call. It leaves the call half of its time, and
// still waits briefly for a silent shard.
func onAnswering[T any](ctx context.Context, shards []*dispatcher, run func(context.Context, *dispatcher) (T, error)) ([]T, []error) {
	return onEach(shards, func(_ int, shard *dispatcher) (none T, _ error) {
		timeout := min(answerTimeout, time.Until(deadline.Before(ctx, 0))/2)
		if shard.outlasts(timeout) {
			timeout = min(timeout, shortTimeout)
		}
		result, err := within(ctx, shard, timeout, func(ctx context.Context) (T, error) { return run(ctx, shard) })
		if err != nil {
			return none, err
		}
		return result, nil
	})
}
