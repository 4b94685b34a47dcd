//go:build upgrade && linux

package upgrade_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// savedHandles are handles and ids that a cluster issued, and that a client uses after an upgrade or a restore.
type savedHandles struct {
	// topic is also the name of the group that reads it.
	topic                 string
	receipt, stale        string
	timer, movable, fired string
	commitID, rollbackID  string
}

func (r *testCluster) sendOne(topic, id string, message *apipb.Message) *apipb.Receipt {
	r.t.Helper()
	message.Id, message.Body = id, []byte(id)
	sent, err := r.Send(r.ctx, &apipb.SendRequest{Topic: topic, Messages: []*apipb.Message{message}})
	must(r.t, err)
	return sent.Receipts[0]
}

// take leases the next message for an hour, and returns its receipt.
func (r *testCluster) take(topic, id string) string {
	r.t.Helper()
	received, err := r.Receive(r.ctx, &apipb.ReceiveRequest{
		Topic: topic, Group: topic, MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds(), WaitMs: 20_000,
	})
	if must(r.t, err); len(received.Deliveries) != 1 || received.Deliveries[0].Message.Id != id {
		r.t.Fatalf("%s gave %v, want %s", topic, received, id)
	}
	return received.Deliveries[0].Handle
}

func (r *testCluster) ack(topic string, want apipb.Code, handle string) {
	r.t.Helper()
	acked, err := r.Ack(r.ctx, &apipb.AckRequest{Topic: topic, Group: topic, Handles: []string{handle}})
	if must(r.t, err); acked.Results[0].Code != want {
		r.t.Fatalf("an ack in %s gave %v, want %v", topic, acked, want)
	}
}

func (r *testCluster) saveHandles(topic string) savedHandles {
	r.t.Helper()
	k, day := savedHandles{topic: topic}, new((24 * time.Hour).Milliseconds())
	r.sendOne(topic, "leased", &apipb.Message{})
	k.stale = r.take(topic, "leased")
	_, err := r.ChangeInvisible(r.ctx, &apipb.ChangeInvisibleRequest{Topic: topic, Group: topic, Handle: k.stale})
	must(r.t, err)
	k.receipt = r.take(topic, "leased")
	k.fired = r.sendOne(topic, "fired", &apipb.Message{DelayMs: new(int64(20))}).Handle
	r.ack(topic, 0, r.take(topic, "fired"))
	k.timer = r.sendOne(topic, "cancelled", &apipb.Message{DelayMs: day}).Handle
	k.movable = r.sendOne(topic, "moved", &apipb.Message{DelayMs: day}).Handle
	k.commitID = r.sendOne(topic, "committed", &apipb.Message{Transactional: true}).TransactionId
	k.rollbackID = r.sendOne(topic, "rolled-back", &apipb.Message{Transactional: true}).TransactionId
	return k
}

// expectStaleHandlesFail makes calls that must fail. Their results are replicated state, so the versions must
// agree on them.
func (r *testCluster) expectStaleHandlesFail(k savedHandles) {
	r.t.Helper()
	r.ack(k.topic, apipb.Code_INVALID_HANDLE, k.stale)
	must(r.t, cancel(r.ctx, r.Client, k.topic, k.fired, apipb.Code_NOT_PENDING))

	deleted := r.sendOne("doomed", fmt.Sprint(time.Now().UnixNano()), &apipb.Message{DelayMs: new(time.Hour.Milliseconds())})
	r.run(*oldBinary, "topic delete doomed --yes")
	r.run(*oldBinary, "topic create doomed")
	must(r.t, cancel(r.ctx, r.Client, "doomed", deleted.Handle, apipb.Code_NOT_PENDING))
}

// useHandles checks that each handle still works, which spends it.
func (r *testCluster) useHandles(k savedHandles) {
	r.t.Helper()
	r.expectStaleHandlesFail(k)
	r.ack(k.topic, 0, k.receipt)
	must(r.t, cancel(r.ctx, r.Client, k.topic, k.timer, 0))
	_, err := r.RescheduleTimer(r.ctx, &apipb.RescheduleRequest{Topic: k.topic, Handle: k.movable, DelayMs: new(int64(1))})
	must(r.t, err)
	r.ack(k.topic, 0, r.take(k.topic, "moved"))
	var codes []apipb.Code
	for _, end := range []*apipb.EndTransactionRequest{
		{TransactionId: k.rollbackID}, {TransactionId: k.rollbackID, Commit: true}, {TransactionId: k.commitID, Commit: true},
	} {
		_, err := r.EndTransaction(r.ctx, end)
		codes = append(codes, fault.CodeOf(err))
	}
	if want := []apipb.Code{0, apipb.Code_FAILED_PRECONDITION, 0}; !slices.Equal(codes, want) {
		r.t.Fatalf("the ends of transactions gave %v, want %v", codes, want)
	}
	r.ack(k.topic, 0, r.take(k.topic, "committed"))
	group, err := r.DescribeGroup(r.ctx, &apipb.Name{Name: k.topic})
	must(r.t, err)
	topic, err := r.DescribeTopic(r.ctx, &apipb.Name{Name: k.topic})
	if must(r.t, err); group.Backlog != 0 || topic.TimersPending != 0 {
		r.t.Fatalf("something is left of %s: %v, %v", k.topic, group, topic)
	}
}
