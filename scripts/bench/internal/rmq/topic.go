// Package rmq drives any server of RocketMQ 5's gRPC protocol, so that Ferry,
// RocketMQ and the bare server get the same bytes from the same code. A Topic
// is safe for concurrent use.
package rmq

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const (
	// WindowBytes is a flow-control window that no row fills. A static window also avoids gRPC's BDP pings.
	WindowBytes = 16 << 20
	// BufferBytes lets a batch pass in one system call.
	BufferBytes = 256 << 10
)

// Credentials are for a secured server. With none, calls are plain and unsigned.
type Credentials struct {
	TLS         *tls.Config
	Key, Secret string
}

// Config says where a topic is.
type Config struct {
	// Address takes every call, whichever endpoints the route lists.
	Address string
	Credentials
	// Names are the real topics, which must exist.
	Names []string
	// MessageGroup, if set, is that of every message.
	MessageGroup string
	// ReceiveLimit is the most messages that the server gives a poll.
	ReceiveLimit int
	CreateGroup  func(ctx context.Context, name string) error
}

// Topic is one connection, and the queues of one or more topics.
type Topic struct {
	config    Config
	conn      *grpc.ClientConn
	service   rmqpb.MessagingServiceClient
	endpoints *rmqpb.Endpoints
	queues    []*rmqpb.MessageQueue
}

// Dial returns a connection with the benchmark's settings, in plaintext if secure is nil.
func Dial(address string, secure *tls.Config) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
	}
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(transport), grpc.WithNoProxy(), grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(WindowBytes), grpc.WithStaticConnWindowSize(WindowBytes),
		grpc.WithReadBufferSize(BufferBytes), grpc.WithWriteBufferSize(BufferBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(grpcx.Codec)))
}

// Open connects, and asks for each topic's route.
func Open(ctx context.Context, config Config) (system.Topic, error) {
	address, err := netip.ParseAddrPort(config.Address)
	if err != nil {
		return nil, err
	}
	conn, err := Dial(config.Address, config.TLS)
	if err != nil {
		return nil, err
	}
	t := &Topic{config: config, conn: conn, service: rmqpb.NewMessagingServiceClient(conn), endpoints: &rmqpb.Endpoints{
		Scheme: rmqpb.AddressScheme_IPv4, Addresses: []*rmqpb.Address{{Host: address.Addr().String(), Port: int32(address.Port())}},
	}}
	for _, name := range config.Names {
		err := proc.Await(t.asNewClient(ctx), "the route of "+name, 5*time.Second, func(ctx context.Context) error { return t.route(ctx, name) })
		if err != nil {
			t.Close()
			return nil, err
		}
	}
	return t, nil
}

// route keeps the queues that an official client would use: the masters' writable ones.
func (t *Topic) route(ctx context.Context, name string) error {
	response, err := t.service.QueryRoute(ctx, &rmqpb.QueryRouteRequest{Topic: &rmqpb.Resource{Name: name}, Endpoints: t.endpoints})
	if err := outcome(response.GetStatus(), err); err != nil {
		return err
	}
	before := len(t.queues)
	for _, queue := range response.MessageQueues {
		if queue.GetBroker().GetId() == 0 && queue.Permission == rmqpb.Permission_READ_WRITE {
			t.queues = append(t.queues, queue)
		}
	}
	if len(t.queues) == before {
		return fmt.Errorf("none of its %d queues is a master's and writable", len(response.MessageQueues))
	}
	return nil
}

// Close closes the connection.
func (t *Topic) Close() { _ = t.conn.Close() }

// asNewClient adds the official clients' headers. The date and the request id
// are set once, where those clients set them for each call.
func (t *Topic) asNewClient(ctx context.Context) context.Context {
	headers := metadata.Pairs(
		"x-mq-client-id", "bench@"+rand.Text(), "x-mq-language", "GO", "x-mq-client-version", "5.1.4",
		"x-mq-protocol", "v2", "x-mq-date-time", time.Now().UTC().Format("20060102T150405Z"), "x-mq-request-id", rand.Text())
	if t.config.Key != "" {
		for name, value := range access.Sign(t.config.Key, t.config.Secret, time.Now()) {
			headers.Set(name, value)
		}
	}
	return metadata.NewOutgoingContext(ctx, headers)
}

// attempts is how often the official clients try a send.
const attempts = 3

// withRetries retries a call after a server error. RocketMQ's proxy times out on its broker after a stall of a
// few seconds.
func withRetries(call func() (*rmqpb.Status, error)) error {
	for attempt := 1; ; attempt++ {
		status, err := call()
		if code := status.GetCode(); attempt == attempts || code != rmqpb.Code_PROXY_TIMEOUT && code != rmqpb.Code_INTERNAL_SERVER_ERROR {
			return outcome(status, err)
		}
	}
}

func outcome(status *rmqpb.Status, err error) error {
	switch {
	case err != nil:
		return err
	case status.GetCode() == rmqpb.Code_OK:
		return nil
	case status.GetCode() == rmqpb.Code_TOO_MANY_REQUESTS:
		return system.ErrBusy
	}
	return fmt.Errorf("%v: %s", status.GetCode(), status.GetMessage())
}
