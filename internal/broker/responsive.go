package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// electionTimeout bounds a call that should outlast an election, and not an outage.
const electionTimeout = 3 * time.Second

// everyShard lists the shards that this node knows, which are never none. It asks no leader.
func (r *router) everyShard() []*dispatcher {
	if r.split() {
		if location, _ := r.catalog().Query().Locate(&forwardpb.Use{}); len(location.GetShards()) > 0 {
			return r.dispatchersOf(location)
		}
	}
	return []*dispatcher{r.shard(0)}
}

// onResponsive is onEach for a call that can do without some shards. Each has a timeout. A silent
// one is called in the background, and counts as unavailable, unless all are silent. So run may
// outlast onResponsive.
func onResponsive[T any](
	ctx context.Context, shards []*dispatcher, timeout time.Duration, run func(ctx context.Context, at int, shard *dispatcher) (T, error),
) ([]T, []error) {
	call := func(ctx context.Context, at int, shard *dispatcher) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		result, err := run(ctx, at, shard)
		if fault.Transient(err) && len(shards) > 1 && !errors.Is(ctx.Err(), context.Canceled) {
			shard.noteSilence()
		}
		return result, err
	}
	awaited := slices.DeleteFunc(slices.Clone(shards), func(shard *dispatcher) bool { return shard.silent.Load() })
	return onEach(shards, func(at int, shard *dispatcher) (none T, _ error) {
		if len(awaited) == 0 || slices.Contains(awaited, shard) {
			return call(ctx, at, shard)
		}
		go func() { _, _ = call(leader.WithRevision(shard.ctx, leader.RevisionOf(ctx)), at, shard) }()
		return none, shard.blame(fault.New(apipb.Code_UNAVAILABLE, "it does not answer; a majority of its replicas must be up, see `ferry shard list`"))
	})
}

// noteSilence takes the group to be down until its leader answers again.
func (d *dispatcher) noteSilence() {
	if d.silent.Swap(true) {
		return
	}
	go func() {
		defer d.silent.Store(false)
		for d.ctx.Err() == nil {
			if _, err := levelCall.call(d.ctx, d, &apipb.Empty{}); !fault.Transient(err) {
				return
			}
		}
	}()
}
