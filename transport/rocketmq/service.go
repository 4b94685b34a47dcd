// Package rocketmq serves RocketMQ 5's gRPC protocol, so that its official
// clients work unchanged. It translates: calls become a Broker's requests, and
// refusals become the status that makes each client do the right thing. A
// refusal travels in the response, under gRPC's status OK.
//
// No call depends on an earlier one or on a Telemetry stream, so a client may
// take each to a different node. A stream is only a way back to its client, for
// transaction checks and lite evictions, and an early sign that it has gone. The
// node keeps only its table of clients, a registry of open streams, and the replies to push consumers
// that are not yet known to have arrived.
//
// A client in a namespace gives short names and is shown them. Only qualified names go on
// to the guard and the broker.
//
// Calls that no official client makes answer NOT_IMPLEMENTED. A Service is safe
// for concurrent use.
package rocketmq

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Broker does the work behind the protocol. It checks names, limits, times,
// handles and filters, finds the leader, and refuses with a fault.Error.
type Broker interface {
	// Send stores all of the messages or none.
	Send(context.Context, *apipb.SendRequest) (*apipb.SendResponse, error)
	// Receive is a long poll that ends before the context's deadline. Finding
	// nothing is not an error.
	Receive(context.Context, *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error)
	// Tie subscribes a group to a topic with a filter, as a first poll would, so that the
	// topic retains messages for the group.
	Tie(context.Context, *apipb.ReceiveRequest) error
	// Delivered reports that messages reached their push consumer, so their leases may be
	// renewed while the consumer is alive. Undelivered reports that they seem lost.
	Delivered(*apipb.AckRequest)
	Undelivered(*apipb.AckRequest)
	Ack(context.Context, *apipb.AckRequest) (*apipb.AckResponse, error)
	// ChangeInvisible leaves the handle valid.
	ChangeInvisible(context.Context, *apipb.ChangeInvisibleRequest) (*apipb.Empty, error)
	// DeadLetter succeeds for a stale handle too.
	DeadLetter(context.Context, *apipb.DeadLetterRequest) (*apipb.Empty, error)
	// SyncLite also binds the group to the topic.
	SyncLite(context.Context, *apipb.SyncLiteRequest) (*apipb.Empty, error)
	EndTransaction(context.Context, *apipb.EndTransactionRequest) (*apipb.Transaction, error)
	// CancelTimers takes recall handles, and "key:" with a message key.
	CancelTimers(context.Context, *apipb.CancelRequest) (*apipb.CancelResponse, error)
	// Presence notes a consumer's heartbeat, broken stream or unregistration.
	Presence(context.Context, *apipb.Presence) (*apipb.Empty, error)
	// Arrive notes that a client has asked for a route.
	Arrive(ctx context.Context, clientID string)
	// TopicType and GroupConfig answer as if a name that first use would auto-create already existed.
	TopicType(ctx context.Context, topic string) (apipb.TopicType, error)
	GroupConfig(ctx context.Context, group string) (*apipb.GroupConfig, error)
	// Members is this node's view of the cluster, in a stable order.
	Members() []*apipb.Member
	// ShortestUptime returns the uptime of the member that started last. It is valid only
	// if allUp is true.
	ShortestUptime(context.Context) (shortest time.Duration, allUp bool)
}

// Config is what Register needs.
type Config struct {
	Broker  Broker
	Streams *Streams
	// Clients may be nil.
	Clients *clienttable.Table
	// Guard is nil on a node that is not secured.
	Guard *access.Guard
	// Logger may be nil.
	Logger hclog.Logger
	// Problems may be nil. Its labels are language, version and problem.
	Problems *prometheus.CounterVec
}

// Service is the protocol as registered on one server.
type Service struct {
	close context.CancelFunc
}

// Register adds RocketMQ's MessagingService to server.
func Register(server grpc.ServiceRegistrar, config Config) *Service {
	closing, cancel := context.WithCancel(context.Background())
	h := newHandler(closing, config)
	server.RegisterService(&rmqpb.MessagingService_ServiceDesc, h)
	return &Service{close: cancel}
}

// Close ends the Telemetry streams, which would otherwise block the server's GracefulStop.
// Other calls are still served, and a poll that the Broker then cancels returns empty.
// Close does not wait, and is idempotent.
func (s *Service) Close() { s.close() }

const logEvery = 10 * time.Second

// handler holds the RPC methods, which keeps protocol types off Service.
type handler struct {
	broker Broker
	auth   authorizer
	logger hclog.Logger
	// Rate limiters for log lines that any call could trigger.
	failures, staleForwards, lostReports rate.Sometimes
	streamless                           *streamless
	standbys                             *standbyStreams
	problems                             *problemReporter
	endpoints                            *endpointPicker
	streams                              *Streams
	replies                              *replyTracker
	seen                                 *clienttable.Table
	closing                              context.Context
}

func newHandler(closing context.Context, config Config) *handler {
	logger := config.Logger
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	return &handler{
		broker:        config.Broker,
		auth:          authorizer{config.Guard},
		logger:        logger,
		failures:      rate.Sometimes{Interval: logEvery},
		staleForwards: rate.Sometimes{Interval: logEvery},
		lostReports:   rate.Sometimes{Interval: logEvery},
		streamless:    newStreamless(),
		standbys:      &standbyStreams{broker: config.Broker, closing: closing},
		problems:      newProblemReporter(logger, config.Problems),
		endpoints:     &endpointPicker{config.Broker, newNameCache(closing, net.DefaultResolver.LookupNetIP)},
		streams:       config.Streams,
		replies:       newReplyTracker(config.Broker),
		seen:          config.Clients,
		closing:       closing,
	}
}

// untilClose returns a context that also ends when the service is closed.
func (h *handler) untilClose(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(h.closing, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
