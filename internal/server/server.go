// Package server assembles one running Ferry node from its layers, and stops it
// in the right order. A Node is safe for concurrent use.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/logs"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/replicas"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/transport/peer"
)

// Config says where a node keeps its data and how it is reached.
type Config struct {
	Dir, Name, RaftLog string
	// Port 0 picks a free one. An empty HTTPListen serves no HTTP.
	Listen, PeerListen, HTTPListen string
	// These default to the addresses listened on.
	Advertise, PeerAdvertise, HTTPAdvertise string
	// Join and AdminSecret are as in cluster.Forming.
	Join        []string
	AdminSecret string
	// ClassicAddress, if set, is the only address that routes give classic clients.
	ClassicAddress string
	// ClassicLinger bounds LeaveRoutes. Zero turns that off.
	ClassicLinger time.Duration
	// TLSCert and TLSKey replace the client port's self-signed certificate. PeerCA
	// secures the node: peers need a certificate that it signed, and callers a credential.
	TLSCert, TLSKey, PeerCA string
	// PublicMetrics serves /metrics to anyone, although the node is secured.
	PublicMetrics bool
	// MaxConnections bounds the client port's connections. Zero means
	// DefaultMaxConnections, or fewer if Tuning.MemoryBytes is too small for that many.
	MaxConnections int
	// ConsoleHosts is a comma-separated list of extra host names for an unsecured node's console.
	ConsoleHosts string
	// Profiles serves Go's profiles under /debug/pprof/ on the HTTP port.
	Profiles bool
	Version  string
	Logger   hclog.Logger
	Tuning   cluster.Tuning

	// Tests replace these: see cluster.Config, peer.Config and broker.Config.
	Fatal     func(error)
	DialPeer  func(ctx context.Context, address string) (net.Conn, error)
	Streams   broker.Streams
	LockClock func() time.Time
}

// Node is a running node.
type Node struct {
	config  Config
	logger  hclog.Logger
	ports   ports
	metrics *metrics.Set
	peers   *peer.Transport
	keyring *certs.Keyring
	clients *listener.Limit
	memory  *memory.Budget
	// refusals counts the calls that a guard refused.
	refusals *prometheus.CounterVec
	replicas *replicas.Set

	// current is nil during a repair of the root. latest keeps the stopped instance meanwhile, so
	// that its guard can still authorize /metrics.
	current, latest atomic.Pointer[instance]
	// firstListener is the client port as it was opened at the start, until an instance takes it.
	firstListener net.Listener

	// stops are run in reverse order.
	stops   []func() error
	serving sync.WaitGroup
	close   func() error
}

// Start opens a node's folder and ports. The node then forms or joins a cluster by Config.Join,
// waits to be initialised or joined, or rejoins the cluster that it has. If its files are damaged it is
// first repaired from its peers, which may go on after Start has returned.
func Start(config Config) (*Node, error) {
	n := &Node{config: config, logger: config.Logger, metrics: metrics.New()}
	if n.logger == nil {
		n.logger = hclog.NewNullLogger()
	}
	n.logger = logs.Bounded(n.logger)
	n.close = sync.OnceValue(n.stop)
	if err := n.start(config); err != nil {
		_ = n.Close() // The first error says what to fix.
		return nil, err
	}
	return n, nil
}

func (n *Node) start(config Config) (err error) {
	// Reject a bad certificate before creating any files.
	if n.keyring, err = certs.Open(certs.Files{Cert: config.TLSCert, Key: config.TLSKey, CA: config.PeerCA}, n.logger); err != nil {
		return err
	}
	with := promauto.With(n.metrics.Registry)
	n.refusals = newSecurityMetrics(with, config, n.keyring)
	n.memory = newMemoryBudget(with, config.Tuning.MemoryBytes, n.logger)
	n.clients = newClientLimit(with, cmp.Or(config.MaxConnections, min(DefaultMaxConnections, n.memory.Connections())), n.logger)
	n.atStop(n.ports.close)
	portsErr := n.ports.open(config)
	// A second start on the same folder also finds its ports taken. The folder is the real
	// cause, so report that error, but do not create a folder for a node that cannot run.
	if portsErr != nil && !used(config.Dir) {
		return portsErr
	}
	dir, err := datadir.Open(config.Dir, datadir.Options{Name: config.Name, DefaultName: n.ports.defaultName(config), RaftLog: config.RaftLog})
	if err != nil {
		return err
	}
	n.atStop(dir.Close)
	if portsErr != nil {
		return portsErr
	}

	peers := peer.Config{Logger: n.logger.Named("peer"), Dial: config.DialPeer, Memory: n.memory, Forwarded: n.serveForwarded, Archives: n.serveArchive}
	if n.secured() {
		peers.ServeTLS, peers.DialTLS = n.keyring.ForPeers(), n.keyring.ToPeers()
	}
	n.peers = peer.New(peers)
	n.atStop(n.peers.Close)
	replica := cluster.Config{
		Dir: dir, Logger: n.logger, Metrics: n.metrics, Fatal: n.fatal, Tuning: config.Tuning,
		Budgets: cluster.NewBudgets(config.Tuning.MemoryBytes),
		Forming: cluster.Forming{Join: config.Join, AdminSecret: config.AdminSecret, Network: n.peers},
		Console: n.ports.consoleURL(config),
		Self: &apipb.Member{
			Address: cmp.Or(config.Advertise, n.Address()), PeerAddress: n.ports.peerAdvertised(config), Version: config.Version,
		},
	}
	if err := n.openReplicas(replica); err != nil {
		return fmt.Errorf("open %s: %w", dir.Path(), err)
	}

	n.serve("peer", func() error { return n.peers.Serve(n.ports.peer) })
	if n.ports.http != nil {
		n.serveHTTP()
	}
	return nil
}

