// Package peer carries calls between a cluster's nodes over gRPC: Raft's, the files
// of a snapshot, and clients' calls on their way to the leader. Every call names
// its cluster, epoch, shard and target, and any other node refuses it, except for the few
// calls by which a node finds its cluster or returns to it. A Transport is safe for concurrent use.
//
// A peer that can connect is fully trusted. So either both ends have TLS
// configs that demand the cluster's certificate, or the port is open to its nodes only.
package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// payloadBytes is the largest forwarded request or response.
	payloadBytes = 20 << 20
	// frameBytes is the largest message of any kind. A manifest can be that long.
	frameBytes = 64 << 20
	// Fixed windows turn off gRPC's bandwidth-estimation pings.
	streamWindow     = 4 << 20
	connectionWindow = 16 << 20
	// socketBuffer lets a large message go in one system call, where gRPC's default would take several.
	socketBuffer = 256 << 10
	// streamWorkers keep their grown stacks from call to call. Further calls get new goroutines.
	streamWorkers = 8
	// A connection that is silent for pingAfter is tested, and gets pingTimeout to answer.
	pingAfter   = 10 * time.Second
	pingTimeout = 10 * time.Second
)

// Config is what New needs. All of it is optional.
type Config struct {
	Logger hclog.Logger
	// ServeTLS and DialTLS go together. Without them, peers talk in plaintext.
	ServeTLS, DialTLS *tls.Config
	// Dial replaces a plain TCP connection. Proxy settings are never used.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Memory is the budget that forwarded calls keep within.
	Memory *memory.Budget
	// Forwarded serves the calls that peers forward to this node. Its context has the
	// caller's deadline, and ends when the caller gives up.
	Forwarded ForwardHandler
	// Archives takes the backups that peers ask for.
	Archives ArchiveHandler
}

// ForwardHandler takes and returns the payloads of a forwarded call.
type ForwardHandler func(ctx context.Context, method string, request []byte) ([]byte, error)

// Transport is both ends of a node's peer traffic.
type Transport struct {
	server  *grpc.Server
	service *server
	pool    *pool
	gate    *grpcx.Gate
	beats   *heartbeats
	// stall is how long a file's transfer may make no progress.
	stall  time.Duration
	groups *groups
}

var _ rpc.Transport = (*Transport)(nil)

// New returns a Transport that refuses every call until a node is attached.
func New(config Config) *Transport {
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	if config.Dial == nil {
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	serving, dialling := insecure.NewCredentials(), insecure.NewCredentials()
	if config.ServeTLS != nil {
		serving, dialling = newLoggingCredentials(config.ServeTLS, config.Logger), newLoggingCredentials(config.DialTLS, config.Logger)
	}
	t := &Transport{pool: newPool(config.Dial, dialling), gate: newGate(config.Memory), beats: newHeartbeats(), stall: time.Minute, groups: &groups{}}
	t.SetRoot(0)
	t.service = &server{groups: t.groups, gate: t.gate, forwarded: config.Forwarded, archives: config.Archives, answerWithin: 50 * time.Millisecond, stall: t.stall, logger: config.Logger, refusalLog: rate.Sometimes{Interval: time.Minute}}
	t.server = grpc.NewServer(
		grpc.Creds(t.gate.Credentials(serving)),
		grpc.ForceServerCodecV2(grpcx.Sharing(carriesMessages)),
		experimental.BufferPool(grpcx.Buffers),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxRecvMsgSize(frameBytes),
		grpc.ReadBufferSize(socketBuffer),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ConnectionTimeout(connectTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)
	t.server.RegisterService(t.gate.Unary(&peerpb.Peer_ServiceDesc, "Forward"), t.service)
	return t
}

func carriesMessages(request any) bool {
	switch request.(type) {
	case *peerpb.AppendRequest, *peerpb.ForwardRequest:
		return true
	}
	return false
}

// Serve answers peers until Close, and then returns nil. It closes the listener.
func (t *Transport) Serve(listener net.Listener) error {
	if err := t.server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Close cancels all calls, in both directions, and waits for the handlers. Close
// the cluster's node first, so that it can hand over leadership.
func (t *Transport) Close() error {
	t.pool.close()
	t.server.Stop()
	return nil
}
