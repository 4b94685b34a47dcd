package broker

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/stats"
)

// dispatcher follows one shard's leadership, so that calls can find its leader. While this
// node leads, the dispatcher runs the leader.Leader of that term.
type dispatcher struct {
	// ctx ends when the broker is closed.
	ctx       context.Context
	host      Host
	shard     Shard
	fsm       *fsm.FSM
	selfID    string
	forwarder Forwarder
	memory    *memory.Budget
	board     *stats.Board

	route atomic.Pointer[route]
}

// route is where a shard's calls go now. It is immutable.
type route struct {
	// leaderID and leaderAddress are of the last known leader, which has gone unless known is set.
	leaderID, leaderAddress string
	known                   bool
	// local is set while this node leads.
	local *leader.Leader
	// replaced ends when another node is known to lead, and not before: until then a
	// forwarded call has no better place to wait.
	replaced context.Context
	replace  context.CancelFunc
	// changed is closed when there is a newer route.
	changed chan struct{}
}

func newDispatcher(ctx context.Context, shard Shard, config Config) *dispatcher {
	d := &dispatcher{
		ctx: ctx, host: config.Host, shard: shard, fsm: shard.FSM(),
		selfID: config.Host.Identity().Member.Id, forwarder: config.Forwarder, memory: config.Memory,
	}
	d.board = stats.New(stats.Config{
		Source: d.fsm.Query(), Now: shard.Now, Current: func() bool { return config.Host.Ready() == nil }, MemoryBytes: config.Memory.Bytes(),
	})
	d.route.Store(&route{replace: func() {}, changed: make(chan struct{})})
	d.fsm.Watch(func(changes []fsm.Change) {
		if local := d.route.Load().local; local != nil {
			local.Wake(changes)
		}
	})
	return d
}

// followLeadership keeps the route current, and starts and stops this node's leaders. It
// returns once the broker is closed and they have all stopped.
func (d *dispatcher) followLeadership(config leader.Config) {
	var leaders sync.WaitGroup
	defer leaders.Wait()
	for {
		leadership, old := d.shard.Leadership(), d.route.Load()
		next := *old
		next.changed, next.known = make(chan struct{}), leadership.LeaderID != ""
		moved := next.known && (leadership.LeaderID != old.leaderID || leadership.LeaderAddress != old.leaderAddress)
		if moved {
			next.leaderID, next.leaderAddress = leadership.LeaderID, leadership.LeaderAddress
			next.replaced, next.replace = context.WithCancel(d.ctx)
		}
		if old.local != nil && (!leadership.Local || leadership.Term != old.local.Term()) {
			old.local.Stop()
			next.local = nil
		}
		if leadership.Local && next.local == nil {
			config.Term, config.Board = leadership.Term, d.board
			next.local = leader.New(d.ctx, config)
			leaders.Go(next.local.Run)
		}
		d.route.Store(&next)
		close(old.changed)
		if moved {
			old.replace()
		}

		select {
		case <-leadership.Changed:
		case <-d.ctx.Done():
			return
		}
	}
}

func (d *dispatcher) inCluster() bool { return d.host.Identity().ClusterId != "" }

// reserveMemory enters a call in the node's memory budget, unless its transport has done so.
func (d *dispatcher) reserveMemory(ctx context.Context, class forwardpb.Memory, requestBytes int) (_ context.Context, release func(), err error) {
	call, release := memory.CallOf(ctx), func() {}
	if call == nil {
		call, err = d.memory.Begin(ctx, nil, requestBytes)
		ctx, release = call, call.End
	}
	switch class {
	case forwardpb.Memory_MEMORY_LONG_POLL:
		if call.ExpectBulk(); err == nil {
			err = call.Linger()
		}
	case forwardpb.Memory_MEMORY_PAGE, forwardpb.Memory_MEMORY_MESSAGES:
		call.ExpectBulk()
	}
	if err != nil {
		release()
	}
	return ctx, release, err
}

const noLeader = "no leader took the call in time"

// timeoutError is the error of a call that no leader answered in time. last is the error of its
// last try, and unknown that of a try which may still be applied. Either may be nil.
func (d *dispatcher) timeoutError(unknown, last error) error {
	switch {
	case unknown != nil:
		return unknown
	case d.ctx.Err() != nil:
		return errStopping
	case last == nil:
		last = errors.New("none is elected")
	case strings.HasPrefix(last.Error(), noLeader): // The try made a call of its own, maybe on another node.
		return last
	}
	return fault.New(apipb.Code_UNAVAILABLE, noLeader+" (%v); a majority of the nodes must be up, see `ferry cluster status`", last)
}
