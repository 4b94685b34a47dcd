package server

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/broker/reconcile"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/replicas"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/admin"
	"github.com/ferrymq/ferry/transport/clientport"
	"github.com/ferrymq/ferry/transport/peer"
	"github.com/ferrymq/ferry/transport/remoting"
	"github.com/ferrymq/ferry/transport/remoting/members"
	"github.com/ferrymq/ferry/transport/remoting/mqadmin"
	"github.com/ferrymq/ferry/transport/remoting/produce"
	"github.com/ferrymq/ferry/transport/remoting/serve"
	"github.com/ferrymq/ferry/transport/rocketmq"
)

const (
	// drainTime is how long calls in flight may take to finish at a stop. It exceeds the
	// official clients' default deadline of 3 s.
	drainTime = 5 * time.Second
	// refusalTime is how long the remaining calls then get to write their errors.
	refusalTime = time.Second
)

// instance is the layers that serve clients from the node's replicas. A repair of the root
// stops it, and starts another. It implements replicas.Service.
type instance struct {
	node     *Node
	root     *root
	listener net.Listener
	broker   *broker.Broker
	guard    *access.Guard
	seen     *clienttable.Table
	server   *clientport.Server
	protocol *rocketmq.Service
	classic  *remoting.Service
	// running ends for the health service and the reconciler when the instance begins to stop.
	running     context.Context
	cancel      context.CancelFunc
	reconciling sync.WaitGroup
	// drain is beginDrain, done once.
	drain func() <-chan struct{}
}

// newInstance takes the client port. The set of replicas makes one call at a time.
func (n *Node) newInstance(replica *cluster.Node) (_ replicas.Service, err error) {
	listener := n.firstListener
	if n.firstListener = nil; listener == nil {
		if listener, err = listen("--listen", n.Address()); err != nil {
			return nil, err
		}
	}
	root := newRoot(replica)
	streams, conns := rocketmq.NewStreams(), &serve.Registry{}
	presence, seen := members.NewPresence(time.Now), clienttable.New(time.Now)
	calls := broker.New(broker.Config{
		Root: replica, Forwarder: n.peers, Archives: n.peers, Streams: cmp.Or[broker.Streams](n.config.Streams, streams),
		Producers: produce.Producers{Conns: conns}, Memory: n.memory, Logger: n.logger.Named("broker"), Consumers: presence, Metrics: n.metrics,
		Clients: mqadmin.Clients{Conns: conns}, Seen: seen, LockClock: n.config.LockClock,
	})
	guard := n.newGuard(root, calls.Directory())
	classic := remoting.New(remoting.Config{Presence: presence, Address: n.config.ClassicAddress, Env: serve.Env{
		Broker: calls, Host: root, HostChanged: root.changed, Level: root.level, Guard: guard, Conns: conns, Clients: seen,
		Memory: n.memory, Metrics: n.metrics, Logger: n.logger.Named("remoting"),
	}})
	server := clientport.NewServer(clientport.Config{
		TLS: n.keyring.ForClients(), Logger: n.logger, Memory: n.memory, Refusal: rocketmq.RefuseUnread,
		Options: append(n.metrics.MeterCalls(rocketmq.Refusal), guardOtherServices(guard)...), Remoting: classic.Serve,
		Shares: func(request any) bool { return rocketmq.KeepsNothingOf(request) || admin.KeepsNothingOf(request) },
	})
	admin.Register(server, admin.Config{Backend: calls, Guard: guard, Clients: seen})
	protocol := rocketmq.Register(server, rocketmq.Config{
		Broker: calls, Streams: streams, Clients: seen, Guard: guard, Logger: n.logger.Named("rocketmq"), Problems: n.metrics.ClientProblems,
	})
	admin.RegisterBackups(server, admin.BackupConfig{Open: calls.Backup})
	running, cancel := context.WithCancel(context.Background())
	n.serving.Go(registerHealth(running, server, func() error { return n.replicas.Ready(root.get()) }).follow)

	made := &instance{node: n, root: root, listener: listener, broker: calls, guard: guard, seen: seen, server: server, protocol: protocol, classic: classic, running: running, cancel: cancel}
	made.drain = sync.OnceValue(made.beginDrain)
	return made, nil
}

func (i *instance) Attach(replica *cluster.Node) (detach func()) { return i.broker.Attach(replica) }

func (i *instance) Start() {
	n := i.node
	n.latest.Store(i)
	n.serve("client", func() error { return i.server.Serve(n.clients.Apply(i.listener)) })
	n.current.Store(i)
	i.reconciling.Go(func() {
		reconcile.Run(i.running, reconcile.Config{Cluster: i.broker.Placement(), Replicas: n.Replicas(), Logger: n.logger.Named("placement")})
	})
}

func (i *instance) SetRoot(catalog *cluster.Node) {
	i.broker.SetRoot(catalog)
	i.root.set(catalog)
}

// serveForwarded answers a call from another node's broker.
func (n *Node) serveForwarded(ctx context.Context, method string, request []byte) ([]byte, error) {
	latest := n.latest.Load()
	if latest == nil {
		return nil, peer.ErrStarting
	}
	return latest.broker.Serve(ctx, method, request)
}

// serveArchive gives another node a backup of one of this node's replicas.
func (n *Node) serveArchive(ctx context.Context, shard uint32, patience time.Duration) (io.ReadCloser, int64, error) {
	current := n.current.Load()
	if current == nil {
		return nil, 0, peer.ErrStarting
	}
	return current.broker.ArchiveShard(ctx, shard, patience)
}

// beginDrain ends the polls of every protocol and sends clients away. The channel is closed once the
// client port has no call left.
func (i *instance) beginDrain() <-chan struct{} {
	i.cancel()
	i.protocol.Close()
	i.broker.EndPolls()
	drained := make(chan struct{})
	go func() {
		var both sync.WaitGroup
		both.Go(i.server.GracefulStop)
		both.Go(i.classic.Drain)
		both.Wait()
		close(drained)
	}()
	return drained
}

// Stop drains calls in flight for a grace period while the broker still runs, and then
// fails the calls that are still waiting.
func (i *instance) Stop(cause error) {
	grace := drainTime
	if cause != nil {
		i.node.current.Store(nil)
		grace = 0 // The root has stopped already.
	}
	drained := i.drain()
	for _, abort := range []func(){i.broker.Close, i.server.Stop} {
		select {
		case <-drained:
		case <-time.After(grace):
		}
		abort()
		grace = refusalTime
	}
	i.classic.Close()
	<-drained
	i.reconciling.Wait()
}
