package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The polls wait for longer than the test does, so each must be woken for its messages.
func TestWaitingPollsWithDifferentFiltersEachGetTheirs(t *testing.T) {
	t.Parallel()
	const each = 50
	c := nodetest.Start(t, 3)
	n, tags := c.Follower(), []string{"paid", "refunded", "shipped"}
	poll := func(tag string, wait int64) *apipb.ReceiveRequest {
		return &apipb.ReceiveRequest{Topic: "t", Group: "g", TagFilter: tag, MaxMessages: 3, InvisibleMs: lease.Milliseconds(), WaitMs: wait}
	}
	for _, tag := range tags {
		n.Receive(poll(tag, 0))
	}
	var consumers sync.WaitGroup
	defer consumers.Wait()
	for _, tag := range tags {
		consumers.Go(func() {
			for got := 0; got < each; {
				reply, err := n.Admin().Receive(c.Context(), poll(tag, nodetest.Timeout.Milliseconds()))
				if len(reply.GetDeliveries()) == 0 {
					t.Errorf("the consumer of %s got %d messages, and then %v", tag, got, err)
					return
				}
				for _, delivery := range reply.Deliveries {
					if want := fmt.Sprint(tag, got); delivery.Message.Id != want {
						t.Errorf("%s came in place of %s", delivery.Message.Id, want)
					}
					got++
				}
			}
		})
	}
	for i := range each {
		for _, tag := range tags {
			n.Send("t", &apipb.Message{Id: fmt.Sprint(tag, i), Tag: tag, Body: []byte("b")})
		}
	}
}

// Each Raft entry of a poll carries its filter.
func TestPassingOverMessagesTakesNoMoreEntriesWithALongerFilter(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, 1).Leader()
	n.Send("t", nodetest.Messages("m", 2000)...)
	entries := func(group string, items int) float64 {
		before := n.Metric("ferry_applied_index")
		n.Receive(&apipb.ReceiveRequest{Topic: "t", Group: group, MaxMessages: 1, InvisibleMs: 1000, SqlFilter: new("a IN (" + strings.Repeat("'x',", items) + "'x')")})
		if backlog := n.Group(group).Backlog; backlog != 0 {
			t.Fatalf("%d messages were not passed over", backlog)
		}
		return n.Metric("ferry_applied_index") - before
	}
	if short, long := entries("short", 1000), entries("long", 16_000); long > 2*short {
		t.Errorf("a filter of 4 KiB took %v entries, and one of 64 KiB %v", short, long)
	}
}
