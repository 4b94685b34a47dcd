// Package broker serves every call on any node. It checks the input, asks the router for
// the call's shard, and runs the call on that shard's leader: in this process, or forwarded to
// another node. A call waits through an election until just before its deadline.
//
// proto/ferry/forward/v1/forward.proto lists the calls that a leader serves, and package
// leader implements them. A Broker is safe for concurrent use.
package broker

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Router says which shard holds a topic. The empty topic stands for what belongs to the
// whole cluster: the catalog, the settings, the users and the members.
type Router interface {
	Shard(topic string) Shard
	// Shards lists every shard that Shard can return.
	Shards() []Shard
}

// Shard is this node's replica of one Raft group. It must be comparable.
type Shard interface {
	leader.Shard
	Leadership() cluster.Leadership
}

// SingleShard is the Router of a cluster that has only shard 0.
type SingleShard struct{ Only Shard }

// Shard implements Router.
func (s SingleShard) Shard(string) Shard { return s.Only }

// Shards implements Router.
func (s SingleShard) Shards() []Shard { return []Shard{s.Only} }

// Host is this node as a member of its cluster. See cluster.Node.
type Host interface {
	leader.Host
	Init(context.Context) error
	Ready() error
	Status(context.Context) *apipb.ClusterStatusResponse
	ShortestUptime(context.Context) (shortest time.Duration, allUp bool)
	Backup(ctx context.Context, timeout time.Duration, readIndex func(context.Context) (uint64, error)) (io.ReadCloser, error)
}

// Forwarder carries a call to another node, whose Broker.Serve answers it.
type Forwarder interface {
	Forward(ctx context.Context, nodeID, address, method string, request []byte) ([]byte, error)
}

// Streams reaches the clients that keep a stream open to this node.
type Streams interface {
	// Notify says whether the notice was written to its client.
	Notify(context.Context, *apipb.Notice) *apipb.NoticeOutcome
	Producers(*apipb.ProducerQuery) *apipb.ProducerList
}

// Config is what New needs.
type Config struct {
	Host      Host
	Router    Router
	Forwarder Forwarder
	Streams   Streams
	Producers ClassicProducers
	Consumers ClassicConsumers
	Clients   ClassicClients
	// Seen has the clients of every protocol that call this node. It may be nil.
	Seen *clienttable.Table
	// Conflicts and LockClock are as in leader.Config.
	Conflicts *prometheus.GaugeVec
	LockClock func() time.Time
	Logger    hclog.Logger
	Memory    *memory.Budget
}

// Broker implements the admin API, and the calls behind RocketMQ's protocol.
type Broker struct {
	clusterAdmin
	userAdmin
	rosterCalls
	queueCalls
	clientCalls
	clientLister
	overviewCalls

	router      Router
	dispatchers map[Shard]*dispatcher
	// meta is the dispatcher of the shard that holds what belongs to the whole cluster.
	meta       *dispatcher
	node       *nodeService
	arrivals   *arrivals
	directory  *directory
	unanswered *unansweredReporter

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// polling ends before ctx, as the node begins to stop.
	polling  context.Context
	endPolls context.CancelFunc
}

var _ apipb.AdminServer = (*Broker)(nil)

// New starts a broker on a node.
func New(config Config) *Broker {
	b := &Broker{router: config.Router, dispatchers: make(map[Shard]*dispatcher), arrivals: &arrivals{}}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.polling, b.endPolls = context.WithCancel(b.ctx)
	b.node = &nodeService{streams: config.Streams, producers: config.Producers, consumers: config.Consumers, clients: config.Clients, seen: config.Seen, arrivals: b.arrivals}
	nodes := &nodeClient{selfID: config.Host.Identity().Member.Id, local: b.node, forwarder: config.Forwarder}
	for _, shard := range config.Router.Shards() {
		d := newDispatcher(b.ctx, shard, config)
		b.dispatchers[shard] = d
		b.running.Go(func() { d.board.Run(b.ctx) })
		b.running.Go(func() {
			d.followLeadership(leader.Config{
				Host: config.Host, Shard: shard, Nodes: nodes, Conflicts: config.Conflicts, LockClock: config.LockClock, Memory: config.Memory, Logger: config.Logger,
			})
		})
	}
	b.meta = b.shardOf("")
	b.clusterAdmin = clusterAdmin{host: config.Host, meta: b.meta}
	b.userAdmin = userAdmin{meta: b.meta}
	b.queueCalls = queueCalls{shards: b.shardOf, stopping: b.polling}
	b.rosterCalls = rosterCalls{meta: b.meta, granted: new(atomic.Uint64)}
	b.clientCalls = clientCalls{nodes: nodes, meta: b.meta}
	b.clientLister = clientLister{nodes: nodes, shards: b.shardOf}
	b.overviewCalls, b.node.board = overviewCalls{meta: b.meta, nodes: nodes}, b.meta.board
	b.directory = &directory{meta: b.meta}
	b.unanswered = newUnansweredReporter(b.meta)
	b.running.Go(b.unanswered.run)
	return b
}

func (b *Broker) shardOf(topic string) *dispatcher { return b.dispatchers[b.router.Shard(topic)] }

// Directory is this node's copy of the users.
func (b *Broker) Directory() access.Directory { return b.directory }

// Serve answers another node's call, and never forwards it again.
func (b *Broker) Serve(ctx context.Context, name string, payload []byte) ([]byte, error) {
	if method := nodeMethods.byWireName[name]; method != nil {
		return method.serve(ctx, b.node, payload)
	}
	return b.meta.serve(ctx, name, payload)
}

// Close ends the leader's work, and fails the calls that are waiting.
func (b *Broker) Close() {
	b.stop()
	b.running.Wait()
}
