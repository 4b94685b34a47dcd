package fsm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
	"github.com/ferrymq/ferry/timer"
)

func timers(prefix string, count int, due int64) (messages []*apipb.Message, ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprintf("%s-%03d", prefix, i))
		messages = append(messages, &apipb.Message{Id: ids[i], DueMs: new(epoch + due)})
	}
	return messages, ids
}

func (r *rig) schedule(prefix string, count int, due int64) []string {
	r.t.Helper()
	messages, ids := timers(prefix, count, due)
	r.do(produce("t", messages...))
	return ids
}

func (r *rig) wantTopic(pending uint64, want ...[]string) {
	r.t.Helper()
	if got := r.ids("t"); !slices.Equal(got, slices.Concat(want...)) {
		r.t.Fatalf("the topic holds %v, want %v", got, want)
	}
	if got := r.gauges().TimersPending; got != pending {
		r.t.Fatalf("%d timers are pending, want %d", got, pending)
	}
}

func wantUnknownNow(t *testing.T, requests ...*proposal.Request) {
	t.Helper()
	for _, request := range requests {
		select {
		case <-request.Done():
		case <-time.After(30 * time.Second):
			t.Fatal("a stale request is still waiting")
		}
		if _, err := request.Wait(t.Context()); fault.CodeOf(err) != apipb.Code_OUTCOME_UNKNOWN {
			t.Fatalf("a stale request got %v, want an unknown outcome", err)
		}
	}
}

// cutUnderTimers cuts the commit log under timers in every state: fired since
// the checkpoint, in a fire command in flight, in the wheel, and on disk only.
func cutUnderTimers(t *testing.T, prepare func(*rig)) (r *rig, kept []string, settle func()) {
	r = newRig(t, 1024)
	prepare(r)
	kept = slices.Concat(r.schedule("kept-fired", 5, 100), r.schedule("kept-flying", 5, 200), r.schedule("kept-near", 5, 500))
	kept = append(kept, r.schedule("kept-far", 5, 60_000)...)
	manifest := r.checkpoint()
	end := r.state.Log().End()

	r.schedule("cut-flying", 5, 150)
	r.schedule("cut-near", 5, 400)
	r.schedule("cut-far", 5, 50_000)
	r.now = epoch + 100
	r.fireDue()
	r.now = epoch + 200
	fire, settle, _, err := r.Plan().DueTimers(r.now)
	if err != nil || fire.GetShares()[0].Count != 10 {
		t.Fatalf("the fire command is %v, %v; want 10 timers", fire, err)
	}
	_, waiting := r.pack(&statepb.Command{Term: 1, Kind: &statepb.Command_Fire{Fire: fire}}, produce("t", &apipb.Message{Id: "unanswered"}))

	r.install(r, manifest)
	if got := r.state.Log().End(); got != end || r.corrections(causeSnapshot) != 1 {
		t.Fatalf("the commit log ends at %d after %d corrections; want %d after 1", got, r.corrections(causeSnapshot), end)
	}
	wantUnknownNow(t, waiting...)
	return r, kept, settle
}

func TestCutLogStrandsNoTimer(t *testing.T) {
	// The lost command is never settled: only the hook can arm its timers again.
	r, kept, _ := cutUnderTimers(t, func(*rig) {})
	if commands := r.fireDue(); commands != 1 {
		t.Fatalf("%d fire commands, want 1", commands)
	}
	r.wantTopic(10, kept[:10])

	// These take the positions that were cut, behind where the cursors stood.
	fresh := r.schedule("fresh", 20, 300)
	r.now = epoch + 500
	r.fireDue()
	r.wantTopic(5, kept[:10], fresh, kept[10:15])
	if r.logged.count("[WARN]") != 0 || r.logged.count("timers_purged=10 timers_rearmed=5 requests_released=2") != 1 {
		t.Fatalf("the hook left work for the second guard:\n%s", r.logged.text.String())
	}

	r.crash(rand.New(rand.NewPCG(1, 2)))
	r.now = epoch + 60_000
	r.fireDue()
	r.wantTopic(0, kept[:10], fresh, kept[10:])
	r.agreesWith(newRig(t, 4096))
}

func TestCursorsHealWithoutTheHook(t *testing.T) {
	r, kept, settle := cutUnderTimers(t, func(r *rig) {
		r.correctTimers = func(uint64) timer.Correction { return timer.Correction{} }
	})
	settle()
	commands := r.fireDue()
	r.wantTopic(10, kept[:10])

	// Only dead timers are due now, and they cost no command.
	r.now = epoch + 450
	commands += r.fireDue()
	fresh := r.schedule("fresh", 20, 460)
	for _, r.now = range []int64{epoch + 500, epoch + 60_000, epoch + 61_000} {
		commands += r.fireDue()
	}
	r.wantTopic(0, kept[:10], fresh, kept[10:])
	if commands != 3 {
		t.Fatalf("%d fire commands, want one for each of the 3 times at which live timers were due", commands)
	}
	if dropped := r.logged.count("dropped a timer"); dropped != 10 {
		t.Fatalf("10 dead timers were logged %d times:\n%s", dropped, r.logged.text.String())
	}
}

func TestLoadingCursorHealsWithoutTheHook(t *testing.T) {
	r := newRig(t, 1024)
	r.correctTimers = func(uint64) timer.Correction { return timer.Correction{} }
	ids := r.schedule("timer", 5, 100)
	manifest := r.checkpoint()
	r.now = epoch + 100
	r.fireDue()

	// They are pending again, behind the cursor, and nothing else is due.
	r.install(r, manifest)
	r.now += 250
	r.fireDue()
	r.wantTopic(0, ids)
}

