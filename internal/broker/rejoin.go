package broker

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	rejoinPeriod = 250 * time.Millisecond
	// parallelRejoins lets joins share log entries.
	parallelRejoins = 16
)

// rejoiner repeats the heartbeats of this node's classic consumers to a shard that is new, or has missed one.
// The shard would otherwise refuse their pulls until their next heartbeats, in up to 30 s.
type rejoiner struct {
	router *router
	// consumers may be nil.
	consumers ClassicConsumers

	mu sync.Mutex
	// told has the shards that have had every heartbeat, or are being told, and busy the latter.
	told, busy map[uint32]bool
}

func newRejoiner(router *router, consumers ClassicConsumers) *rejoiner {
	return &rejoiner{router: router, consumers: consumers, told: make(map[uint32]bool), busy: make(map[uint32]bool)}
}

// missed notes that a shard may lack a heartbeat.
func (r *rejoiner) missed(shard uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.told, shard)
}

// run returns when the broker is closed.
func (r *rejoiner) run() {
	var telling sync.WaitGroup
	defer telling.Wait()
	for ctx := r.router.ctx; r.consumers != nil && ctx.Err() == nil; pause(ctx, rejoinPeriod) {
		if !r.router.split() {
			continue
		}
		location, _ := r.router.catalog().Query().Locate(&forwardpb.Use{})
		for _, id := range location.GetShards() {
			if r.begin(id) {
				telling.Go(func() { r.end(id, r.tell(leader.WithRevision(ctx, location.Revision), id)) })
			}
		}
	}
}

func (r *rejoiner) begin(shard uint32) (due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := r.router.existing(shard); r.told[shard] || r.busy[shard] || d != nil && !d.route.Load().known {
		return false
	}
	r.told[shard], r.busy[shard] = true, true
	return true
}

func (r *rejoiner) end(shard uint32, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.busy, shard); err != nil {
		delete(r.told, shard)
	}
}

// tell leaves a refusal to the member's next heartbeat. It gives up soon, so that it repeats nothing stale.
func (r *rejoiner) tell(ctx context.Context, shard uint32) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(parallelRejoins)
	for _, join := range r.consumers.Joins() {
		if ctx.Err() != nil {
			break
		}
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, joinTimeout)
			defer cancel()
			if _, err := joinRosterCall.call(ctx, r.router.shard(shard), join); mayPass(err) {
				return err
			}
			return nil
		})
	}
	return calls.Wait()
}
