// Package broker serves every call on any node. It checks the input, then runs
// the call on the leader, holding it through an election until just before its
// deadline. On the leader it does all that waits or ticks: long polls, the timer
// driver, retention, dead-lettering, push leases, transaction checks and cleanup.
//
// A Broker is safe for concurrent use. It keeps nothing that matters across a
// failover: what the leader remembers belongs to one tenure, and ends with it.
package broker

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Forwarder carries a call to the leader, whose Serve answers it.
type Forwarder interface {
	Forward(ctx context.Context, nodeID, address, method string, request []byte) ([]byte, error)
}

// Config is what a Broker needs.
type Config struct {
	Cluster   *cluster.Node
	Forwarder Forwarder
	Logger    hclog.Logger
	Memory    *memory.Budget
}

// Broker implements the admin API, and the calls behind RocketMQ's protocol.
type Broker struct {
	cluster   *cluster.Node
	fsm       *fsm.FSM
	forwarder Forwarder
	logger    hclog.Logger
	memory    *memory.Budget
	selfID    string

	route   atomic.Pointer[route]
	streams atomic.Pointer[Streams]

	usersChecks usersChecks
	arrivals    arrivals

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// polling ends before ctx, as the node begins to stop.
	polling  context.Context
	endPolls context.CancelFunc
}

var _ apipb.AdminServer = (*Broker)(nil)

// route is where calls go now.
type route struct {
	// leaderID and leaderAddress are the last leader heard of. It may be gone.
	leaderID, leaderAddress string
	known                   bool
	// tenure is set while this node leads.
	tenure *tenure
	// replaced ends when another node is known to lead, and not before: until
	// then a call has no better place to wait.
	replaced context.Context
	replace  context.CancelFunc
	changed  chan struct{}
}

// New starts a broker on a node.
func New(config Config) *Broker {
	b := &Broker{cluster: config.Cluster, fsm: config.Cluster.FSM(), forwarder: config.Forwarder, logger: config.Logger, memory: config.Memory}
	b.selfID = b.cluster.Identity().Member.Id
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.polling, b.endPolls = context.WithCancel(b.ctx)
	b.route.Store(&route{replace: func() {}, changed: make(chan struct{})})
	b.fsm.Watch(func(changes []fsm.Change) {
		if t := b.route.Load().tenure; t != nil {
			t.lines.wake(changes)
		}
	})
	b.running.Go(b.followLeadership)
	return b
}

// Close ends the leader's work, and fails the calls that are waiting.
func (b *Broker) Close() {
	b.stop()
	b.running.Wait()
}

func (b *Broker) followLeadership() {
	for {
		leadership, old := b.cluster.Leadership(), b.route.Load()
		next := *old
		next.changed, next.known = make(chan struct{}), leadership.LeaderID != ""
		moved := next.known && (leadership.LeaderID != old.leaderID || leadership.LeaderAddress != old.leaderAddress)
		if moved {
			next.leaderID, next.leaderAddress = leadership.LeaderID, leadership.LeaderAddress
			next.replaced, next.replace = context.WithCancel(b.ctx)
		}
		if old.tenure != nil && (!leadership.Local || leadership.Term != old.tenure.term) {
			old.tenure.end()
			next.tenure = nil
		}
		if leadership.Local && next.tenure == nil {
			next.tenure = b.beginTenure(leadership.Term)
		}
		b.route.Store(&next)
		close(old.changed)
		if moved {
			old.replace()
		}

		select {
		case <-leadership.Changed:
		case <-b.ctx.Done():
			return
		}
	}
}
