package fsm

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// The simulation's steps that cut a log under the timer wheel.

// loseFireCommand has another leader overwrite a fire command. It is never settled,
// so only the correction hook can arm its timers again.
func (s *simulation) loseFireCommand() {
	s.send()
	s.now += 20
	fire, _, _, err := s.Plan().DueTimers(s.now)
	if s.must(err); fire == nil {
		return
	}
	_, waiting := s.pack(&statepb.Command{Term: s.term, Kind: &statepb.Command_Fire{Fire: fire}})
	s.Truncated(s.Applied() + 1)
	if _, err := waiting[0].Wait(s.t.Context()); err == nil {
		s.t.Fatal("a fire command that was overwritten has succeeded")
	}
	s.term++
	s.drive()
	s.compare()
	s.count("fire command lost", true)
}

// depose has the leader fall behind with timers in its wheel, return by a snapshot and lead again.
func (s *simulation) depose() {
	s.send()
	s.drive()
	s.failOver()
	s.now += pick[int64](s, 1, 20, 400)
	for range 4 {
		pick(s, s.send, s.cancel, s.reschedule, s.drive)()
	}
	s.installSnapshot()
	s.failOver()
	s.drive()
	s.count("install under a wheel", true)
}

// wantNothingHealed fails if the wheel's second guard has had to do the hook's work,
// which it would else hide.
func (s *simulation) wantNothingHealed() {
	s.t.Helper()
	if s.logged.count("dropped a timer")+s.logged.count("moved a timer cursor") > 0 {
		s.t.Fatal("the wheel had to heal itself after a correction")
	}
}

// verdict keeps a simulation's failure from the test that expects it.
type verdict struct {
	testing.TB
	failure string
}

func (v *verdict) Fatal(args ...any) { v.Fatalf("%s", fmt.Sprint(args...)) }

func (v *verdict) Fatalf(format string, args ...any) {
	v.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestTheModelNoticesAMissingHook(t *testing.T) {
	t.Parallel()
	// Without the hook after a conflict timers are stranded, and after a snapshot the wheel is stale.
	for _, skipped := range []cause{causeConflict, causeSnapshot} {
		failure := ""
		for seed := uint64(1); seed <= defaultSeeds && failure == ""; seed++ {
			failure = simulateWithoutHook(t, seed, skipped)
		}
		if failure == "" {
			t.Errorf("every seed passed without the hook after a %s", skipped)
		}
		t.Logf("without the hook after a %s: %.100s", skipped, failure)
	}
}

func simulateWithoutHook(t *testing.T, seed uint64, skipped cause) (failure string) {
	v, ended := &verdict{TB: t}, make(chan struct{})
	go func() {
		defer close(ended)
		s := newSimulation(v, seed, make(events))
		for range simulationSteps {
			s.skipHook(skipped)
			s.follower.skipHook(skipped)
			s.step()
		}
	}()
	<-ended
	return v.failure
}

// skipHook takes the hook out for one cause. Only a snapshot starts a generation.
func (r *rig) skipHook(skipped cause) {
	f, seen := r.FSM, r.state.Generation
	f.correctTimers = func(cut uint64) timer.Correction {
		why := causeConflict
		if f.state.Generation != seen {
			why, seen = causeSnapshot, f.state.Generation
		}
		if why == skipped {
			return timer.Correction{}
		}
		return f.state.Timers.Correct(cut)
	}
}
