package adminclient

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// healthCheckInterval is how often the server of a slow call is checked.
	healthCheckInterval = time.Second
	probeTimeout        = 2 * time.Second
	// maxLeaderlessChecks consecutive checks take longer than an election.
	maxLeaderlessChecks = 3
)

// server is the connection to one node.
type server struct {
	address string
	conn    *grpc.ClientConn
	admin   apipb.AdminClient
	// unjoined is set if the node was in no cluster at its last probe.
	unjoined atomic.Bool
	// memberID is set for a server that was discovered. No other node may answer at its address.
	memberID string
}

func newServer(address string, config Config) (*server, error) {
	conn, err := grpc.NewClient("passthrough:///"+url.PathEscape(address), append(securityOptions(address, config),
		grpc.WithNoProxy(),
		grpc.WithUserAgent(config.UserAgent),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: maxBackoff},
			MinConnectTimeout: 20 * time.Second,
		}),
		// Fixed flow-control windows turn off gRPC's bandwidth-estimation pings.
		grpc.WithInitialWindowSize(limits.FrameBytes),
		grpc.WithInitialConnWindowSize(limits.FrameBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(grpcx.Codec), grpc.MaxCallRecvMsgSize(limits.FrameBytes)),
	)...)
	if err != nil {
		return nil, fmt.Errorf("cannot use the address %s: %w", fault.Quote(address), err)
	}
	return &server{address: address, conn: conn, admin: apipb.NewAdminClient(conn)}, nil
}

func (s *server) identify(ctx context.Context) error {
	_, err := s.identity(ctx)
	return err
}

func (s *server) identity(ctx context.Context) (*apipb.Identity, error) {
	identity, err := s.admin.Identify(ctx, &apipb.Empty{})
	if err != nil {
		return nil, err
	} else if s.memberID != "" && identity.Member.GetId() != s.memberID {
		return nil, errors.New("another node has its address")
	}
	s.unjoined.Store(identity.ClusterId == "")
	return identity, nil
}

func (s *server) invoke(ctx context.Context, method string, request, reply any) error {
	err := s.conn.Invoke(ctx, method, request, reply)
	if err == nil {
		return nil
	}
	// The decoder merges into reply, so clear any partial reply before a retry.
	proto.Reset(reply.(proto.Message))
	if errors.Is(ctx.Err(), context.Canceled) {
		return context.Cause(ctx)
	}
	return fromStatus(s.address, err)
}

// invokeWatched aborts the call if the server fails a health check. A short deadline could not
// tell a hung server from a long poll or a slow join.
func (s *server) invokeWatched(ctx context.Context, method string, request, reply any) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	watchdog := time.AfterFunc(healthCheckInterval, func() { abort(s.watch(ctx)) })
	defer watchdog.Stop()
	return s.invoke(ctx, method, request, reply)
}

// watch returns when the server fails a health check or ctx ends.
func (s *server) watch(ctx context.Context) error {
	for leaderless := 0; ; {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		probeErr := s.identify(probing)
		// Another node can make ClusterStatus time out, so only a reply with no leader counts.
		if view, err := s.admin.ClusterStatus(probing, &apipb.Empty{}); err == nil && view.Leader == "" {
			leaderless++
		} else {
			leaderless = 0
		}
		cancel()
		switch {
		case probeErr != nil:
			return fault.New(apipb.Code_OUTCOME_UNKNOWN, "%s stopped answering", s.address)
		case leaderless == maxLeaderlessChecks:
			return fault.New(apipb.Code_OUTCOME_UNKNOWN, "%s knows no leader", s.address)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(healthCheckInterval):
		}
	}
}