func TestReadPastTheCutFailsAtOnceAndIsLoggedOnce(t *testing.T) {
	r := newRig(t, 1024)
	r.do(produce("t", &apipb.Message{Id: "kept"}))
	manifest := r.checkpoint()
	dead := &statepb.Leased{Position: r.do(produce("t", &apipb.Message{Id: "cut"})).Stored[0].Position}
	r.install(r, manifest)
	for range 3 {
		if delivery, err := r.Query().Read(1, dead); fault.CodeOf(err) != apipb.Code_DAMAGED || !strings.Contains(err.Error(), "outside the commit log") {
			t.Fatalf("read %v, %v", delivery, err)
		}
	}
	if logged := r.logged.count("cannot read a message"); logged != 1 {
		t.Fatalf("logged %d times, want once", logged)
	}
}

func TestDeadReferenceInReplicatedStateStopsTheNode(t *testing.T) {
	r := newRig(t, 1024)
	topic := r.do(produce("t", &apipb.Message{Id: "a"})).TopicId
	r.state.Timers.Add(timer.Timer{Topic: topic, Due: epoch, Position: 1 << 30, Length: 10})
	fire, _, _, err := r.Plan().DueTimers(r.now)
	r.must(err)
	batch, _ := r.pack(&statepb.Command{Kind: &statepb.Command_Fire{Fire: fire}})
	if err := r.commit(batch); err == nil || !strings.Contains(err.Error(), "damaged state") {
		t.Fatalf("apply returned %v", err)
	}
}

func TestConflictCutsNothingAndReleasesOnlyStaleRequests(t *testing.T) {
	r := newRig(t, 1024)
	ids := r.schedule("timer", 3, 100)
	r.now = epoch + 100
	fire, _, _, err := r.Plan().DueTimers(r.now)
	r.must(err)
	lost, stale := r.pack(&statepb.Command{Term: 1, Kind: &statepb.Command_Fire{Fire: fire}}, barrier())
	end := r.state.Log().End()

	// Raft's goroutine must get on while apply is busy.
	r.guard.Lock()
	r.Truncated(r.Applied() + 1)
	later, current := r.pack(barrier())
	r.guard.Unlock()

	wantUnknownNow(t, stale...)
	lost.Fail(errors.New("a second answer, which would panic"))
	r.term = 3
	r.must(r.commit(later))
	if _, err := current[0].Wait(t.Context()); err != nil || r.state.Log().End() != end || r.corrections(causeConflict) != 1 {
		t.Fatalf("the later request got %v; the log ends at %d, and ended at %d", err, r.state.Log().End(), end)
	}
	r.fireDue()
	r.wantTopic(0, ids)
}

func TestConflictInAppliedEntriesIsFatal(t *testing.T) {
	r := newRig(t, 1024)
	r.do(barrier())
	_, waiting := r.pack(barrier())
	r.Truncated(r.Applied())
	wantUnknownNow(t, waiting...)
	if err := r.Apply(nil); err == nil {
		t.Fatal("the node carries on")
	}
}

func TestOnlyAnUncleanStopIsACrash(t *testing.T) {
	r := newRig(t, 1024)
	restart := func(wantCrashes int) {
		t.Helper()
		r.must(r.Close())
		r.open()
		r.must(r.Apply(r.entries))
		if got := r.corrections(causeCrash); got != wantCrashes {
			t.Fatalf("%d crash corrections, want %d", got, wantCrashes)
		}
	}
	ids := r.schedule("a", 2, 0)
	r.checkpoint()
	restart(0)
	more := r.schedule("b", 2, 0)
	restart(1)
	r.wantTopic(0, ids, more)
}

func TestFailedWriteInABatchDoublesNoTimer(t *testing.T) {
	// The batch spans several segments. Fail at each boundary in turn.
	for boundary := 1; boundary <= 4; boundary++ {
		r := newRig(t, 4096)
		first := r.schedule("first", 5, 1000)
		r.checkpoint()
		second := r.schedule("second", 5, 1000)
		messages, batchIDs := timers("batch", 90, 1000)

		r.disk.allocationsUntilFailure = boundary
		before := r.state.Log().End()
		batch, waiting := r.pack(produce("t", messages...))
		if err := r.commit(batch); !errors.Is(err, syscall.ENOSPC) || r.state.Log().End() == before {
			t.Fatalf("apply returned %v, having written %d bytes; want a failure in mid-batch", err, r.state.Log().End()-before)
		}
		wantUnknownNow(t, waiting...)
		if err := r.Apply(r.entries); err == nil {
			t.Fatal("the entry was tried again on top of its own first half")
		}

		// A process that only ended keeps every page that it wrote.
		r.must(r.Close())
		r.open()
		r.must(r.Apply(r.entries))
		r.wantTopic(100)
		// The sender heard nothing, so it sends the batch again, with more.
		extra, extraIDs := timers("extra", 2, 1000)
		r.do(produce("t", append(messages, extra...)...))
		r.wantTopic(102)

		r.now = epoch + 1000
		fire, settle, _, err := r.Plan().DueTimers(r.now)
		r.must(err)
		for range 2 {
			r.do(&statepb.Command{Term: 1, Kind: &statepb.Command_Fire{Fire: fire}})
		}
		settle()
		r.fireDue()
		r.wantTopic(0, first, second, batchIDs, extraIDs)
		r.agreesWith(newRig(t, 1<<20))
	}
}
