package fsm

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func (r *rig) cleanUpDue() (commands int) {
	r.t.Helper()
	for ; commands < 100; commands++ {
		cleanup, err := r.Plan().DueCleanup(r.now, nil)
		if r.must(err); cleanup == nil {
			return commands
		}
		r.do(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}})
	}
	r.t.Fatal("cleanup never ends")
	return commands
}

func TestCleanupDropsABurstsKeysOnceItHasFired(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(upgrade())
	r.checkpoint()
	r.crash(rand.New(rand.NewPCG(1, 1)))
	r.fill("m", 9000, &apipb.Message{DueMs: new(r.now + 1), Keys: []string{"k"}})
	r.now += 1000
	fire, settle, _, err := r.Plan().DueTimers(r.now)
	r.must(err)
	r.do(&statepb.Command{Kind: &statepb.Command_Fire{Fire: fire}})
	if settle(); r.cleanUpDue() != 0 {
		t.Fatal("a cleanup held up the burst")
	}
	r.fireDue()
	r.checkpoint()
	r.crash(rand.New(rand.NewPCG(1, 1)))
	if commands := r.cleanUpDue(); commands != 3 || strings.ContainsAny(r.tables(), "fk") {
		t.Fatalf("after %d cleanups the tables %q have rows", commands, r.tables())
	}
	r.agreesWith(newRig(t, 4<<20))
}

func TestStaleKeysCountAsWorkOfACancel(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(upgrade())
	r.fill("fired", cancelTimers*3/4, &apipb.Message{DueMs: new(r.now + 1), Keys: []string{"a", "b"}})
	pending := r.do(produce("t", &apipb.Message{Id: "pending", DueMs: new(r.now + 9000), Keys: []string{"b"}})).Stored[0]
	r.now++
	r.fireDue()
	cancel := &statepb.Command{Kind: &statepb.Command_Cancel{Cancel: &statepb.Cancel{
		Topic: "t", Names: []*statepb.TimerName{{KeyToken: "a"}, {KeyToken: "b"}},
	}}}
	if got := r.do(cancel).Cancelled; got[0].NotPending != statepb.NotPending_NOT_PENDING_KEY_UNUSED || !got[1].Unfinished {
		t.Fatalf("the first step gave %v", got)
	}
	if got := r.do(cancel).Cancelled[1]; got.Unfinished || got.Count != 1 || got.Position != pending.Position {
		t.Fatalf("the second step gave %v", got)
	}
}
