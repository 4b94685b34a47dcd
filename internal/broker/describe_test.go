package broker_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestDescribingAGroupCountsEachMessageOnce(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	must(n.Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(2))}}))(t)
	messages, started := nodetest.Messages("m", 9), c.Now()
	messages[8].DelayMs = new((24 * time.Hour).Milliseconds())
	n.Send("t", messages...)
	leased := n.Take("t", "g", 5, lease)
	n.Ack("g", leased[0])
	n.ChangeInvisible("g", leased[1], 0)
	n.ChangeInvisible("g", n.Take("t", "g", 1, lease)[0], 0)
	c.Advance(10 * time.Minute)
	n.ChangeInvisible("g", leased[2], 0)
	n.Send("u", nodetest.Messages("m", 2)...)
	n.Take("u", "g", 1, lease)
	n.Send("never-polled", nodetest.Messages("m", 1)...)

	// In t: one acked, one dead, one run out, two leased, three new, one not due.
	var group *apipb.Group
	c.Eventually(func() error {
		if group = n.Group("g"); group.DeadLetters != 1 {
			return fmt.Errorf("the group is %v", group)
		}
		return nil
	})
	figures := fmt.Sprintf("all %d/%d", group.InFlight, group.Backlog)
	for _, progress := range group.Topics {
		figures += fmt.Sprintf(", %s %d/%d", progress.Topic, progress.InFlight, progress.Backlog)
	}
	expectEqual(t, "in flight/backlog", figures, "all 3/8, t 2/6, u 1/2")
	if age := time.Duration(group.OldestAgeMs) * time.Millisecond; age < 10*time.Minute || age > c.Now().Sub(started)+time.Millisecond {
		t.Errorf("the oldest message is %s old", age)
	}
	listed := must(n.Admin().ListGroups(c.Context(), &apipb.Page{}))(t).Groups[0]
	expectEqual(t, "the listed backlog", listed.Backlog, 8)
}

func TestAClientIsListedUntilItUnregisters(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	n.Receive(pollOf("", 0))
	waiting := startPolls(t, c, n, 1)
	must(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "beating"}))(t)
	must(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "other", ClientId: "elsewhere"}))(t)
	expectClients := func(want ...string) {
		t.Helper()
		if got := n.Group("g").ClientIds; !slices.Equal(got, want) {
			t.Errorf("the clients are %v, not %v", got, want)
		}
	}
	expectClients("beating", "client0")

	// A client unregisters first, and drops its connection, and so its poll, later.
	must(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "client0", Leaving: true}))(t)
	waiting.cancel()
	<-waiting.answers
	expectClients("beating")
}
