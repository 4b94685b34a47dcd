package server_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestHistoryOutlivesItsLeaderAndARestart(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	first := c.Leader()
	showsSends := func(n *nodetest.Node) error {
		history, err := n.Admin().History(c.Context(), &apipb.HistoryRequest{Topic: "orders"})
		if err == nil && !slices.ContainsFunc(history.Points, func(p *apipb.HistoryPoint) bool { return p.InRate > 0 }) {
			return fmt.Errorf("the history is %v", history)
		}
		return err
	}
	// A node counts nothing until it has seen that its join is over.
	for round := range 3 {
		first.Send("orders", nodetest.Messages(fmt.Sprint(round, "-"), 5)...)
		c.Verify()
		for _, n := range c.Reachable() {
			if err := showsSends(n); round == 2 {
				must(t, err)
			}
		}
	}
	first.Crash()
	c.Eventually(func() error { return showsSends(c.Leader()) })
	first.Start()
	c.Verify()
	c.Eventually(func() error { return showsSends(first) })
}

func TestTheOverviewNamesWhatHasWaitedLongAndOnlyToThoseWhoMaySeeIt(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n, ctx := c.Leader(), c.Context()
	_, err := n.Admin().CreateTopic(ctx, &apipb.TopicRequest{Name: "orders", Config: &apipb.TopicConfig{RetentionMs: new(int64(60_000))}})
	must(t, err)
	n.Send("orders", nodetest.Messages("m", 3)...)
	n.Ack("billing", n.Take("orders", "billing", 1, time.Minute)...)
	n.Send("payments", &apipb.Message{Id: "half", Body: []byte("charge"), Transactional: true})
	c.Advance(6 * time.Minute)

	overview, err := n.Admin().Overview(ctx, &apipb.OverviewRequest{})
	must(t, err)
	if overview.Behind.Count != 1 || overview.PastRetention.Count != 1 || overview.PastRetention.First[0].Holder.Overdue != 2 || overview.Transactions.OldTopic != "payments" {
		t.Errorf("got %v", overview)
	}
	for topic, undecided := range map[string]uint64{"orders": 0, "payments": 1} {
		overview, err = n.Admin().Overview(ctx, &apipb.OverviewRequest{Scope: &apipb.Scope{Grants: []*apipb.Grant{grant(apipb.Right_RIGHT_SEND, topic, "")}}})
		must(t, err)
		if overview.Behind.Count+overview.PastRetention.Count+overview.Holders.Count+overview.Groups.Backlog > 0 || overview.Transactions.Undecided != undecided {
			t.Errorf("a sender to %s gets %v", topic, overview)
		}
	}
}
