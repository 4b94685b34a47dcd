package broker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func oneLargeReply(_ string, tuning *cluster.Tuning) { tuning.MemoryBytes = 32 << 20 }

// stall has another group poll the topic t, and leave the reply unread.
func stall(t *testing.T, c *nodetest.Cluster, n *nodetest.Node) {
	conn, err := grpc.NewClient(n.Address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	stalled := pollOf("stalled", time.Minute)
	stalled.Group = "other"
	unread, err := conn.NewStream(c.Context(), new(grpc.StreamDesc), apipb.Admin_Receive_FullMethodName)
	if err == nil {
		err = unread.SendMsg(stalled)
	}
	if err == nil {
		_, err = unread.Header()
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAReceiveWithNoMemoryForItsReplySpendsNoAttempt(t *testing.T) {
	c := nodetest.Start(t, 1, oneLargeReply)
	n := c.Leader()
	n.Send("t", &apipb.Message{Id: "large", Body: make([]byte, 3<<20)})
	n.Send("small", &apipb.Message{Id: "small", Body: []byte("x")})
	stall(t, c, n)

	// It ends before the stalled client is cut off.
	ctx, cancel := context.WithTimeout(c.Context(), time.Second)
	defer cancel()
	expectCode(t, "a receive with no room", errorOf(n.Admin().Receive(ctx, pollOf("hurried", 0))), apipb.Code_OVERLOADED)
	n.Take("small", "g", 1, lease)
	if got := n.Receive(pollOf("waiting", time.Minute)); len(got) != 1 || got[0].Attempt != 1 {
		t.Errorf("got %d messages, and not one at its first attempt", len(got))
	}
	if refusals := n.Metric("ferry_memory_refusals_total"); refusals != 2 {
		t.Errorf("counted %v, for one refusal and one client that was cut off", refusals)
	}
}

func TestAWaitingPollLeasesALargeMessageOnlyOnceItHasMemory(t *testing.T) {
	c := nodetest.Start(t, 1, oneLargeReply)
	n := c.Leader()
	n.Send("t", &apipb.Message{Id: "first", Body: make([]byte, 3<<20)})
	n.Ack("g", n.Take("t", "g", 1, lease)...)
	stall(t, c, n)

	// It ends before the stalled client is cut off.
	ctx, cancel := context.WithTimeout(c.Context(), 1500*time.Millisecond)
	defer cancel()
	polled := make(chan error)
	go func() { polled <- errorOf(n.Admin().Receive(ctx, pollOf("hurried", time.Minute))) }()
	time.Sleep(100 * time.Millisecond) // A poll that is not waiting yet must fare the same.
	n.Send("t", &apipb.Message{Id: "second", Body: make([]byte, 3<<20)})
	if err := <-polled; err != nil {
		expectCode(t, "a receive with no room", err, apipb.Code_OVERLOADED)
	}
	if got := n.Receive(pollOf("waiting", time.Minute)); len(got) != 1 || got[0].Attempt != 1 {
		t.Errorf("got %d messages, and not one at its first attempt", len(got))
	}
}

func TestLongSendsAreRefusedRatherThanForgotten(t *testing.T) {
	c := nodetest.Start(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.MemoryBytes = 4 << 20 })
	n := c.Leader()
	n.Set(&apipb.Settings{DedupWindowMs: new(time.Hour.Milliseconds())})
	send := func(round int) error {
		_, err := n.Admin().Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: nodetest.Messages(fmt.Sprint(round, "-"), limits.Batch)})
		return err
	}
	var err error
	for round := 0; err == nil && round < 300; round++ {
		err = send(round)
	}
	if fault.CodeOf(err) != apipb.Code_OVERLOADED || !strings.Contains(err.Error(), "dedup window") {
		t.Fatalf("300,000 sends in a window of 1 MiB gave %v", err)
	}
	c.Advance(2 * time.Hour)
	if err := send(0); err != nil {
		t.Fatal(err)
	}
}
