package server_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestASendRepeatedToTheNextLeaderGetsTheFirstReceipt(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().Set(&apipb.Settings{DedupWindowMs: new(time.Hour.Milliseconds())})
	messages := nodetest.Messages("m", 3)
	messages[2].DelayMs = new((10 * time.Minute).Milliseconds())
	lost := c.Leader().Send("t", messages...)
	if lost[1].GetOffset() != 1 || lost[2].Handle == "" {
		t.Fatalf("the first receipts are %v", lost)
	}
	expectFirstReceipts := func() {
		t.Helper()
		for i, receipt := range c.Follower().Send("t", messages...) {
			if lost[i].Duplicate = true; !proto.Equal(receipt, lost[i]) {
				t.Errorf("the repeat got %v, not %v", receipt, lost[i])
			}
		}
	}

	old := c.Leader()
	old.Crash()
	expectFirstReceipts()

	// It holds too once the timer has fired, on a leader that rebuilt its table.
	old.Start()
	c.Elect(old)
	c.Advance(11 * time.Minute)
	expectAttempt(t, old.Take("t", "g", 3, lease), 1, "m0", "m1", "m2")
	expectFirstReceipts()
	if topic := old.Topic("t"); topic.NextOffset != 3 || topic.TimersPending != 0 {
		t.Errorf("three messages made the topic %v", topic)
	}
	c.Verify()
}

func TestAnOldLeaderThatReturnsServesNothingStale(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	old := c.Leader()
	receipts := old.Send("orders", nodetest.Messages("before", 2)...)
	leased := old.Take("orders", "g", 2, lease)
	old.Stop()

	n := c.Leader()
	if _, err := n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "made-meanwhile"}); err != nil {
		t.Fatal(err)
	}
	receipts = append(receipts, n.Send("orders", nodetest.Messages("meanwhile", 3)...)...)
	n.Ack("g", append(leased, n.Take("orders", "g", 2, lease)...)...)
	for _, n := range c.Reachable() {
		n.Crash()
	}
	c.Advance(2 * lease)
	for _, n := range c.Nodes {
		n.Start()
	}
	c.Elect(old)
	receipts = append(receipts, old.Send("orders", nodetest.Messages("after", 2)...)...)

	old.Topic("made-meanwhile")
	expectAttempt(t, old.Take("orders", "g", 3, lease), 1, "meanwhile2", "after0", "after1")
	if backlog := old.Group("g").Backlog; backlog != 3 {
		t.Errorf("the backlog is %d, not 3", backlog)
	}
	stored := old.Take("orders", "audit", len(receipts), lease)
	if !slices.EqualFunc(receipts, stored, func(receipt *apipb.Receipt, delivery *apipb.Delivery) bool {
		return receipt.GetOffset() == delivery.Offset && receipt.MessageId == string(delivery.Message.Body)
	}) {
		t.Errorf("the receipts were %v, and the topic holds %v", receipts, stored)
	}
	c.Verify()
}
