package rocketmq_test

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// A node stops while its polls are being given messages. Each of those must reach its
// consumer, or it would be hidden for an hour, and have spent an attempt.
func TestAPlannedStopStrandsNoMessage(t *testing.T) {
	cluster := nodetest.Start(t, 3)
	for _, c := range []struct {
		topic    string
		stopping func() *nodetest.Node
		// With one to a send the polls wait, and are given it in the send's own entry.
		batch int
	}{
		{"backlog-at-follower", cluster.Follower, 100}, {"backlog-at-leader", cluster.Leader, 100},
		{"waiting-at-follower", cluster.Follower, 1}, {"waiting-at-leader", cluster.Leader, 1},
	} {
		stopping, other := c.stopping(), cluster.Nodes[0]
		if other == stopping {
			other = cluster.Nodes[1]
		}
		var arrived atomic.Uint64
		var stopped atomic.Bool
		var running sync.WaitGroup
		running.Go(func() {
			for i := 0; !stopped.Load(); i++ {
				other.Send(c.topic, nodetest.Messages(fmt.Sprint(i, "-"), c.batch)...)
			}
		})
		for range 16 {
			consumer := connect(t, stopping.Address, insecure.NewCredentials())
			running.Go(func() { consumer.pollWhileConnected(c.topic, &arrived) })
		}
		// The sender must end even if the test fails here.
		func() {
			defer stopped.Store(true)
			cluster.Eventually(func() error {
				if got := arrived.Load(); got < 50 {
					return fmt.Errorf("only %d messages have arrived", got)
				}
				return nil
			})
			stopping.Stop()
		}()
		running.Wait()
		if leased := other.Group(c.topic).InFlight; leased != arrived.Load() {
			t.Errorf("%s: %d messages were leased, and %d arrived", c.topic, leased, arrived.Load())
		}
		stopping.Start()
	}
}

// An idle poll neither holds a stop up nor fails.
func TestAPlannedStopEndsLongPolls(t *testing.T) {
	node := nodetest.Start(t, 1).Leader()
	c := connect(t, node.Address, insecure.NewCredentials())
	finish := c.startReceive(rmqpb.Code_OK, poll("idle", time.Minute))
	// A later call on the connection shows that the node has the poll.
	c.receive(poll("idle", 0))
	node.Stop()
	expectIDs(t, finish())
}

func TestAPlannedStopEndsLongPollsCleanlyWhileAnHTTPCallDrains(t *testing.T) {
	node := nodetest.Start(t, 1).Leader()
	slow, err := new(net.Dialer).DialContext(t.Context(), "tcp", node.HTTPAddress)
	if err != nil {
		t.Fatal(err)
	}
	// The node asks for the body once it has begun the call.
	_, _ = fmt.Fprintf(slow, "POST /v1/topics/t/messages HTTP/1.1\r\nHost: %s\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n", node.HTTPAddress)
	if _, err := slow.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	c := connect(t, node.Address, insecure.NewCredentials())
	finish := c.startReceive(rmqpb.Code_OK, poll("idle", time.Minute))
	c.receive(poll("idle", 0))
	var stopping sync.WaitGroup
	defer stopping.Wait()
	defer func() { _ = slow.Close() }()
	stopping.Go(node.Stop)
	expectIDs(t, finish())
}

func (c caller) pollWhileConnected(topic string, arrived *atomic.Uint64) {
	request := poll(topic, 20*time.Second)
	request.BatchSize = 1
	for {
		stream, err := c.ReceiveMessage(c.ctx, request)
		if err != nil {
			return
		}
		for frame, err := stream.Recv(); err == nil; frame, err = stream.Recv() {
			if frame.GetMessage() != nil {
				arrived.Add(1)
			} else if status := frame.GetStatus(); status != nil && status.Code != rmqpb.Code_OK {
				c.t.Errorf("a poll of %s failed: %v", topic, status)
			}
		}
	}
}

// A call that is slow, but inside the deadline that clients start with, outlasts the start of a stop.
func TestAPlannedStopLetsASlowCallFinish(t *testing.T) {
	node := nodetest.Start(t, 1).Leader()
	c := connect(t, node.Address, insecure.NewCredentials())
	call, err := c.conn.NewStream(c.ctx, &grpc.StreamDesc{}, rmqpb.MessagingService_SendMessage_FullMethodName)
	if err != nil {
		t.Fatal(err)
	}
	c.receive(poll("slow", 0))
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(node.Stop)
	time.Sleep(2500 * time.Millisecond)
	response := &rmqpb.SendMessageResponse{}
	if err = call.SendMsg(&rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{message("slow", "a")}}); err == nil {
		err = call.RecvMsg(response)
	}
	c.expect("send", response.Status, err, rmqpb.Code_OK)
}
