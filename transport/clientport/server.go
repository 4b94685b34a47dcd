// Package clientport makes the gRPC server that clients connect to. It takes TLS
// and plaintext on one port, because RocketMQ's clients differ in which they use
// by default. A slow, silent or malformed connection, or a handler that panics,
// costs only that connection or call.
//
// The package has no state of its own; the server is safe for concurrent use.
package clientport

import (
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
)

const (
	// handshakeTimeout covers the first byte, TLS and HTTP/2's preface. Stopping
	// the server waits for handshakes, so it is short.
	handshakeTimeout = 5 * time.Second
	// A stream's window lets a typical batch arrive in one round trip. gRPC widens
	// it for a larger message that a handler is reading.
	streamWindow     = 1 << 20
	connectionWindow = 16 << 20
	// connectionStreams is high since each long poll holds a stream, and all the
	// Node clients in a process share one connection.
	connectionStreams = 16384
	headerBytes       = 64 << 10
	// streamWorkers keep their grown stacks from call to call. Further calls get new goroutines.
	streamWorkers = 512
	// shortestPing is well under any official client's interval. gRPC's default
	// would hang up on the Java client, which pings while idle.
	shortestPing = 5 * time.Second
	// A client that vanished is dropped, with its streams, after these two.
	idleBeforePing = time.Minute
	pingTimeout    = 30 * time.Second
)

// Config is what NewServer needs.
type Config struct {
	// TLS is required.
	TLS *tls.Config
	// Options come after the server's own, so their interceptors run inside its guard against panics.
	Options []grpc.ServerOption
	// Shares, if set, picks the requests whose texts and bytes may all share one
	// piece of memory, since their handlers keep none of them.
	Shares func(request any) bool
	// Logger may be nil.
	Logger hclog.Logger
}

// NewServer returns a server with no services. Its Stop, like its GracefulStop,
// returns only when every handler has.
func NewServer(config Config) *grpc.Server {
	guard := panicGuard{logger: config.Logger}
	if guard.logger == nil {
		guard.logger = hclog.NewNullLogger()
	}
	return grpc.NewServer(slices.Concat(grpcx.Bounded(config.Shares), []grpc.ServerOption{
		grpc.Creds(eitherCredentials{credentials.NewTLS(config.TLS)}),
		grpc.ConnectionTimeout(handshakeTimeout),
		experimental.BufferPool(grpcx.Buffers),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxRecvMsgSize(limits.FrameBytes),
		grpc.MaxHeaderListSize(headerBytes),
		grpc.MaxConcurrentStreams(connectionStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: shortestPing, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: idleBeforePing, Timeout: pingTimeout}),
		grpc.ChainUnaryInterceptor(guard.unary),
		grpc.ChainStreamInterceptor(guard.stream),
		grpc.WaitForHandlers(true),
	}, config.Options)...)
}
