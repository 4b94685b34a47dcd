package peer

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	connectTimeout = 3 * time.Second
	// redialAfter caps the pause between attempts, which gRPC lets grow to minutes.
	redialAfter = 200 * time.Millisecond
	// idleAfter is when an unused connection is closed, which also stops redialling a node
	// that has left.
	idleAfter = 5 * time.Minute
)

// lane is one of the TCP connections to a peer. Separate connections avoid head-of-line
// blocking of small, urgent calls.
type lane int

const (
	controlLane lane = iota
	appendLane
	bulkLane
	forwardLane
)

type pool struct {
	dial        func(ctx context.Context, address string) (net.Conn, error)
	credentials credentials.TransportCredentials

	mu sync.Mutex
	// connections is nil once the pool is closed.
	connections map[connectionKey]*connection
}

type connectionKey struct {
	address string
	lane    lane
}

type connection struct {
	*grpc.ClientConn
	appends  appenders
	batches  atomic.Pointer[batchStream]
	attempts atomic.Int64
	users    int
	lastUsed time.Time
}

// awaitRedial waits until a failed connection is ready, or a new dial has failed too. gRPC
// does not signal a repeated failure, so the start of the following dial is taken as the
// signal.
func (c *connection) awaitRedial(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for next := c.attempts.Load() + 1; c.attempts.Load() <= next && ctx.Err() == nil; {
		brief, cancel := context.WithTimeout(ctx, redialAfter/10)
		changed := c.WaitForStateChange(brief, connectivity.TransientFailure)
		cancel()
		if changed {
			return
		}
	}
}

func newPool(dial func(context.Context, string) (net.Conn, error), creds credentials.TransportCredentials) *pool {
	return &pool{dial: dial, credentials: creds, connections: map[connectionKey]*connection{}}
}

// acquire must be followed by release, unless it fails.
func (p *pool) acquire(address string, lane lane) (*connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connections == nil {
		return nil, fault.New(apipb.Code_UNAVAILABLE, "this node is shutting down")
	}
	key := connectionKey{address, lane}
	if p.connections[key] == nil {
		p.dropIdle()
		opened, err := p.open(address, lane)
		if err != nil {
			return nil, fault.New(apipb.Code_UNAVAILABLE, "cannot reach the peer at %s: %v", address, err)
		}
		p.connections[key] = opened
	}
	p.connections[key].users++
	return p.connections[key], nil
}

func (p *pool) release(conn *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn.users--
	conn.lastUsed = time.Now()
}

func (p *pool) open(address string, lane lane) (*connection, error) {
	counted := new(connection)
	var err error
	// The address goes to the dialer, never to gRPC, which would read it as a URL.
	// So a host name is resolved again on each attempt.
	counted.ClientConn, err = grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			counted.attempts.Add(1)
			return p.dial(ctx, address)
		}),
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(p.credentials),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(grpcx.Codec), grpc.MaxCallRecvMsgSize(frameBytes)),
		grpc.WithStaticStreamWindowSize(lane.window()),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithIdleTimeout(idleAfter),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout, PermitWithoutStream: true}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redialAfter / 10, Multiplier: 1.6, Jitter: 0.2, MaxDelay: redialAfter},
			MinConnectTimeout: connectTimeout,
		}),
	)
	return counted, err
}

func (p *pool) dropIdle() {
	for key, held := range p.connections {
		if held.users == 0 && time.Since(held.lastUsed) > idleAfter {
			_ = held.Close() // It fails only when repeated.
			delete(p.connections, key)
		}
	}
}

func (p *pool) close() {
	p.mu.Lock()
	connections := p.connections
	p.connections = nil
	p.mu.Unlock()
	for _, held := range connections {
		_ = held.Close()
	}
}
