package timer

import (
	"errors"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
)

// In these tests the rig fails if heal logs anything, so the hook alone must do the work.

// saved is the replicated state at one point of some history.
type saved struct {
	dir string
	// cut is where the commit log ended.
	cut uint64
}

func (r *rig) save() saved {
	r.Flush()
	state := saved{dir: filepath.Join(r.t.TempDir(), "saved"), cut: r.position + 1}
	if err := errors.Join(r.kv.Commit(), r.kv.Save(state.dir)); err != nil {
		r.t.Fatal(err)
	}
	return state
}

// install replaces the state under the wheel, as the state machine does. Positions from the cut on are used again.
func (r *rig) install(state saved) Correction {
	if err := r.kv.Load(state.dir); err != nil {
		r.t.Fatal(err)
	}
	r.Load()
	r.position = state.cut - 1
	return r.Correct(state.cut)
}

// wantFired drives the store until nothing is due. No command may ask for a timer that is not there.
func (r *rig) wantFired(now int64, want ...Timer) {
	r.t.Helper()
	var fired []Timer
	for batch, _ := r.Plan(now); batch != nil; batch, _ = r.Plan(now) {
		planned, got := 0, r.apply(batch)
		for _, share := range batch.Shares {
			planned += share.Count
		}
		if fired = append(fired, got...); planned != len(got) {
			r.t.Fatalf("at %d a command for %d timers fired %d", now, planned, len(got))
		}
	}
	positions := func(timers []Timer) (sorted []uint64) {
		for _, t := range timers {
			sorted = append(sorted, t.Position)
		}
		slices.Sort(sorted)
		return sorted
	}
	if got, want := positions(fired), positions(want); !slices.Equal(got, want) {
		r.t.Fatalf("at %d the timers at %v fired, want %v", now, got, want)
	}
}

func (r *rig) wantCorrection(got, want Correction) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("Correct found %+v, want %+v", got, want)
	}
}

func TestCorrectPurgesTimersThatWereCut(t *testing.T) {
	r := newRig(t, 0)
	first, last := r.add(1, start+10), r.add(1, start+30)
	state := r.save()
	r.add(1, start+5)
	r.add(1, start+20)
	r.add(2, start+20)
	r.add(1, start+60_000)
	r.wantFired(start)

	r.wantCorrection(r.install(state), Correction{Purged: 3})
	if r.inWheel() != 2 || r.wheel.occupied != 1 {
		t.Fatalf("the wheel holds %d timers of %d topics", r.inWheel(), r.wheel.occupied)
	}
	reused := r.add(1, start+25)
	r.wantFired(start+20, first)
	r.wantFired(start+60_000, reused, last)
}

func TestCorrectPurgesTimersThatASnapshotHasEnded(t *testing.T) {
	r := newRig(t, 0)
	r.add(1, start) // It has fired in the snapshot.
	kept, cancelled, moved := r.add(1, start+10), r.add(1, start+20), r.add(1, start+30)
	behind := r.save()
	r.Fire(1, start, 1)
	r.disturb(cancelled.Position, 0, true, nil)
	r.disturb(moved.Position, start+50, false, map[uint64]int64{})
	unseen := r.add(1, start+15)
	ahead := r.save()
	r.install(behind)
	r.wantFired(start - 1)

	r.wantCorrection(r.install(ahead), Correction{Purged: 3})
	r.wantFired(start+49, kept, unseen)
	r.wantFired(start+50, moved)
}

func TestCorrectRearmsTimersWhoseCommandWasLost(t *testing.T) {
	r := newRig(t, 0)
	flying := []Timer{r.add(1, start), r.add(1, start), r.add(2, start)}
	later := r.add(1, start+1)
	r.Plan(start)
	r.wantFired(start)

	r.wantCorrection(r.Correct(r.position+1), Correction{Rearmed: 3})
	r.wantCorrection(r.Correct(r.position+1), Correction{})
	r.wantFired(start, flying...)
	r.wantFired(start+1, later)
}

func TestCorrectClampsTheCursorsToTimersThatArePendingAgain(t *testing.T) {
	r := newRig(t, 0)
	timers := []Timer{r.add(1, start), r.add(1, start+1), r.add(1, start+2)}
	state := r.save()
	r.wantFired(start+2, timers...)

	r.wantCorrection(r.install(state), Correction{})
	r.wantFired(start+2, timers...)
}

func TestCorrectGoesByTheSnapshotsPause(t *testing.T) {
	r := newRig(t, 0)
	timer := r.add(1, start+1)
	running := r.save()
	r.Pause(1, true)
	paused := r.save()
	r.install(running)
	r.wantFired(start)

	r.install(paused)
	r.wantFired(start + 1)
	r.install(running)
	r.wantFired(start+1, timer)
}

func TestCorrectWakesTheDriver(t *testing.T) {
	r := newRig(t, 0)
	r.add(1, start)
	r.Plan(start)
	select {
	case <-r.Wake():
	default:
	}
	r.Correct(r.position + 1)
	select {
	case <-r.Wake():
	default:
		t.Fatal("the driver sleeps on, with a timer due")
	}
}

// The state jumps back, ahead and across between histories, with commands in flight
// that are never settled. What fires must depend on the state alone.
func TestLongCorrectLeavesNothingOfAnotherHistory(t *testing.T) {
	type history struct {
		saved
		pending map[uint64]Timer
	}
	for _, capacity := range []int{1, 0} {
		r, random := newRig(t, capacity), rand.New(rand.NewPCG(4, 4))
		pending := map[uint64]Timer{}
		histories, found := []history{{r.save(), map[uint64]Timer{}}}, Correction{}
		for now := int64(start); now < start+30_000; now += random.Int64N(200) {
			for range random.IntN(30) {
				timer := r.add(random.Uint64N(3), now+random.Int64N(2500))
				pending[timer.Position] = timer
			}
			if timer, exists := pending[r.position-random.Uint64N(100)]; exists {
				if _, err := r.Cancel(timer.Topic, timer.Position, Memory{Clock: 1, Millis: 1}); err != nil {
					t.Fatal(err)
				}
				delete(pending, timer.Position)
			}
			switch random.IntN(12) {
			case 0:
				histories = append(histories[max(0, len(histories)-3):], history{r.save(), maps.Clone(pending)})
			case 1:
				r.Plan(now)
				other := histories[random.IntN(len(histories))]
				correction := r.install(other.saved)
				pending, found = maps.Clone(other.pending), Correction{found.Purged + correction.Purged, found.Rearmed + correction.Rearmed}
			}
			var due []Timer
			for position, timer := range pending {
				if timer.Due <= now {
					due = append(due, timer)
					delete(pending, position)
				}
			}
			r.wantFired(now, due...)
		}
		if found.Purged == 0 || found.Rearmed == 0 || r.Pending() != uint64(len(pending)) {
			t.Fatalf("capacity %d: the corrections found %+v, and left %d timers of %d", capacity, found, r.Pending(), len(pending))
		}
	}
}
