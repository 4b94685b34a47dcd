// Package clientport makes the gRPC server that clients connect to. It takes TLS
// and plaintext on one port, because RocketMQ's clients differ in which they use
// by default. A slow, silent or malformed connection, or a handler that panics,
// costs only that connection or call.
//
// The package has no state of its own; the server is safe for concurrent use.
package clientport

import (
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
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

// Config is what NewServer needs. Its zero value is usable.
type Config struct {
	// CertFile and KeyFile name a PEM certificate chain and its key. Without them
	// the server makes a self-signed certificate, which suits only clients that do
	// not verify it.
	CertFile, KeyFile string
	// Shares, if set, picks the requests whose texts and bytes may all share one
	// piece of memory, since their handlers keep none of them.
	Shares func(request any) bool
	// Logger may be nil.
	Logger hclog.Logger
}

// NewServer returns a server with no services. Its Stop, like its GracefulStop,
// returns only when every handler has.
func NewServer(config Config) (*grpc.Server, error) {
	certificate, err := loadCertificate(config.CertFile, config.KeyFile)
	if err != nil {
		return nil, err
	}
	guard := panicGuard{logger: config.Logger}
	if guard.logger == nil {
		guard.logger = hclog.NewNullLogger()
	}
	return grpc.NewServer(
		grpc.Creds(newEitherCredentials(certificate)),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.ForceServerCodecV2(grpcx.Sharing(config.Shares)),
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
	), nil
}
