package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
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

// onResponsive is onEach for a call that can do without some shards. Each has a timeout. One that
// missed it last time is called in the background, and counts as unavailable unless all are like it.
// So run may outlast onResponsive.
func onResponsive[T any](
	ctx context.Context, shards []*dispatcher, timeout time.Duration, run func(ctx context.Context, at int, shard *dispatcher) (T, error),
) ([]T, []error) {
	call := func(ctx context.Context, at int, shard *dispatcher) (T, error) {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		result, err := run(bounded, at, shard)
		if ctx.Err() == nil {
			shard.silent.Store(fault.Transient(err))
		}
		return result, err
	}
	silent, allSilent := make([]bool, len(shards)), true
	for i, shard := range shards {
		silent[i] = shard.silent.Load()
		allSilent = allSilent && silent[i]
	}
	return onEach(shards, func(at int, shard *dispatcher) (none T, _ error) {
		if allSilent || !silent[at] {
			return call(ctx, at, shard)
		}
		detached := leader.WithRevision(shard.ctx, leader.RevisionOf(ctx))
		go func() { _, _ = call(detached, at, shard) }()
		return none, shard.errSilent()
	})
}

func (d *dispatcher) errSilent() error {
	return d.blame(fault.New(apipb.Code_UNAVAILABLE, "it does not answer; a majority of its replicas must be up, see `ferry shard list`"))
}
