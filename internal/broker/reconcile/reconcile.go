// Package reconcile brings a node's replicas, and the groups that it leads, to the goals in the catalog.
//
//   - Every node makes the replicas that it should have, and deletes those that are out (local.go).
//   - A shard's leader adds and removes members, and reports them to the catalog (shard.go).
//   - The catalog's leader names founders, tops goals up, removes drained nodes and spreads leaders (catalog.go).
//
// Each step is decided from replicated state and from what nodes report, so work resumes after any crash.
// A node's own catalog may be old, and serves only to notice work. Before it acts, a node asks a leader.
package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/replicas"
	"github.com/ferrymq/ferry/internal/shardid"
)

const (
	// idlePeriod is the time between looks for work, and busyPeriod that between the steps of some.
	idlePeriod, busyPeriod = 250 * time.Millisecond, 20 * time.Millisecond
	// longestPause is that between the tries of work that is stuck.
	longestPause = time.Second
	// callTimeout bounds a call that another try can make again.
	callTimeout = 3 * time.Second
	// burstBytes exceeds what a replica sends between two waits.
	burstBytes = 256 << 10
)

// Config is what Run needs.
type Config struct {
	Cluster  placement.Cluster
	Replicas *replicas.Set
	Logger   hclog.Logger
}

// duty is one kind of work for one group. It reports whether it has more to do.
type duty func(context.Context) (busy bool, err error)

// reconciler is what the duties of one node share.
type reconciler struct {
	Config
	// sending bounds all the moves that this node feeds.
	sending *rate.Limiter
	arrivals
}

// Run returns once ctx has ended and all work has stopped. It does nothing until the cluster is split.
func Run(ctx context.Context, config Config) {
	r := &reconciler{Config: config, sending: rate.NewLimiter(placement.DefaultMoveRate, burstBytes)}
	var duties sync.WaitGroup
	defer duties.Wait()
	for started := map[uint32]bool{}; ; {
		start := func(id uint32, work ...duty) {
			if !started[id] {
				started[id] = true
				for _, one := range work {
					duties.Go(func() { r.repeat(ctx, id, one) })
				}
			}
		}
		changed, root := r.Replicas.Changed(), r.Replicas.Root()
		var planned <-chan struct{}
		if root != nil && root.ShardID() == shardid.Catalog {
			planned = root.FSM().ShardingChanged()
			name, plan := root.Identity().Member.Name, r.Cluster.Local()
			start(shardid.Catalog, (&catalogLeader{reconciler: r}).step)
			shards := plan.Holds(name)
			for _, replica := range r.Replicas.List() {
				if shards = append(shards, replica.Shard); replica.Node != nil && replica.Shard != shardid.Catalog {
					replica.Node.SetPace(r.paceOf(replica.Shard))
				}
			}
			for _, id := range shards {
				start(id, (&localReplica{reconciler: r, shard: id, node: name}).step, shardLeader{r, id}.step)
			}
		}
		select {
		case <-changed:
		case <-planned:
		case <-ctx.Done():
			return
		}
	}
}

// repeat runs a duty until ctx ends: at once when the plan changes, and ever more slowly while it stays busy.
func (r *reconciler) repeat(ctx context.Context, id uint32, work duty) {
	complain, pause := rate.Sometimes{Interval: time.Minute}, time.Duration(0)
	for ctx.Err() == nil {
		var planned <-chan struct{}
		if root := r.Replicas.Root(); root != nil {
			planned = root.FSM().ShardingChanged()
		}
		busy, err := work(ctx)
		if err != nil && ctx.Err() == nil && (!fault.Transient(err) || pause == longestPause) {
			complain.Do(func() {
				r.Logger.Warn("cannot yet bring replicas to their goal", "shard", shardid.Label(id), "error", err)
			})
		}
		wait := idlePeriod
		if busy || err != nil {
			pause = min(pause+pause/4+busyPeriod/2, longestPause)
			wait = max(pause, busyPeriod)
		} else {
			pause = 0
		}
		select {
		case <-planned:
			pause = 0
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// paceOf slows a shard's copies, unless the shard is at risk until they are done.
func (r *reconciler) paceOf(id uint32) func(context.Context, int) error {
	return func(ctx context.Context, bytes int) error {
		plan := r.Cluster.Local()
		if shard := plan.Shard(id); shard != nil && len(placement.VotersOf(shard)) < min(len(shard.Goal), placement.DefaultReplicas) {
			return nil
		}
		r.sending.SetLimit(rate.Limit(plan.MoveRate()))
		return r.sending.WaitN(ctx, bytes)
	}
}

// current is Cluster.Current, within callTimeout.
func (r *reconciler) current(ctx context.Context) (*placement.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return r.Cluster.Current(ctx)
}