// openReplicas starts the first instance, or the repair that must come before it.
func (n *Node) openReplicas(replica cluster.Config) (err error) {
	n.replicas, err = replicas.Open(replicas.Config{
		Replica: replica, Transport: func(shard uint32) replicas.Transport { return n.peers.Group(shard) }, SetRoot: n.peers.SetRoot, Serve: n.newInstance,
	})
	if err != nil {
		return err
	}
	state := stateCollector{n}
	n.metrics.Registry.MustRegister(state)
	n.metrics.ShowOnly(state.hosted)
	if n.replicas.Root() != nil {
		n.firstListener = n.ports.client
	} else {
		err = n.ports.client.Close() // So that clients fail over to another node at once.
	}
	n.atStop(n.replicas.Close)
	return errors.Join(err, n.replicas.Start())
}

func (n *Node) fatal(cause error) {
	if n.config.Fatal == nil {
		os.Exit(1)
	}
	n.config.Fatal(cause)
}

func (n *Node) atStop(stop func() error) { n.stops = append(n.stops, stop) }

func (n *Node) serve(port string, run func() error) {
	n.serving.Go(func() {
		if err := run(); err != nil && !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, grpc.ErrServerStopped) {
			n.logger.Error("stopped serving a port", "port", port, "error", err)
		}
	})
}

// Close stops the node cleanly. It may be called more than once.
func (n *Node) Close() error { return n.close() }

func (n *Node) stop() (err error) {
	for i := len(n.stops) - 1; i >= 0; i-- {
		err = errors.Join(err, n.stops[i]())
	}
	n.serving.Wait()
	return err
}

// Address is where the node listens for clients.
func (n *Node) Address() string { return n.ports.client.Addr().String() }

// PeerAddress is where the node listens for other nodes.
func (n *Node) PeerAddress() string { return n.ports.peer.Addr().String() }

// HTTPAddress is where the node serves HTTP, or empty.
func (n *Node) HTTPAddress() string {
	if n.ports.http == nil {
		return ""
	}
	return n.ports.http.Addr().String()
}

// Admin returns the in-process admin API. It is nil during a repair, and a new value afterwards.
func (n *Node) Admin() apipb.AdminServer {
	if current := n.current.Load(); current != nil {
		return current.broker
	}
	return nil
}

// AwaitAdmin is Admin, once the node is not being repaired. If ctx ends first, it says why.
func (n *Node) AwaitAdmin(ctx context.Context) (apipb.AdminServer, error) {
	for {
		if admin := n.Admin(); admin != nil {
			return admin, nil
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), n.Ready())
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// Replicas has the node's replica of each Raft group.
func (n *Node) Replicas() *replicas.Set { return n.replicas }

// Cluster is the node's root replica. It is nil during a repair, and a new value after that or the split.
func (n *Node) Cluster() *cluster.Node {
	if current := n.current.Load(); current != nil {
		return current.root.get()
	}
	return nil
}

var errReopening = errors.New("it is about to serve again")

// Ready returns nil, or why the node should not be sent clients.
func (n *Node) Ready() error {
	if replica := n.Cluster(); replica != nil {
		return n.replicas.Ready(replica)
	}
	return fmt.Errorf("the node is being repaired from its peers: %w", cmp.Or(n.replicas.RootErr(), errReopening))
}

// ClockStepped says that Tuning.Clock has jumped, so that what is now due need not wait for a sleep to end.
func (n *Node) ClockStepped() {
	if current := n.current.Load(); current != nil {
		current.broker.ClockStepped()
	}
}

// Metrics is what /metrics serves.
func (n *Node) Metrics() *metrics.Set { return n.metrics }

// redialTime is how long gRPC clients back off from an address after one refused connection.
const redialTime = 1500 * time.Millisecond

// Linger is called before a planned stop, and keeps serving until clients are willing to
// dial some other node. In a quick rolling restart they may still be backing off from all
// the others.
func (n *Node) Linger() {
	if replica := n.Cluster(); replica != nil {
		if uptime, answered := replica.LongestPeerUptime(context.Background()); answered {
			time.Sleep(redialTime - uptime)
		}
	}
}
