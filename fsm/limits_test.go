package fsm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// What one client can make a command, or the leader, do.

func TestCostlyFiltersShareOneBudgetInAnEntry(t *testing.T) {
	const count = 1000
	r := newRig(t, 4<<20)
	r.fill("m", count, &apipb.Message{Properties: map[string]string{"a": "2"}})
	costly := &statepb.Filter{Sql: "a IN (" + strings.Repeat("1,", 2000) + "1)"}
	batch, _ := r.pack(pollOf("first", 1, costly), pollOf("second", 1, costly))
	r.must(r.commit(batch))
	backlogs := r.backlogs()
	if first, second := count-backlogs["first"], count-backlogs["second"]; first > count/10 || first <= second || second == 0 {
		t.Errorf("the polls looked at %d and %d messages", first, second)
	}
}

func TestOneCleanupLapsesOnlySoManySubscriptions(t *testing.T) {
	const clients, each = 8, 2000
	r := newRig(t, 4<<20)
	var names []string
	for i := range each {
		names = append(names, fmt.Sprint("n", i))
	}
	for i := range clients {
		r.do(&statepb.Command{Kind: &statepb.Command_SyncLite{SyncLite: &apipb.SyncLiteRequest{
			Topic: "t", Group: "g", ClientId: fmt.Sprint("c", i), LiteTopics: names,
		}}})
	}
	r.now += year
	cleanup, err := r.Plan().DueCleanup(r.now, func(string, string) bool { return true })
	if r.must(err); len(cleanup.Lapsed) == 0 || len(cleanup.Lapsed)*each > state.CleanupRows+each {
		t.Errorf("one cleanup names %d clients", len(cleanup.Lapsed))
	}
}

func TestALiteClientCannotTakeOverAGroupThatReadsPlainMessages(t *testing.T) {
	r := newRig(t, 4<<20)
	r.fill("m", 2, &apipb.Message{})
	r.wantLeased(r.do(pollOf("g", 1, nil)), "m0")
	if _, err := r.try(subscribeAt("g", 0)); fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION {
		t.Errorf("the sync gave %v", err)
	}
	r.wantLeased(r.do(pollOf("g", 1, nil)), "m1")
}

func TestOtherTrafficDoesNotMakeAHeldPollForgotten(t *testing.T) {
	r := newRig(t, 4<<20)
	r.fill("m", 1, &apipb.Message{})
	poll := pollOf("g", 1, nil)
	poll.RequestId = []byte("attempt")
	r.wantLeased(r.do(poll), "m0")
	for i := range 2 * state.ResultBytes / 100_000 {
		command := barrier()
		command.RequestId = fmt.Append(make([]byte, 100_000), i)
		r.do(command)
	}
	r.wantLeased(r.do(poll), "m0")
	follower := newRig(t, 1<<20)
	follower.install(r, r.checkpoint())
	follower.wantLeased(follower.do(poll), "m0")
}

func TestUnreadLiteTopicsThatAreKeptCostAnIdleClusterNoWrites(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{
		Name: "t", Config: &apipb.TopicConfig{RetentionMs: new(int64(1000)), KeepUnacked: new(true)},
	}}})
	r.fill("m", 1, &apipb.Message{LiteTopic: "a"})
	r.now += 1000
	r.expireDue()
	if r.now += 5000; r.expireDue() != 0 {
		t.Error("the lite topic is looked at again and again")
	}
	r.do(subscribeAt("g", 1, "a"))
	if r.expireDue(); r.gauges().LiteTopics != 0 {
		t.Error("the lite topic outlives its last message")
	}
}
