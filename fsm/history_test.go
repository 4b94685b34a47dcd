package fsm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func (r *rig) take(group string, count uint32) (claims []*statepb.Claim) {
	r.t.Helper()
	result := r.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: "t", Group: group, Holder: "ann", MaxMessages: count, InvisibleMs: 1000,
	}}})
	for _, leased := range result.Leased {
		claims = append(claims, claimOf(result, leased))
	}
	return claims
}

func ackOf(claims ...*statepb.Claim) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: claims}}}
}

// cursorRows lists what the KV store has of the cursors' leases, outcomes and histories.
func (r *rig) cursorRows() (rows []string) {
	r.state.Flush()
	r.state.KV.ScanPrefix(kv.TableCursorItems.Key(), func(key kv.Key, value []byte) bool {
		rows = append(rows, fmt.Sprintf("%c %x %x", key[16], key[17:], value))
		return true
	})
	return rows
}

func (r *rig) historyRows() int {
	return len(slices.DeleteFunc(r.cursorRows(), func(row string) bool { return !strings.HasPrefix(row, "a") }))
}

func (r *rig) findID(id string) []query.Hit {
	r.t.Helper()
	found, _, err := r.find(&apipb.FindRequest{MessageId: id})
	r.must(err)
	return found
}

// Feature level 1 keeps no history, so it is the measure.
func TestAMessageAckedAtItsFirstAttemptCostsNoHistory(t *testing.T) {
	cost := func(upgraded bool) (leased, acked []string, written int64) {
		r := newRig(t, 1<<20)
		if upgraded {
			r.do(upgrade())
		}
		r.schedule("m", 200, 0)
		r.do(ackOf(r.take("g", 1)...))
		before := r.state.KV.DirtyBytes()
		r.do(ackOf(r.take("g", 100)...))
		written = r.state.KV.DirtyBytes() - before
		claims := r.take("g", 100)
		r.do(&statepb.Command{Kind: &statepb.Command_ChangeInvisible{ChangeInvisible: &statepb.ChangeInvisible{Claim: claims[0], InvisibleMs: 2000}}})
		leased = r.cursorRows()
		r.now += 5000
		r.do(ackOf(claims...))
		return leased, r.cursorRows(), written
	}
	wantLeased, wantAcked, wantWritten := cost(false)
	leased, acked, written := cost(true)
	if len(leased) < 99 || !slices.Equal(leased, wantLeased) || !slices.Equal(acked, wantAcked) || written != wantWritten {
		t.Fatalf("wrote %d bytes, want %d; the rows are\n%q and then %q, want\n%q and then %q", written, wantWritten, leased, acked, wantLeased, wantAcked)
	}
}

func TestAHistoryKeepsItsFirstAndLastEvents(t *testing.T) {
	const failures = 2000
	r := newRig(t, 1<<20)
	r.do(upgrade())
	r.do(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{
		Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(failures + 1))},
	}}})
	id := r.schedule("m", 1, 0)[0]
	for range failures {
		r.take("g", 1)
		r.now += 1000
	}
	r.do(ackOf(r.take("g", 1)...))
	history := r.findID(id)[0].Fates[0].History
	var attempts []uint32
	for _, event := range history.Events {
		attempts = append(attempts, event.Attempt)
	}
	want := []uint32{1, 2, 3, 4, 1990, 1991, 1992, 1993, 1994, 1995, 1996, 1997, 1998, 1999, 2000, 2001}
	if !slices.Equal(attempts, want) || history.Omitted != failures+1-16 || r.historyRows() != 1 {
		t.Fatalf("the history has %d rows, the attempts %v and %d omitted", r.historyRows(), attempts, history.Omitted)
	}
}

func TestAHistoryGoesWithItsMessage(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	r.schedule("m", 10, 0)
	r.take("g", 10)
	r.now += 1000
	claims := r.take("g", 10)
	expire := func(want int, acked ...*statepb.Claim) {
		t.Helper()
		r.do(ackOf(acked...))
		r.now += year
		if r.expireDue(); r.historyRows() != want {
			t.Fatalf("%d histories are left, want %d", r.historyRows(), want)
		}
	}
	expire(10)
	expire(8, claims[:2]...)
	// Retention sweeps past the unfinished ones, and comes back for them.
	expire(2, claims[4:]...)
	expire(1, claims[3])
	expire(0, claims[2])
}

func TestARemovedMessageIsFoundAlikeOnEveryReplicaAndThenFreesItsDisk(t *testing.T) {
	r, uncompacted := newRig(t, 32<<10), newRig(t, 64<<20)
	r.do(upgrade())
	messages, ids := timers("timer", 2000, year)
	for _, message := range messages {
		message.Keys, message.Tag = []string{"k"}, "tag"
	}
	r.do(produce("t", messages...))
	_, whole := r.diskUse(snapshot.CommitLogDir)
	r.do(produce("t", &apipb.Message{Id: "last", DueMs: new(int64(epoch + year)), Keys: []string{"k"}, Replace: true}))
	r.leaveDedupWindow()
	r.compactAll()
	_, remembered := r.diskUse(snapshot.CommitLogDir)
	uncompacted.follow(r)
	uncompacted.now = r.now
	got, want := r.findID(ids[0]), uncompacted.findID(ids[0])
	if len(got) != 1 || got[0].Removal != apipb.Removal_REMOVAL_REPLACED || !proto.Equal(got[0].Found, want[0].Found) {
		t.Fatalf("found %v, and on the other replica %v", got, want)
	}

	r.now += hour
	r.do(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: &statepb.Cleanup{}}})
	r.compactAll()
	if _, left := r.diskUse(snapshot.CommitLogDir); remembered > whole/2 || left > 33<<10 || left >= remembered || len(r.findID(ids[0])) > 0 {
		t.Fatalf("the commit log went from %d bytes to %d, and then to %d", whole, remembered, left)
	}
	r.agreesWith(uncompacted)
}

func TestADeadLetterFromBeforeAnUpgradeIsKnownToBeDeleted(t *testing.T) {
	r := newRig(t, 1<<20)
	id := r.schedule("m", 1, 0)[0]
	r.do(&statepb.Command{Kind: &statepb.Command_Reject{Reject: r.take("g", 1)[0]}})
	r.do(upgrade())
	page, err := r.Query().DeadLetters(&apipb.DeadLettersRequest{Group: "g"})
	r.must(err)
	r.do(&statepb.Command{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: &statepb.TakeDeadLetters{
		GroupId: page.GroupID, TopicId: page.TopicID, Offsets: []uint64{0},
	}}})
	r.now += 2 * hour
	if found := r.findID(id); len(found) != 1 || found[0].Fates[0].State != apipb.GroupState_GROUP_STATE_DELETED {
		t.Fatalf("found %v", found)
	}
}
