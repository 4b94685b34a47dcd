//go:build linux

package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/metadata"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// The official clients' defaults.
const (
	sendAttempts = 3
	sendTimeout  = 3 * time.Second
)

// Client sends background load through RocketMQ's protocol, and makes admin calls. Its calls are not in the history.
type Client struct {
	options []grpc.DialOption
	turn    atomic.Uint64

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

// NewOfficialClient returns a client that reconnects with gRPC's default backoff, as the official ones do.
func (l *Lab) NewOfficialClient() *Client { return l.newClient(false) }

func (l *Lab) newClient(eager bool) *Client {
	c := &Client{conns: map[string]*grpc.ClientConn{}}
	c.options = []grpc.DialOption{grpc.WithTransportCredentials(l.tls.credentials()), grpc.WithNoProxy()}
	if eager {
		pace := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond}
		c.options = append(c.options, grpc.WithConnectParams(grpc.ConnectParams{Backoff: pace, MinConnectTimeout: time.Second}))
	}
	return c
}

// Close drops the connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}

func (c *Client) conn(address string) (conn *grpc.ClientConn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns[address] == nil {
		if conn, err = grpc.NewClient("passthrough:///"+address, c.options...); err != nil {
			return nil, err
		}
		c.conns[address] = conn
	}
	return c.conns[address], nil
}

// Send stores one random body as the official clients do: up to three attempts with
// one id, each at the next endpoint and with no pause.
func (c *Client) Send(ctx context.Context, addresses []string, topic string, size int) error {
	body := make([]byte, size)
	_, _ = rand.Read(body) // It never fails.
	request := &rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{{
		Topic: &rmqpb.Resource{Name: topic}, Body: body,
		SystemProperties: &rmqpb.SystemProperties{MessageId: rand.Text(), MessageType: rmqpb.MessageType_NORMAL},
	}}}
	ctx = metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", "lab")
	var failures []error
	for turn := c.turn.Add(1); len(failures) < sendAttempts; turn++ {
		address := addresses[turn%uint64(len(addresses))]
		err := c.attempt(ctx, address, request)
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", address, err))
	}
	return errors.Join(failures...)
}

func (c *Client) attempt(ctx context.Context, address string, request *rmqpb.SendMessageRequest) error {
	conn, err := c.conn(address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	response, err := rmqpb.NewMessagingServiceClient(conn).SendMessage(ctx, request)
	if code := response.GetStatus().GetCode(); err == nil && code != rmqpb.Code_OK {
		return fmt.Errorf("%s: %s", code, response.GetStatus().GetMessage())
	}
	return err
}

// Admin makes one attempt at an admin call, at the next endpoint.
func (c *Client) Admin(ctx context.Context, addresses []string, call func(context.Context, apipb.AdminClient) error) error {
	conn, err := c.conn(addresses[c.turn.Add(1)%uint64(len(addresses))])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	return call(ctx, apipb.NewAdminClient(conn))
}

// Load stores about that many bytes in a topic, through some nodes.
func (l *Lab) Load(ctx context.Context, nodes []*Node, topic string, bytes int) error {
	const size, senders = 32 << 10, 4
	failures := make([]error, senders)
	var sending sync.WaitGroup
	for i := range senders {
		sending.Go(func() {
			for sent := 0; sent < bytes/senders && failures[i] == nil; sent += size {
				failures[i] = Await(ctx, Timeout, "a send to succeed", func(ctx context.Context) error {
					return l.Client.Send(ctx, Addresses(nodes), topic, size)
				})
			}
		})
	}
	sending.Wait()
	return errors.Join(failures...)
}
