package client_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/transport/admin"
)

// sickNode is a node with troubles that a real one shows only by chance.
type sickNode struct {
	apipb.UnimplementedAdminServer
	deliveries chan *apipb.Delivery
	ended      chan *apipb.ChangeInvisibleRequest
	// release ends the sends with the tag "held".
	release chan struct{}
}

func startSick(t *testing.T) (*sickNode, *client.Client) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	node := &sickNode{deliveries: make(chan *apipb.Delivery), ended: make(chan *apipb.ChangeInvisibleRequest, 1), release: make(chan struct{})}
	server := grpc.NewServer()
	admin.Register(server, admin.Config{Backend: node})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return node, connect(t, client.Config{Servers: []string{listener.Addr().String()}, Timeout: 2 * time.Second})
}

func (*sickNode) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c"}, nil
}

func (n *sickNode) Send(ctx context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	switch tag := request.Messages[0].Tag; {
	case tag == "held":
		<-n.release
		fallthrough
	case tag == "lost":
		return nil, errors.New("the answer was lost to a bug")
	case request.After != 0:
		return nil, refusal.SendOutOfOrder()
	case request.Topic == "hung":
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return &apipb.SendResponse{Receipts: slices.Repeat([]*apipb.Receipt{{}}, len(request.Messages)), KeepsOrder: true}, nil
}

func (*sickNode) Heartbeat(context.Context, *apipb.HeartbeatRequest) (*apipb.Empty, error) {
	return &apipb.Empty{}, nil
}

func (n *sickNode) Receive(ctx context.Context, _ *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	select {
	case delivery := <-n.deliveries:
		return &apipb.ReceiveResponse{Deliveries: []*apipb.Delivery{delivery}}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (*sickNode) DeadLetter(context.Context, *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	return nil, fault.New(apipb.Code_DISK_FULL, "the disk is full")
}

func (n *sickNode) ChangeInvisible(_ context.Context, request *apipb.ChangeInvisibleRequest) (*apipb.Empty, error) {
	n.ended <- request
	return &apipb.Empty{}, nil
}

func TestASendThatTimesOutBehindAnotherIsNotCalledInvalid(t *testing.T) {
	_, c := startSick(t)
	send(t, c, text("pipelining starts"))
	var sends []client.Pending
	for range 6 { // Each fills a batch.
		pending, err := c.SendAsync(t.Context(), "hung", client.Message{Body: make([]byte, 200<<10)})
		must(t, err)
		sends = append(sends, pending)
	}
	for _, pending := range sends {
		_, err := pending.Wait(t.Context())
		wantKind(t, err, client.ErrUnavailable)
	}
}

func TestASendThatEndsInAnInternalErrorMayBeStored(t *testing.T) {
	_, c := startSick(t)
	_, err := c.Send(t.Context(), "t", client.Message{Body: []byte("a"), Tag: "lost"})
	wantKind(t, err, client.ErrOutcomeUnknown)
}

func TestARejectionWithNoRoomForTheDeadLetterEndsTheLease(t *testing.T) {
	node, c := startSick(t)
	stop := consume(t, c, client.Subscription{}, func(context.Context, *client.Delivery) error { return client.Reject(errors.New("planned")) })
	node.deliveries <- &apipb.Delivery{Handle: "h"}
	select {
	case ended := <-node.ended:
		if ended.Handle != "h" || ended.Suspend {
			t.Errorf("got %v", ended)
		}
	case <-time.After(time.Minute):
		t.Error("the lease was left")
	}
	stop()
}
