package adminclient

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/transport/admin"
)

// fakeNode answers Send and CreateTopic with whatever its handler returns.
type fakeNode struct {
	apipb.UnimplementedAdminServer
	handler    func(context.Context, *fakeNode) error
	unjoined   bool
	leaderless bool

	address string
	server  *grpc.Server
	frozen  atomic.Bool
	calls   atomic.Int32
}

func (n *fakeNode) start(t *testing.T) *fakeNode {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n.address, n.server = listener.Addr().String(), grpc.NewServer()
	admin.Register(n.server, admin.Config{Backend: n})
	go func() { _ = n.server.Serve(listener) }()
	t.Cleanup(n.server.Stop)
	return n
}

func (n *fakeNode) Identify(ctx context.Context, _ *apipb.Empty) (*apipb.Identity, error) {
	if n.frozen.Load() {
		return nil, hang(ctx, n)
	}
	if n.unjoined {
		return &apipb.Identity{}, nil
	}
	return &apipb.Identity{ClusterId: "c"}, nil
}

func (n *fakeNode) ClusterStatus(context.Context, *apipb.Empty) (*apipb.ClusterStatusResponse, error) {
	if n.leaderless {
		return &apipb.ClusterStatusResponse{}, nil
	}
	return &apipb.ClusterStatusResponse{Leader: "n"}, nil
}

func (n *fakeNode) handle(ctx context.Context) error {
	if n.calls.Add(1); n.handler == nil {
		return nil
	}
	return n.handler(ctx, n)
}

func (n *fakeNode) Send(ctx context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	return &apipb.SendResponse{Receipts: []*apipb.Receipt{{MessageId: request.Messages[0].Id}}}, n.handle(ctx)
}

func (n *fakeNode) CreateTopic(ctx context.Context, _ *apipb.TopicRequest) (*apipb.Topic, error) {
	return &apipb.Topic{}, n.handle(ctx)
}

// Receive waits as long as it is asked to, then returns a very large message.
func (n *fakeNode) Receive(_ context.Context, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	n.calls.Add(1)
	time.Sleep(time.Duration(request.WaitMs) * time.Millisecond)
	return &apipb.ReceiveResponse{Deliveries: []*apipb.Delivery{{Message: &apipb.Message{Body: make([]byte, limits.RequestBytes)}}}}, nil
}

func hang(ctx context.Context, _ *fakeNode) error {
	<-ctx.Done()
	return ctx.Err()
}

func freeze(ctx context.Context, n *fakeNode) error {
	n.frozen.Store(true)
	return hang(ctx, n)
}

func die(ctx context.Context, n *fakeNode) error {
	go n.server.Stop()
	return hang(ctx, n)
}

const longTimeout = time.Minute

// connect starts the nodes and returns a client of them. It selects the first node itself, since
// on a slow machine a hedged probe could select another.
func connect(t *testing.T, timeout time.Duration, nodes ...*fakeNode) *Client {
	t.Helper()
	var addresses []string
	for _, node := range nodes {
		addresses = append(addresses, node.start(t).address)
	}
	c := dial(t, timeout, addresses...)
	c.conn.current.Store(c.conn.seeds[0])
	return c
}

func dial(t *testing.T, timeout time.Duration, addresses ...string) *Client {
	t.Helper()
	c, err := New(Config{Servers: addresses, Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func send(t *testing.T, c *Client) error {
	reply, err := c.Send(t.Context(), &apipb.SendRequest{Messages: []*apipb.Message{{Id: "m1"}}})
	if err == nil && (len(reply.Receipts) != 1 || reply.Receipts[0].MessageId != "m1") {
		t.Errorf("the reply is %v", reply)
	}
	return err
}

// deadAddress returns the address of a listener that closes every connection.
func deadAddress(t *testing.T) string {
	// Holding the port keeps another test from taking it.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestTakesTheFirstMemberThatAnswers(t *testing.T) {
	t.Parallel()
	frozen, unjoined, member := new(fakeNode).start(t), (&fakeNode{unjoined: true}).start(t), new(fakeNode).start(t)
	frozen.frozen.Store(true)
	c := dial(t, longTimeout, deadAddress(t), frozen.address, unjoined.address, member.address)
	if err := send(t, c); err != nil || c.Address() != member.address {
		t.Fatalf("sent to %s with %v; want %s", c.Address(), err, member.address)
	}
	c = dial(t, longTimeout, frozen.address, unjoined.address)
	if err := send(t, c); err != nil || c.Address() != unjoined.address {
		t.Fatalf("with no member, sent to %s with %v; want %s", c.Address(), err, unjoined.address)
	}
}

func TestNamesEveryServerThatIsDown(t *testing.T) {
	first, second := deadAddress(t), deadAddress(t)
	err := send(t, dial(t, longTimeout, first, second))
	if !errors.Is(err, ErrUnreachable) || MayHaveHappened(err) || !strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), second) {
		t.Fatalf("got %v", err)
	}
}

func TestSendFailsOver(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]*fakeNode{
		"dies":           {handler: die},
		"freezes":        {handler: freeze},
		"is partitioned": {handler: hang, leaderless: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			second := new(fakeNode)
			c := connect(t, longTimeout, first, second)
			if err := send(t, c); err != nil || first.calls.Load() == 0 || second.calls.Load() != 1 || c.Retries() == 0 {
				t.Fatalf("got %v after %d and %d calls", err, first.calls.Load(), second.calls.Load())
			}
		})
	}
}

