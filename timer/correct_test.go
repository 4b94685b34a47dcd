package timer

import (
	"errors"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
)

// In these tests the bench fails if heal logs anything, so the hook alone must do the work.

// saved is the replicated state at one point of some history.
type saved struct {
	dir string
	// cut is where the commit log ended.
	cut uint64
}

func (b *bench) save() saved {
	b.Flush()
	state := saved{dir: filepath.Join(b.t.TempDir(), "saved"), cut: b.position + 1}
	if err := errors.Join(b.kv.Commit(), b.kv.Save(state.dir)); err != nil {
		b.t.Fatal(err)
	}
	return state
}

// install replaces the state under the wheel, as the state machine does. Positions from the cut on are used again.
func (b *bench) install(state saved) Correction {
	if err := b.kv.Load(state.dir); err != nil {
		b.t.Fatal(err)
	}
	b.Load()
	b.position = state.cut - 1
	return b.Correct(state.cut)
}

// wantFired drives the store until nothing is due. No command may ask for a timer that is not there.
func (b *bench) wantFired(now int64, want ...Timer) {
	b.t.Helper()
	var fired []Timer
	for batch, _ := b.Plan(now); batch != nil; batch, _ = b.Plan(now) {
		planned, got := 0, b.apply(batch)
		for _, share := range batch.Shares {
			planned += share.Count
		}
		if fired = append(fired, got...); planned != len(got) {
			b.t.Fatalf("at %d a command for %d timers fired %d", now, planned, len(got))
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
		b.t.Fatalf("at %d the timers at %v fired, want %v", now, got, want)
	}
}

func (b *bench) wantCorrection(got, want Correction) {
	b.t.Helper()
	if got != want {
		b.t.Fatalf("Correct found %+v, want %+v", got, want)
	}
}

func TestCorrectPurgesTimersThatWereCut(t *testing.T) {
	b := newBench(t, 0)
	first, last := b.add(1, start+10), b.add(1, start+30)
	state := b.save()
	b.add(1, start+5)
	b.add(1, start+20)
	b.add(2, start+20)
	b.add(1, start+60_000)
	b.wantFired(start)

	b.wantCorrection(b.install(state), Correction{Purged: 3})
	if b.inWheel() != 2 || b.wheel.occupied != 1 {
		t.Fatalf("the wheel holds %d timers of %d topics", b.inWheel(), b.wheel.occupied)
	}
	reused := b.add(1, start+25)
	b.wantFired(start+20, first)
	b.wantFired(start+60_000, reused, last)
}

func TestCorrectPurgesTimersThatASnapshotHasEnded(t *testing.T) {
	b := newBench(t, 0)
	b.add(1, start) // It has fired in the snapshot.
	kept, cancelled, moved := b.add(1, start+10), b.add(1, start+20), b.add(1, start+30)
	behind := b.save()
	b.Fire(1, start, 1)
	b.disturb(cancelled.Position, 0, true, nil)
	b.disturb(moved.Position, start+50, false, map[uint64]int64{})
	unseen := b.add(1, start+15)
	ahead := b.save()
	b.install(behind)
	b.wantFired(start - 1)

	b.wantCorrection(b.install(ahead), Correction{Purged: 3})
	b.wantFired(start+49, kept, unseen)
	b.wantFired(start+50, moved)
}

func TestCorrectRearmsTimersWhoseCommandWasLost(t *testing.T) {
	b := newBench(t, 0)
	flying := []Timer{b.add(1, start), b.add(1, start), b.add(2, start)}
	later := b.add(1, start+1)
	b.Plan(start)
	b.wantFired(start)

	b.wantCorrection(b.Correct(b.position+1), Correction{Rearmed: 3})
	b.wantCorrection(b.Correct(b.position+1), Correction{})
	b.wantFired(start, flying...)
	b.wantFired(start+1, later)
}

func TestCorrectClampsTheCursorsToTimersThatArePendingAgain(t *testing.T) {
	b := newBench(t, 0)
	timers := []Timer{b.add(1, start), b.add(1, start+1), b.add(1, start+2)}
	state := b.save()
	b.wantFired(start+2, timers...)

	b.wantCorrection(b.install(state), Correction{})
	b.wantFired(start+2, timers...)
}

func TestCorrectGoesByTheSnapshotsPause(t *testing.T) {
	b := newBench(t, 0)
	timer := b.add(1, start+1)
	running := b.save()
	b.Pause(1, true)
	paused := b.save()
	b.install(running)
	b.wantFired(start)

	b.install(paused)
	b.wantFired(start + 1)
	b.install(running)
	b.wantFired(start+1, timer)
}

func TestCorrectWakesTheDriver(t *testing.T) {
	b := newBench(t, 0)
	b.add(1, start)
	b.Plan(start)
	select {
	case <-b.Wake():
	default:
	}
	b.Correct(b.position + 1)
	select {
	case <-b.Wake():
	default:
		t.Fatal("the driver sleeps on, with a timer due")
	}
}

// The state jumps back, ahead and across between histories, with commands in flight
// that are never settled. What fires must depend on the state alone.
func TestCorrectLeavesNothingOfAnotherHistory(t *testing.T) {
	type history struct {
		saved
		pending map[uint64]Timer
	}
	for _, capacity := range []int{1, 0} {
		b, random := newBench(t, capacity), rand.New(rand.NewPCG(4, 4))
		pending := map[uint64]Timer{}
		histories, found := []history{{b.save(), map[uint64]Timer{}}}, Correction{}
		for now := int64(start); now < start+30_000; now += random.Int64N(200) {
			for range random.IntN(30) {
				timer := b.add(random.Uint64N(3), now+random.Int64N(2500))
				pending[timer.Position] = timer
			}
			if timer, exists := pending[b.position-random.Uint64N(100)]; exists {
				if _, err := b.Cancel(timer.Topic, timer.Position, Memory{Clock: 1, Millis: 1}); err != nil {
					t.Fatal(err)
				}
				delete(pending, timer.Position)
			}
			switch random.IntN(12) {
			case 0:
				histories = append(histories[max(0, len(histories)-3):], history{b.save(), maps.Clone(pending)})
			case 1:
				b.Plan(now)
				other := histories[random.IntN(len(histories))]
				correction := b.install(other.saved)
				pending, found = maps.Clone(other.pending), Correction{found.Purged + correction.Purged, found.Rearmed + correction.Rearmed}
			}
			var due []Timer
			for position, timer := range pending {
				if timer.Due <= now {
					due = append(due, timer)
					delete(pending, position)
				}
			}
			b.wantFired(now, due...)
		}
		if found.Purged == 0 || found.Rearmed == 0 || b.Pending() != uint64(len(pending)) {
			t.Fatalf("capacity %d: the corrections found %+v, and left %d timers of %d", capacity, found, b.Pending(), len(pending))
		}
	}
}
