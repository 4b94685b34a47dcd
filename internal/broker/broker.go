// Package broker serves every call on any node. It checks the input, asks the router for
// the call's shard, and runs the call on that shard's leader: in this process, or forwarded to
// another node. A call waits through an election until just before its deadline.
//
// proto/ferry/forward/v1/forward.proto lists the calls that a leader serves, and package
// leader implements them. A Broker is safe for concurrent use.
package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Replica is this node's part in one Raft group. See cluster.Node.
type Replica interface {
	leader.Shard
	leader.Host
	Leadership() cluster.Leadership
	Init(context.Context) error
	Ready() error
	Failed() bool
	Room() uint64
	Report(sizes bool) *forwardpb.ReplicaReport
	Status(context.Context) *apipb.ClusterStatusResponse
	ShortestUptime(context.Context) (shortest time.Duration, allUp bool)
	Backup(ctx context.Context, timeout time.Duration, readIndex func(context.Context) (uint64, error)) (*archive.Stream, error)
}

// Forwarder carries a call to another node, whose Broker.Serve answers it. With no node id, that
// is whichever node of the cluster has the address.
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
	// Root is the replica of the group that has the members. See SetRoot.
	Root      Replica
	Forwarder Forwarder
	Archives  Archives
	Streams   Streams
	Producers ClassicProducers
	Consumers ClassicConsumers
	Clients   ClassicClients
	// Seen has the clients of every protocol that call this node. It may be nil.
	Seen *clienttable.Table
	// Metrics may be nil.
	Metrics *metrics.Set
	// LockClock is as in leader.Config.
	LockClock func() time.Time
	Logger    hclog.Logger
	Memory    *memory.Budget
}

// Broker implements the admin API, and the calls behind RocketMQ's protocol.
type Broker struct {
	leaseCalls
	presenceCalls
	timerCalls
	transactionCalls
	liteCalls
	clusterAdmin
	shardCalls
	userAdmin
	rosterCalls
	lockCalls
	queueCalls
	clientCalls
	clientLister
	overviewCalls
	backups

	router    *router
	node      *nodeService
	arrivals  *arrivals
	strays    strayKeys
	directory *directory
	retries   *retryWarner

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// polling ends before ctx, as the node begins to stop.
	polling  context.Context
	endPolls context.CancelFunc
}

var _ apipb.AdminServer = (*Broker)(nil)

// New starts a broker on a node. Attach the root before the first call.
func New(config Config) *Broker {
	b := &Broker{arrivals: &arrivals{}}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.polling, b.endPolls = context.WithCancel(b.ctx)
	b.node = &nodeService{streams: config.Streams, producers: config.Producers, consumers: config.Consumers, clients: config.Clients, seen: config.Seen, arrivals: b.arrivals}
	shared := &link{ctx: b.ctx, forwarder: config.Forwarder, memory: config.Memory}
	shared.current.Store(&config.Root)
	shared.nodes = &nodeClient{selfID: func() string { return shared.root().Identity().Member.Id }, local: b.node, forwarder: config.Forwarder}
	r := newRouter(shared, leader.Config{
		Catalog: shared.catalog, Nodes: shared.nodes, LockClock: config.LockClock, Memory: config.Memory, Logger: config.Logger,
	})
	r.leaders.Keeper = &catalogKeeper{router: r}
	r.metrics = config.Metrics
	b.router, b.node.leaderHints, b.node.nodeHistory = r, leaderHints{r}, nodeHistory{r}
	b.clusterAdmin, b.userAdmin, b.clientCalls, b.clientLister, b.overviewCalls = clusterAdmin{r}, userAdmin{r}, clientCalls{r}, clientLister{r}, overviewCalls{r}
	b.leaseCalls, b.presenceCalls = leaseCalls{r}, presenceCalls{r}
	b.timerCalls, b.transactionCalls, b.liteCalls = timerCalls{r}, transactionCalls{r}, liteCalls{r}
	b.shardCalls, b.node.replicaReports = shardCalls{r}, replicaReports{r}
	b.queueCalls = queueCalls{router: r, stopping: b.polling}
	b.rosterCalls, b.lockCalls = rosterCalls{r, newRejoiner(r, config.Consumers)}, lockCalls{r, new([shardid.Limit]atomic.Uint64)}
	b.directory, b.backups = &directory{router: r}, backups{r, config.Archives}
	b.retries = &retryWarner{router: r}
	b.running.Go(b.rejoiner.run)
	return b
}

// Attach has the broker serve from a replica, and lead with it. Call detach before closing the
// replica, unless the broker is closed. A group has one replica attached at a time.
func (b *Broker) Attach(replica Replica) (detach func()) { return b.router.attach(replica) }

// SetRoot has the broker route by the catalog from now on. That replica must be attached, and stay so.
func (b *Broker) SetRoot(catalog Replica) { b.router.setRoot(catalog) }

// Directory is this node's copy of the users.
func (b *Broker) Directory() access.Directory { return b.directory }

// Serve answers another node's call, and never forwards it again.
func (b *Broker) Serve(ctx context.Context, name string, payload []byte) ([]byte, error) {
	if method := nodeMethods.byWireName[name]; method != nil {
		return method.serve(ctx, b.node, payload)
	}
	return b.router.serve(ctx, name, payload)
}

// Close ends the leader's work, and fails the calls that are waiting.
func (b *Broker) Close() {
	b.stop()
	b.running.Wait()
	b.router.wait()
}