func TestNonIdempotentCallIsNotRetried(t *testing.T) {
	second := new(fakeNode)
	_, err := connect(t, longTimeout, &fakeNode{handler: die}, second).CreateTopic(t.Context(), &apipb.TopicRequest{})
	if !MayHaveHappened(err) || !strings.Contains(err.Error(), "may have been made") || second.calls.Load() != 0 {
		t.Fatalf("got %v, and %d calls to the second node", err, second.calls.Load())
	}
}

func TestAnyCallIsRetriedIfNotExecuted(t *testing.T) {
	node := &fakeNode{handler: func(_ context.Context, n *fakeNode) error {
		if n.calls.Load() < 3 {
			return fault.New(apipb.Code_OVERLOADED, "busy")
		}
		return nil
	}}
	if _, err := connect(t, longTimeout, node).CreateTopic(t.Context(), &apipb.TopicRequest{}); err != nil || node.calls.Load() != 3 {
		t.Fatalf("got %v after %d calls", err, node.calls.Load())
	}
}

func TestBrokerErrorIsReturnedUnchanged(t *testing.T) {
	first := &fakeNode{handler: func(context.Context, *fakeNode) error { return fault.New(apipb.Code_ILLEGAL_TAG, "bad tag") }}
	second := new(fakeNode)
	err := send(t, connect(t, longTimeout, first, second))
	if fault.CodeOf(err) != apipb.Code_ILLEGAL_TAG || err.Error() != "bad tag" || MayHaveHappened(err) || first.calls.Load()+second.calls.Load() != 1 {
		t.Fatalf("got %v after %d and %d calls", err, first.calls.Load(), second.calls.Load())
	}
}

func TestAFullDiskIsNotRetried(t *testing.T) {
	first := &fakeNode{handler: func(context.Context, *fakeNode) error { return fault.New(apipb.Code_DISK_FULL, "no room") }}
	second := new(fakeNode)
	err := send(t, connect(t, longTimeout, first, second))
	if fault.CodeOf(err) != apipb.Code_DISK_FULL || MayHaveHappened(err) || first.calls.Load()+second.calls.Load() != 1 {
		t.Fatalf("got %v after %d and %d calls", err, first.calls.Load(), second.calls.Load())
	}
}

func TestEveryCallHasADeadline(t *testing.T) {
	err := send(t, connect(t, 200*time.Millisecond, &fakeNode{handler: hang}))
	if !MayHaveHappened(err) || !strings.Contains(err.Error(), "did not answer in time") {
		t.Fatalf("got %v", err)
	}
}

func TestLongPollOutlastsTheTimeoutAndTheWatchdog(t *testing.T) {
	t.Parallel()
	first, second := new(fakeNode), new(fakeNode)
	reply, err := connect(t, 3*time.Second, first, second).Receive(t.Context(), &apipb.ReceiveRequest{WaitMs: 3500})
	if err != nil || len(reply.Deliveries[0].Message.Body) != limits.RequestBytes || first.calls.Load()+second.calls.Load() != 1 {
		t.Fatalf("got %v after %d and %d calls", err, first.calls.Load(), second.calls.Load())
	}
}

func TestIDs(t *testing.T) {
	shape, seen := regexp.MustCompile(`^[0-9A-F]{34}$`), map[string]bool{}
	for _, ids := range []*IDs{NewIDs(), NewIDs()} {
		for range 1000 {
			id := ids.Next()
			if !shape.MatchString(id) || seen[id] {
				t.Fatalf("%q is malformed or repeated", id)
			}
			seen[id] = true
		}
	}
}
