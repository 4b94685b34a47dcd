package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/logs"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/stats"
)

// router has a dispatcher for each Raft group that this node hosts or has called.
type router struct {
	*link
	// leaders is what every group's leader is built from.
	leaders leader.Config
	metrics *metrics.Set
	running sync.WaitGroup

	mu sync.Mutex
	// dispatchers is copied on write.
	dispatchers atomic.Pointer[map[uint32]*dispatcher]
}

func newRouter(link *link, leaders leader.Config) *router {
	r := &router{link: link, leaders: leaders}
	r.dispatchers.Store(&map[uint32]*dispatcher{})
	return r
}

// meta is the dispatcher of the group that has what belongs to the whole cluster.
func (r *router) meta() *dispatcher { return r.shard(r.root().ShardID()) }

// existing returns nil for a group that this node has never hosted or called.
func (r *router) existing(id uint32) *dispatcher { return (*r.dispatchers.Load())[id] }

// shard returns a group's dispatcher. An id from a client must first be found in a Location.
func (r *router) shard(id uint32) *dispatcher {
	if d := r.existing(id); d != nil {
		return d
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := r.existing(id); d != nil {
		return d
	}
	d, next := newDispatcher(r.link, id), maps.Clone(*r.dispatchers.Load())
	next[id] = d
	r.dispatchers.Store(&next)
	r.askOthers(d)
	return d
}

// askOthers has a shard's dispatcher learn its leader from other nodes. Until the split this node's
// replica knows as much as theirs. It needs mu.
func (r *router) askOthers(d *dispatcher) {
	if r.split() && d.id != shardid.Catalog {
		r.start(d.askForLeader)
	}
}

// setRoot turns to the catalog.
func (r *router) setRoot(catalog Replica) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasSplit := r.split()
	if r.current.Store(&catalog); !wasSplit {
		for _, d := range r.known() {
			r.askOthers(d)
		}
	}
}

// start runs a loop that wait waits for, unless the broker is closed. It needs mu.
func (r *router) start(loop func()) (started bool) {
	if started = r.ctx.Err() == nil; started {
		r.running.Go(loop)
	}
	return started
}

// wait returns once the broker is closed, and all loops have ended.
func (r *router) wait() {
	<-r.ctx.Done()
	r.mu.Lock()
	defer r.running.Wait()
	r.mu.Unlock()
}

// known lists every dispatcher in order of id.
func (r *router) known() (all []*dispatcher) {
	dispatchers := *r.dispatchers.Load()
	for _, id := range slices.Sorted(maps.Keys(dispatchers)) {
		all = append(all, dispatchers[id])
	}
	return all
}

// hostedShards is at least 1.
func (r *router) hostedShards() (count int64) {
	for id, d := range *r.dispatchers.Load() {
		if id != shardid.Catalog && d.hosted.Load() != nil {
			count++
		}
	}
	return max(count, 1)
}

func (r *router) attach(replica Replica) (detach func()) {
	d, config := r.shard(replica.ShardID()), r.leaders
	hosted := &hostedReplica{replica, stats.New(stats.Config{
		Source: replica.FSM().Query(), Now: replica.Now, Current: func() bool { return replica.Ready() == nil }, MemoryBytes: r.memory.Bytes(), Boards: r.hostedShards,
	})}
	config.Logger = logs.WithWhen(config.Logger, func() bool { return d.id != 0 || r.split() }, "shard", shardid.Label(d.id))
	if r.metrics != nil {
		config.Conflicts = r.metrics.ForShard(d.id).ClassicConflicts
	}
	d.hosted.Store(hosted)
	ctx, cancel := context.WithCancel(r.ctx)
	ended := make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.start(func() {
		defer close(ended)
		d.host(ctx, hosted, config)
	}) {
		close(ended)
	}
	return sync.OnceFunc(func() {
		cancel()
		<-ended
		d.forget()
	})
}
