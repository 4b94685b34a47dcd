package fsm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func joinRosterOf(group, client string, subscriptions ...*statepb.Subscription) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_JoinRoster{
		JoinRoster: &statepb.JoinRoster{Group: group, Consumer: &statepb.Consumer{ClientId: client, Subscriptions: subscriptions}},
	}}
}

func lockRetryQueue(client string, unlockThrough *uint64) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_LockQueues{
		LockQueues: &statepb.LockQueues{Group: "g", ClientId: client, Queues: []*statepb.QueueName{{}}, Unlock: unlockThrough != nil, Through: unlockThrough},
	}}
}

func TestARestoreClearsTheRosterAndARecoveryKeepsIt(t *testing.T) {
	t.Parallel()
	for restoredAt, kept := range map[time.Time]int{time.UnixMilli(epoch): 0, {}: 1} {
		r := newRig(t, 1024)
		r.do(upgrade())
		r.do(joinRosterOf("g", "a", &statepb.Subscription{Topic: "t"}))
		r.do(lockRetryQueue("a", nil))
		r.checkpoint()
		r.must(r.Close())
		var err error
		r.snapshot, err = Fork(r.folder, ForkConfig{Manifest: r.snapshot, RestoredAt: restoredAt})
		r.must(err)
		r.open()
		if members, locks := r.state.Roster.Counts(); members != kept || locks != kept || len(r.state.Roster.Readers("t")) != kept {
			t.Errorf("restored at %v: %d members and %d locks are left, want %d", restoredAt, members, locks, kept)
		}
	}
}

func TestALateUnlockLeavesALaterLock(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1024)
	r.do(upgrade())
	r.do(joinRosterOf("g", "a"))
	first, second := r.do(lockRetryQueue("a", nil)).Index, r.do(lockRetryQueue("a", nil)).Index
	r.do(lockRetryQueue("a", &first))
	if len(r.do(lockRetryQueue("b", nil)).Locked) > 0 {
		t.Fatal("an unlock freed a lock that was granted after it was sent")
	}
	r.do(lockRetryQueue("a", &second))
	if len(r.do(lockRetryQueue("b", nil)).Locked) == 0 {
		t.Fatal("an unlock left its own lock")
	}
}

func TestTheRosterIsBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1024)
	r.do(upgrade())
	group, table := r.do(joinRosterOf("g", "a")).GroupId, r.state.Roster
	wantFull := func(command *statepb.Command, part string) {
		t.Helper()
		if _, err := r.try(command); fault.CodeOf(err) != apipb.Code_LIMIT_REACHED || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want a refusal with %q", err, part)
		}
	}
	// Commands would take much longer to fill the table.
	for i := 1; i < roster.ConsumersInCluster; i++ {
		id := group
		if i >= roster.ConsumersInGroup {
			id = 1<<32 + uint64(i/16)
		}
		table.Put(&statepb.Consumer{GroupId: id, ClientId: fmt.Sprint(i)}, 0)
	}
	wantFull(joinRosterOf("g", "b"), "2000 classic consumers")
	wantFull(joinRosterOf("h", "b"), "50000 classic consumers")
	r.do(joinRosterOf("g", "a", &statepb.Subscription{Topic: "t"}))

	huge := &statepb.Consumer{GroupId: group, ClientId: "a", Subscriptions: []*statepb.Subscription{{Filter: &statepb.Filter{Sql: string(make([]byte, roster.ConsumerBytes))}}}}
	if err := table.CheckRoom("g", huge); fault.CodeOf(err) != apipb.Code_LIMIT_REACHED {
		t.Errorf("subscriptions past the limit gave %v", err)
	}
}
