package timer

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/fsm/kv"
)

const start = 1_000_000

type rig struct {
	*Store
	t        testing.TB
	position uint64
	topics   map[uint64]uint64
	// steps counts the work of the KV store's scans.
	steps *int
}

func newRig(t testing.TB, wheelTimers int) *rig {
	steps := new(int)
	store, warnings := kv.New(kv.Config{Dir: t.TempDir(), OnScan: func(n int) { *steps += n }}), &strings.Builder{}
	if err := store.Load(""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Err(); err != nil || store.Close() != nil || warnings.Len() > 0 {
			t.Errorf("the store ended with %v, having logged:\n%s", err, warnings)
		}
	})
	return &rig{t: t, steps: steps, topics: make(map[uint64]uint64), Store: New(Config{KV: store, Logger: hclog.New(&hclog.LoggerOptions{Output: warnings}), wheelTimers: wheelTimers})}
}

func (r *rig) add(topic uint64, due int64) Timer {
	r.position++
	t := Timer{Topic: topic, Due: due, Position: r.position, Length: 1, Tag: 2}
	r.Add(t)
	r.topics[t.Position] = topic
	return t
}

func (r *rig) apply(batch *Batch) (fired []Timer) {
	for _, share := range batch.Shares {
		fired = append(fired, r.Fire(share.Topic, batch.Until, share.Count)...)
	}
	r.Settle(batch)
	if err := r.kv.Commit(); err != nil {
		r.t.Fatal(err)
	}
	return fired
}

// disturb cancels a timer, or moves it.
func (r *rig) disturb(position uint64, due int64, cancel bool, pending map[uint64]int64) {
	var err error
	if memory := (Memory{Clock: 1, Millis: 1}); cancel {
		_, err = r.Cancel(r.topics[position], position, memory)
		delete(pending, position)
	} else {
		err, pending[position] = r.Reschedule(r.topics[position], position, due, memory), due
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) inWheel() (count int) {
	for _, l := range r.lanes {
		if l.timers != nil {
			count += l.timers.Len()
		}
	}
	return count
}

// A driver that sleeps exactly as it is told fires each timer on its very
// millisecond, whether the wheel is roomy or far too small.
func TestEveryTimerFiresOnceAndOnTime(t *testing.T) {
	for _, capacity := range []int{1, 200, 0} {
		r, random := newRig(t, capacity), rand.New(rand.NewPCG(3, 3))
		pending := make(map[uint64]int64)
		again := int64(0)
		for now := int64(start); now < start+20_000; now++ {
			if now < start+6000 && random.IntN(10) == 0 {
				topic, delay := random.Uint64N(4), []int64{1, 2, 249, 250, 999, 1000, 1001, 1024, 1 + random.Int64N(5000)}[random.IntN(9)]
				for range []int{1, 1, 1, 40}[random.IntN(4)] {
					pending[r.add(topic, now+delay).Position] = now + delay
				}
			}
			if position := r.position - random.Uint64N(200); now < start+15_000 && pending[position] > now && random.IntN(4) == 0 {
				r.disturb(position, now+1+random.Int64N(2000), random.IntN(2) == 0, pending)
			}
			select {
			case <-r.Wake():
				again = now
			default:
			}
			for again <= now {
				var batch *Batch
				if batch, again = r.Plan(now); batch == nil {
					continue
				}
				again = now
				if random.IntN(5) == 0 { // The command is lost.
					r.Settle(batch)
					continue
				}
				for _, fired := range r.apply(batch) {
					if pending[fired.Position] != now {
						t.Fatalf("capacity %d: %+v fired at %d", capacity, fired, now)
					}
					delete(pending, fired.Position)
				}
			}
			if capacity > 0 && r.inWheel() > 2*capacity+4*leastPerLane {
				t.Fatalf("a wheel for %d holds %d", capacity, r.inWheel())
			}
		}
		if len(pending) != 0 || r.Pending() != 0 || r.inWheel() != 0 || r.position < 3000 {
			t.Fatalf("capacity %d: of %d timers %d never fired", capacity, r.position, len(pending))
		}
	}
}

func TestFarTimersStayOnDisk(t *testing.T) {
	r := newRig(t, 0)
	for i := range int64(1000) {
		r.add(1, start+lookaheadMillis+i)
	}
	if batch, _ := r.Plan(start); batch != nil || r.inWheel() != 1 {
		t.Fatalf("planned %v, with %d timers in the wheel", batch, r.inWheel())
	}
	r.Flush()
	reloaded := New(Config{KV: r.kv, Logger: r.logger})
	if reloaded.Load(); reloaded.Lane(1).Pending != 1000 || len(reloaded.Fire(1, start+lookaheadMillis+9, 100)) != 10 {
		t.Fatalf("%d timers are pending after a load", reloaded.Pending())
	}
}

func TestABurstSharesEachBatch(t *testing.T) {
	r := newRig(t, 0)
	for range 2 * batchTimers {
		r.add(1, start)
	}
	r.add(2, start+1)
	batch, _ := r.Plan(start + 1)
	if fired := r.apply(batch); len(fired) > batchTimers || r.Lane(2).Pending != 0 {
		t.Fatalf("the first batch is %+v", batch)
	}
}

func TestTimersInFlightAreNotPlannedTwice(t *testing.T) {
	r := newRig(t, 0)
	r.add(1, start)
	r.add(1, start+1)
	first, _ := r.Plan(start)
	if batch, _ := r.Plan(start); batch != nil {
		t.Fatalf("planned %+v beside %+v", batch, first)
	}
	if second, _ := r.Plan(start + 1); second == nil || second.Shares[0].Count != 1 {
		t.Fatalf("the second batch is %+v", second)
	}
}

func TestClockStepsStrandNothing(t *testing.T) {
	r := newRig(t, 0)
	far := r.add(1, 2*hour)
	r.Plan(2*hour - 1)
	// The clock goes back an hour, and later jumps ahead.
	near := r.add(1, hour+5)
	for _, step := range []struct {
		now  int64
		want *Timer
	}{{hour, nil}, {hour + 5, &near}, {hour + 2*hour%wheelSlots, nil}, {5 * hour, &far}} {
		batch, again := r.Plan(step.now)
		if again > step.now+sweepMillis || (batch == nil) != (step.want == nil) || batch != nil && r.apply(batch)[0].Position != step.want.Position {
			t.Fatalf("at %d: %+v, and again at %d", step.now, batch, again)
		}
	}
}

func TestTimersWithVeryManyKeysFireFewAtATimeAndInOrder(t *testing.T) {
	r := newRig(t, 100)
	var tokens []string
	for i := range 4 * UsualKeys {
		tokens = append(tokens, strconv.Itoa(i))
	}
	const count = 12
	for position := range uint64(count) {
		r.Add(Timer{Topic: 1, Due: start, Position: position, Length: 1, Tokens: tokens})
	}
	for next := uint64(0); next < count; {
		batch, _ := r.Plan(start)
		if batch == nil {
			t.Fatalf("nothing is due after %d of %d", next, count)
		}
		fired := r.apply(batch)
		if len(fired) == 0 || len(fired) > count/3 {
			t.Fatalf("one command fired %d", len(fired))
		}
		for _, timer := range fired {
			if next++; timer.Position != next-1 {
				t.Fatalf("timer %d fired in the place of %d", timer.Position, next-1)
			}
		}
	}
}
