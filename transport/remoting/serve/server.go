package serve

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/broker"
	brokerdeadline "github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	// featureLevel brought classic clients.
	featureLevel = 3
	// idleTimeout closes a connection that brings no frame. Clients call every 30 s, and RocketMQ waits 2 minutes.
	idleTimeout = 3 * time.Minute
	// writeTimeout closes a connection whose client takes none of what it is sent.
	writeTimeout = time.Minute
	sweepEvery   = 10 * time.Second
	// flushTime lets the last replies leave before the reset that closes a connection.
	flushTime = 20 * time.Millisecond
)

var (
	errStopping = fault.New(apipb.Code_UNAVAILABLE, "this node is stopping; try another")
	errOldLevel = fault.New(apipb.Code_UNAVAILABLE,
		"classic clients need every node to run this release of Ferry; finish the upgrade, and see `ferry cluster status`")
	errNoCluster = fault.New(apipb.Code_UNAVAILABLE,
		"this node is in no cluster yet; unless it has --join, run `ferry cluster init` on it, or `ferry cluster join` on a member")
)

// Host is this node as a member of its cluster. See cluster.Node.
type Host interface {
	Identity() *apipb.Identity
	Leadership() cluster.Leadership
	Presences(context.Context) []cluster.Presence
}

// Env is what handlers are built from.
type Env struct {
	// Clients may be nil.
	Clients *clienttable.Table
	// Context ends once the node has closed every connection.
	Context context.Context
	Broker  *broker.Broker
	Host    Host
	// HostChanged, if set, gets a value when Host begins to speak for another Raft group.
	HostChanged <-chan struct{}
	// Level is the cluster's feature level.
	Level func() uint32
	// Guard is nil unless the node is secured.
	Guard   *access.Guard
	Conns   *Registry
	Memory  *memory.Budget
	Metrics *metrics.Set
	Logger  hclog.Logger
}

type config struct {
	Env
	Handlers Table
}

// Server serves the connections that it is given.
type Server struct {
	config   config
	observer observer
	started  time.Time
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	// lostLeader is when this node last knew a leader, or nil while it knows one.
	lostLeader atomic.Pointer[time.Time]
	// leaderless is made once, to save each call an allocation.
	leaderless func() time.Duration
	// mu orders Serve and Close.
	mu       sync.Mutex
	stopping atomic.Bool
	conns    sync.WaitGroup
}

// New starts a server. It sets env.Context, and has handlers fill in the table.
func New(env Env, handlers func(Env, Table)) *Server {
	s := &Server{started: time.Now(), observer: observer{env.Metrics, env.Logger, clients.NewProblems(env.Logger, env.Metrics.ClientProblems)}}
	s.ctx, s.cancel = context.WithCancel(brokerdeadline.Impatient(context.Background()))
	env.Context = s.ctx
	s.config = config{env, Table{}}
	s.leaderless = func() time.Duration {
		if lost := s.lostLeader.Load(); lost != nil && !s.split() { // Otherwise the broker watches each call's shard.
			return time.Since(*lost)
		}
		return 0
	}
	handlers(env, s.config.Handlers)
	s.running.Go(s.watch)
	return s
}

func (s *Server) split() bool { return s.config.Broker != nil && s.config.Broker.Split() }

// Serve takes over a connection, and returns at once.
func (s *Server) Serve(socket listener.Accepted) {
	// Java 4.9 retries its calls at once after a reset. After an orderly close it waits until they time out.
	listener.ResetOnClose(socket.Memory.Conn)
	conn := &Conn{
		ID: lastID.Add(1), server: s, socket: socket, host: s.hostOf(socket),
		idle: make(chan struct{}, 1), queued: make(chan struct{}, mostQueued),
		out: writer{wake: make(chan struct{}, 1), room: make(chan struct{}, 1)},
	}
	conn.ctx, conn.cancel = context.WithCancel(s.ctx)
	conn.lastRead.Store(int64(time.Since(s.started)))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Load() {
		conn.Close()
		return
	}
	s.config.Conns.add(conn)
	s.conns.Go(func() {
		conn.serve()
		s.config.Conns.remove(conn)
		conn.runCloseHooks()
	})
}

// hostOf prefers the advertised address, which also works behind a port mapping. A record has no room for a name.
func (s *Server) hostOf(socket listener.Accepted) netip.AddrPort {
	host, err := netip.ParseAddrPort(s.config.Host.Identity().GetMember().GetAddress())
	if err != nil || host.Addr().IsUnspecified() {
		host, _ = netip.ParseAddrPort(socket.LocalAddr().String())
	}
	return netip.AddrPortFrom(host.Addr().Unmap().WithZone(""), host.Port())
}

// Drain refuses new calls, closes each connection once its calls have been answered, and returns
// when all are closed. Close cuts it short.
func (s *Server) Drain() {
	s.refuseNew()
	for conns := s.config.Conns.All(); len(conns) > 0; conns = s.config.Conns.All() {
		idle := slices.DeleteFunc(conns, func(conn *Conn) bool { return !conn.isIdle() })
		time.Sleep(flushTime)
		for _, conn := range idle {
			conn.Close()
		}
	}
	s.conns.Wait()
}

// Close closes every connection, and waits for their calls.
func (s *Server) Close() {
	s.refuseNew()
	s.cancel()
	for _, conn := range s.config.Conns.All() {
		conn.Close()
	}
	s.conns.Wait()
	s.running.Wait()
}

func (s *Server) refuseNew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopping.Store(true)
}

// watch follows the leadership, and closes the connections that have gone quiet.
func (s *Server) watch() {
	sweeps := time.NewTicker(sweepEvery)
	defer sweeps.Stop()
	for {
		leadership := s.config.Host.Leadership()
		if leadership.LeaderID != "" {
			s.lostLeader.Store(nil)
		} else {
			s.lostLeader.CompareAndSwap(nil, new(time.Now()))
		}
		select {
		case <-leadership.Changed:
		case <-s.config.HostChanged:
		case <-sweeps.C:
			s.sweep(time.Now())
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Server) sweep(now time.Time) {
	for _, conn := range s.config.Conns.All() {
		writing := conn.out.writingSince.Load()
		if now.Sub(s.started)-time.Duration(conn.lastRead.Load()) > idleTimeout || writing != nil && now.Sub(*writing) > writeTimeout {
			conn.Close()
		}
	}
}

// awaitLevel waits briefly, since a node that has just started may have yet to replay the level.
func (s *Server) awaitLevel(call *Call) error {
	for s.config.Level() < featureLevel {
		if time.Since(call.Arrived()) > shortestWait {
			if s.config.Host.Identity().ClusterId == "" {
				return errNoCluster
			}
			return errOldLevel
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}
