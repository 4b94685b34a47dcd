package peer

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// caller is a cluster that has called a node which has none.
type caller struct {
	clusterID string
	at        time.Time
}

// LastCaller implements cluster.FormingNetwork.
func (t *Transport) LastCaller() (clusterID string, at time.Time) {
	if last := t.service.lastCaller.Load(); last != nil {
		return last.clusterID, last.at
	}
	return "", time.Time{}
}

// Identify implements cluster.FormingNetwork. It calls a client port with the peers' credentials,
// on a new connection, so that a name is resolved again.
func (t *Transport) Identify(ctx context.Context, address string) (*apipb.Member, error) {
	// gRPC buries a dialer's error, which is the usual one, in words of its own.
	var dialErr atomic.Pointer[error]
	conn, err := grpc.NewClient("passthrough:///node",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := t.pool.dial(ctx, address)
			if err != nil {
				dialErr.Store(&err)
			}
			return conn, err
		}),
		grpc.WithNoProxy(), grpc.WithTransportCredentials(t.pool.credentials))
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }() // It fails only when repeated.
	identity, err := apipb.NewAdminClient(conn).Identify(ctx, &apipb.Empty{})
	switch failure := status.Convert(err); {
	case err == nil:
		return identity.Member, nil
	case dialErr.Load() != nil:
		return nil, *dialErr.Load()
	case failure.Code() == codes.Unimplemented:
		return nil, errors.New("this is not a node's client port; list each node's --listen address")
	case failure.Code() == codes.DeadlineExceeded:
		return nil, errors.New("it timed out")
	case failure.Code() == codes.Unauthenticated:
		return nil, errors.New("it is secured, and this node is not; give every node --tls-cert, --tls-key and --peer-ca")
	default:
		return nil, errors.New(failure.Message())
	}
}
