package fsm

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func (r *rig) wantPending(count uint64) {
	r.t.Helper()
	if got := r.gauges().TimersPending; got != count {
		r.t.Fatalf("%d timers are pending, want %d", got, count)
	}
}

// Neither a retry nor a later step may take a timer that was sent after the message that replaces.
func TestAReplaceOfVeryManyTimersGoesOnInSteps(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(upgrade())
	const older = 2*cancelTimers + 100
	like := &apipb.Message{DueMs: new(r.now + 1000), Keys: []string{"k"}}
	r.fill("older", older, like)
	send := produce("t", &apipb.Message{Id: "new", DueMs: like.DueMs, Keys: like.Keys, Replace: true})
	first := r.do(send).Stored[0]
	if !first.Unfinished || first.Replaced != cancelTimers+1 {
		t.Fatalf("the send gave %v", first)
	}
	r.fill("newer", 1, like)
	r.checkpoint()
	r.crash(rand.New(rand.NewPCG(1, 1)))

	retry := r.do(send).Stored[0]
	if !retry.Duplicate || !retry.Unfinished || retry.Replaced != 2*(cancelTimers+1) {
		t.Fatalf("the retry gave %v", retry)
	}
	step := &statepb.Command{Kind: &statepb.Command_Cancel{Cancel: &statepb.Cancel{
		Topic: "t", Names: []*statepb.TimerName{{KeyToken: "k", Before: first.Position, Taken: retry.Replaced}},
	}}}
	if got := r.do(step).Cancelled[0]; got.Unfinished || got.Fault != nil || got.Count != older {
		t.Fatalf("the last step gave %v", got)
	}
	r.do(step)
	r.now += 1000
	if r.fireDue(); !slices.Equal(r.ids("t"), []string{"new", "newer0"}) {
		t.Fatalf("%v fired", r.ids("t"))
	}
	r.agreesWith(newRig(t, 4<<20))
}

func TestARescheduleOfVeryManyTimersGoesOnInSteps(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(upgrade())
	r.fill("m", cancelTimers+7, &apipb.Message{DueMs: new(r.now + 1000), Keys: []string{"k"}})
	first := r.do(rescheduleKey("t", "k", 0, r.now+2000))
	last := r.do(rescheduleKey("t", "k", first.Next, r.now+2000))
	if first.Count != cancelTimers || last.Count != 7 || last.Next != 0 {
		t.Fatalf("the steps gave %v and %v", first, last)
	}
	r.now += 1999
	r.fireDue()
	r.wantPending(cancelTimers + 7)
	r.now++
	r.fireDue()
	r.wantPending(0)
}

func TestAReplaceAndARescheduleLeaveFiredTimersAlone(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(upgrade())
	const burst = 600 // Enough for the Fire to leave their rows by key.
	r.fill("fired", burst, &apipb.Message{DueMs: new(r.now + 1), Keys: []string{"a", "b"}})
	r.fill("pending", 1, &apipb.Message{DueMs: new(r.now + 9000), Keys: []string{"a", "b"}})
	r.now++
	if r.fireDue(); !r.state.Timers.HasStaleKeys() {
		t.Fatal("the burst left no stale row")
	}
	moved := r.do(rescheduleKey("t", "a", 0, r.now+5000)).Count
	replaced := r.do(produce("t", &apipb.Message{Id: "new", DueMs: new(r.now + 10), Keys: []string{"b"}, Replace: true})).Stored[0].Replaced
	if moved != 1 || replaced != 1 {
		t.Fatalf("moved %d and replaced %d", moved, replaced)
	}
	r.cleanUpDue()
	r.now += 10_000
	if r.fireDue(); !slices.Equal(r.ids("t")[burst:], []string{"new"}) {
		t.Fatalf("after the burst came %v", r.ids("t")[burst:])
	}
	r.agreesWith(newRig(t, 4<<20))
}

func TestReplacingAndMovingByKeyNeedLevel3(t *testing.T) {
	for _, command := range []*statepb.Command{
		produce("t", &apipb.Message{Id: "a"}, &apipb.Message{Id: "b", DueMs: new(int64(1)), Keys: []string{"k"}, Replace: true}),
		{Kind: &statepb.Command_Cancel{Cancel: &statepb.Cancel{Names: []*statepb.TimerName{{KeyToken: "k", Before: 1}}}}},
		rescheduleKey("t", "k", 0, 1),
	} {
		if level := LevelOf(command); level != 3 {
			t.Errorf("%v has level %d", command, level)
		}
	}
}
