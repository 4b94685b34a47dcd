package cluster_test

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func leaseFor(topic, group string) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: topic, Group: group, MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds(),
	}}}
}

func TestAPiggybackedLeaseGoesInTheEntryThatFeedsItsTopic(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{})
	leader := r.leader()
	delayed := produce(1, "delayed")
	due := time.Now().Add(10 * time.Minute).UnixMilli()
	delayed.GetProduce().Messages[0].DueMs = &due
	topic := r.propose(produce(1, "first")).TopicId
	r.propose(leaseFor("orders", "g"))

	wantLeaseWith := func(offer *cluster.PiggybackLease, command *statepb.Command) {
		t.Helper()
		index := r.propose(command).Index
		if offer.Withdraw() {
			t.Fatal("the lease was left behind")
		}
		if got, err := offer.Wait(r.ctx); err != nil || got.Index != index || len(got.Leased) != 1 {
			t.Fatalf("beside entry %d, the lease got %v, %v", index, got, err)
		}
	}
	withdrawn, elsewhere := leader.Piggyback(topic, leaseFor("orders", "g")), leader.Piggyback(topic+1, leaseFor("other", "g"))
	if !withdrawn.Withdraw() {
		t.Fatal("a lease went with no entry")
	}
	wantLeaseWith(leader.Piggyback(topic, leaseFor("orders", "g")), produce(1, "second"))

	offer := leader.Piggyback(topic, leaseFor("orders", "g"))
	r.propose(delayed)
	leader.clockOffset.Store(int64(11 * time.Minute))
	wantLeaseWith(offer, &statepb.Command{Kind: &statepb.Command_Fire{Fire: &statepb.Fire{
		UntilMs: due, Shares: []*statepb.Fire_Share{{TopicId: topic, Count: 1}},
	}}})
	if !elsewhere.Withdraw() {
		t.Fatal("another topic's lease was taken")
	}
}
