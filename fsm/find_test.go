package fsm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func (r *rig) find(request *apipb.FindRequest) ([]query.Hit, string, error) {
	return r.Query().Find(r.t.Context(), request, func(*apipb.Found) bool { return true }, r.now)
}

func (r *rig) indexAll() {
	for worked := true; worked; {
		var err error
		worked, err = r.KeyIndex().Step(r.t.Context())
		r.must(err)
	}
}

func TestAMessageWithManyLargeCopiesFitsOneReply(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	command, body := produce("t", &apipb.Message{Id: "m"}), make([]byte, 1<<20)
	command.GetProduce().Messages[0].Message, _ = (&apipb.Message{Body: body}).MarshalVT()
	r.do(command)
	const groups = 6
	for i := range groups {
		group := fmt.Sprint("g", i)
		leased := r.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: group, MaxMessages: 1, InvisibleMs: 1000}}})
		r.do(&statepb.Command{Kind: &statepb.Command_Reject{Reject: claimOf(leased, leased.Leased[0])}})
	}
	page, next, err := r.find(&apipb.FindRequest{MessageId: "m"})
	if r.must(err); len(page) != groups+1 || next != "" || !bytes.Equal(page[groups].Delivery.Message.Body, body) {
		t.Fatalf("found %d copies and the page %q, or an original without its body", len(page), next)
	}
	size := 0
	for _, hit := range page {
		size += hit.SizeVT()
	}
	if size > limits.ReplyBytes {
		t.Errorf("the reply has %d bytes", size)
	}
}

// meanwhile runs a function in the middle of a call, when that first asks whether it should stop.
type meanwhile struct {
	context.Context
	run func()
}

func (m meanwhile) Err() error {
	m.run()
	return m.Context.Err()
}

func TestAMessageThatMovesDuringItsLookUpIsFound(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	half := produce("t", &apipb.Message{Id: "moving"})
	half.GetProduce().Messages[0].Type = apipb.TopicType_TOPIC_TYPE_TRANSACTION
	r.do(half)
	ctx := meanwhile{t.Context(), sync.OnceFunc(func() {
		r.do(&statepb.Command{Kind: &statepb.Command_EndTransaction{EndTransaction: &statepb.EndTransaction{MessageId: "moving", Commit: true}}})
	})}
	page, _, err := r.Query().Find(ctx, &apipb.FindRequest{MessageId: "moving"}, func(*apipb.Found) bool { return true }, r.now)
	if r.must(err); len(page) != 1 || page[0].State != apipb.MessageState_MESSAGE_STATE_VISIBLE {
		t.Errorf("found %v", page)
	}
}

func TestALookUpStopsAmongTheMessagesOfOneID(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	for i := range 20 {
		r.do(produce(fmt.Sprint("t", i), &apipb.Message{Id: "m"}))
	}
	leased := r.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t0", Group: "g", MaxMessages: 1, InvisibleMs: 1000}}})
	r.do(&statepb.Command{Kind: &statepb.Command_Reject{Reject: claimOf(leased, leased.Leased[0])}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	read := 0
	_, _, err := r.Query().Find(ctx, &apipb.FindRequest{MessageId: "m"}, func(*apipb.Found) bool {
		read++
		cancel()
		return true
	}, r.now)
	if err == nil || read != 1 {
		t.Errorf("a look-up that was cancelled at its first record read %d, and gave %v", read, err)
	}
}

func TestEveryTimerOfABurstIsFoundAtItsOffset(t *testing.T) {
	r := newRig(t, 1<<20)
	const timers = 1500
	var messages []*apipb.Message
	for i := range timers {
		messages = append(messages, &apipb.Message{Id: fmt.Sprint(i), Keys: []string{"k"}, DueMs: new(r.now + 1000 + int64(i%3))})
	}
	r.do(produce("t", messages...))
	r.now += 2000
	r.fireDue()
	ids, found := r.ids("t"), 0
	for request := (&apipb.FindRequest{Key: "k"}); found == 0 || request.Page != ""; {
		page, next, err := r.find(request)
		r.must(err)
		for _, hit := range page {
			if found++; ids[hit.GetTopicOffset()] != hit.Delivery.Message.Id {
				t.Fatalf("%s is said to be at offset %d", hit.Delivery.Message.Id, hit.GetTopicOffset())
			}
		}
		request.Page = next
	}
	if found != timers {
		t.Errorf("found %d of %d", found, timers)
	}
}

func TestASnapshotInstallWaitsForAQueryThatReadsOutsideTheLock(t *testing.T) {
	leader, follower := newRig(t, 1024), newRig(t, 1024)
	leader.schedule("m", 3, 0)
	follower.follow(leader)
	follower.checkpoint()
	rows, err := state.Read(follower.guard.ReadOnly(), (*state.View).KVSnapshot)
	follower.must(err)
	leader.schedule("n", 3, 0)
	manifest := leader.checkpoint()
	follower.stage(leader, manifest)
	closed := make(chan error)
	time.AfterFunc(100*time.Millisecond, func() { closed <- rows.Close() })
	follower.must(errors.Join(follower.Restore(manifest), <-closed))
}
