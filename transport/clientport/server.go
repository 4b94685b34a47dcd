// Package clientport makes the gRPC server that clients connect to. It takes TLS
// and plaintext on one port, because RocketMQ's clients differ in which they use
// by default, and hands the connections of classic clients on. A slow, silent or malformed connection, or a handler that panics,
// costs only that connection or call, and all of them share one memory budget.
//
// The package has no state of its own; the server is safe for concurrent use.
package clientport

import (
	"context"
	"crypto/tls"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/memory"
)

const (
	// streamWindow is gRPC's minimum, because a client may fill the window before memory
	// is reserved. The window grows to the whole request after the reservation.
	streamWindow     = 64 << 10
	connectionWindow = 16 << 20
	// connectionStreams is high since each long poll holds a stream, and all the
	// Node clients in a process share one connection.
	connectionStreams = 16384
	headerBytes       = 64 << 10
	// streamWorkers keep their grown stacks from call to call. Further calls get new goroutines.
	streamWorkers = 512
	// shortestPing is well under any official client's ping interval. gRPC's default would
	// disconnect the Java client, which pings while idle.
	shortestPing = 5 * time.Second
	// A dead client's connection is closed after idleBeforePing plus pingTimeout.
	idleBeforePing = time.Minute
	pingTimeout    = 30 * time.Second
)

// Config is what NewServer needs.
type Config struct {
	// TLS is required.
	TLS *tls.Config
	// Options come after the server's own, so their interceptors run inside its guard against panics.
	Options []grpc.ServerOption
	// Shares, if set, selects the requests to decode with one shared buffer for all
	// strings and bytes. Their handlers must retain none of those.
	Shares func(request any) bool
	// Refusal, if set, builds the reply to a call that is refused for lack of memory. If
	// it returns nil, a gRPC status is sent.
	Refusal func(method string, reason error) any
	// Remoting, if set, takes over each connection of a classic client. It must not wait.
	Remoting func(listener.Accepted)
	// Memory and Logger may be nil.
	Memory *memory.Budget
	Logger hclog.Logger
}

// Server is a gRPC server whose services all keep within a memory budget.
type Server struct {
	*grpc.Server
	gate *grpcx.Gate

	stopping  context.Context
	beginStop context.CancelFunc
}

// RegisterService implements grpc.ServiceRegistrar.
func (s *Server) RegisterService(service *grpc.ServiceDesc, handler any) {
	s.Server.RegisterService(s.gate.Unary(service), handler)
}

// NewServer returns a server with no services. Stop and GracefulStop both wait for all
// handlers to return.
func NewServer(config Config) *Server {
	guard := panicGuard{logger: config.Logger}
	if guard.logger == nil {
		guard.logger = hclog.NewNullLogger()
	}
	if config.Memory == nil {
		config.Memory = memory.New(memory.Config{})
	}
	gate := &grpcx.Gate{Budget: config.Memory, Codec: grpcx.Bounded(config.Shares), Window: streamWindow, FrameBytes: limits.FrameBytes, Refusal: config.Refusal}
	stopping, beginStop := context.WithCancel(context.Background())
	return &Server{gate: gate, stopping: stopping, beginStop: beginStop, Server: grpc.NewServer(slices.Concat([]grpc.ServerOption{
		grpc.Creds(gate.Credentials(eitherCredentials{credentials.NewTLS(config.TLS), config.TLS, config.Remoting})),
		grpc.ForceServerCodecV2(gate.Codec),
		grpc.ConnectionTimeout(handshakeTimeout),
		experimental.BufferPool(grpcx.Buffers),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxHeaderListSize(headerBytes),
		grpc.MaxConcurrentStreams(connectionStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: shortestPing, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: idleBeforePing, Timeout: pingTimeout}),
		grpc.ChainUnaryInterceptor(guard.unary),
		grpc.ChainStreamInterceptor(gate.Stream, guard.stream),
		grpc.WaitForHandlers(true),
	}, config.Options)...)}
}
