package server

import (
	"context"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/transport/admin"
)

// secured reports whether callers need credentials.
func (n *Node) secured() bool { return n.config.PeerCA != "" }

func newSecurityMetrics(with promauto.Factory, config Config, keyring *certs.Keyring) (refusals *prometheus.CounterVec) {
	refusals = with.NewCounterVec(prometheus.CounterOpts{
		Name: "ferry_auth_refusals_total", Help: "Calls refused for their credential or their grants.",
	}, []string{"reason"})
	for _, reason := range access.Reasons {
		refusals.WithLabelValues(reason)
	}
	if config.TLSCert != "" {
		with.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ferry_certificate_expiry_timestamp_seconds", Help: "When this node's certificate, or its authority, runs out.",
		}, func() float64 { return float64(keyring.Expires().Unix()) })
	}
	return refusals
}

// newGuard returns nil unless the node is secured.
func (n *Node) newGuard(root *root, users access.Directory) *access.Guard {
	if !n.secured() {
		return nil
	}
	return access.NewGuard(access.Config{
		Directory: users, Now: root.now, Level: root.level, Logger: n.logger.Named("access"),
		Refused: func(reason string) { n.refusals.WithLabelValues(reason).Inc() },
	})
}

var errRepairing = fault.New(apipb.Code_UNAVAILABLE, "this node is being repaired from its peers; use another")

// adminAs returns an in-process admin client with the rights of the given access key and
// secret. Its errors are those of package fault.
func (n *Node) adminAs(key, secret string) apipb.AdminClient {
	return admin.Local(func() (admin.Config, error) {
		current := n.current.Load()
		if current == nil {
			return admin.Config{}, errRepairing
		}
		return admin.Config{Backend: current.broker, Guard: current.guard, Clients: current.seen}, nil
	}, key, secret)
}

// guardOtherServices guards each service that does not check its callers itself. A
// service that is not listed here needs a cluster administrator.
func guardOtherServices(guard *access.Guard) []grpc.ServerOption {
	if guard == nil {
		return nil
	}
	admit := func(ctx context.Context, method string) (err error) {
		switch service, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/"); service {
		case apipb.Admin_ServiceDesc.ServiceName, "apache.rocketmq.v2.MessagingService":
		case healthName: // Load balancers have no credential.
		case "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection":
			_, err = guard.AdmitLocal(ctx, nil, access.AnyUser)
		default:
			_, err = guard.Admit(ctx, nil, access.ClusterAdmin)
		}
		if err != nil {
			return grpcx.Status(err).Err()
		}
		return nil
	}
	return []grpc.ServerOption{
		grpc.InTapHandle(limitUnauthenticated(guard)),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, call grpc.UnaryHandler) (any, error) {
			if err := admit(ctx, info.FullMethod); err != nil {
				return nil, err
			}
			return call(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, call grpc.StreamHandler) error {
			if err := admit(stream.Context(), info.FullMethod); err != nil {
				return err
			}
			return call(service, stream)
		}),
	}
}
