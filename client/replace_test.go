package client_test

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestABurstOfReplacesLeavesTheLast(t *testing.T) {
	cluster, c := start(t, 3)
	var last client.Pending
	for i := range 300 {
		var err error
		last, err = c.SendAsync(t.Context(), "t", client.Message{Body: []byte{byte(i)}, Keys: []string{"k"}, Delay: time.Hour, Replace: true})
		must(t, err)
	}
	receipt, err := last.Wait(t.Context())
	if must(t, err); receipt.Replaced != 1 {
		t.Errorf("the last receipt is %+v", receipt)
	}
	if moved, err := c.RescheduleKey(t.Context(), "t", "k", time.Unix(1, 0)); moved != 1 || err != nil {
		t.Fatalf("moved %d, %v", moved, err)
	}
	got := make(inbox)
	consume(t, c, client.Subscription{}, got.handle)
	if fired := receive(t, cluster, got); fired.ID != receipt.ID {
		t.Errorf("%+v fired, not %s", fired, receipt.ID)
	}
	_, err = c.RescheduleKey(t.Context(), "t", "k", time.Now())
	wantKind(t, err, client.ErrNotPending)
}

// oldNode stores whatever it is sent, as a node does that knows no replace.
type oldNode struct {
	apipb.UnimplementedAdminServer
	stored atomic.Int64
}

func (*oldNode) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c", Member: &apipb.Member{Id: "n", FeatureLevel: 2}}, nil
}

func (n *oldNode) Send(_ context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	n.stored.Add(int64(len(request.Messages)))
	return &apipb.SendResponse{Receipts: slices.Repeat([]*apipb.Receipt{{}}, len(request.Messages))}, nil
}

func TestAnOldNodeIsSentNoReplace(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	node, server := &oldNode{}, grpc.NewServer()
	apipb.RegisterAdminServer(server, node)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c := connect(t, client.Config{Servers: []string{listener.Addr().String()}})

	var sent []client.Pending
	for i := range 6 {
		pending, err := c.SendAsync(t.Context(), "t", client.Message{Body: []byte("x"), Keys: []string{"k"}, Delay: time.Hour, Replace: i%3 == 1})
		must(t, err)
		sent = append(sent, pending)
	}
	for i, pending := range sent {
		if _, err := pending.Wait(t.Context()); (err != nil) != (i%3 == 1) {
			t.Errorf("message %d gave %v", i, err)
		}
	}
	if stored := node.stored.Load(); stored != 4 {
		t.Errorf("the node stored %d messages, and 4 do not replace", stored)
	}
}
