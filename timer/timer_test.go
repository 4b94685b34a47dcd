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

type bench struct {
	*Store
	t        *testing.T
	position uint64
	topics   map[uint64]uint64
}

func newBench(t *testing.T, wheelTimers int) *bench {
	store, warnings := kv.New(kv.Config{Dir: t.TempDir()}), &strings.Builder{}
	if err := store.Load(""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Err(); err != nil || store.Close() != nil || warnings.Len() > 0 {
			t.Errorf("the store ended with %v, having logged:\n%s", err, warnings)
		}
	})
	return &bench{t: t, topics: make(map[uint64]uint64), Store: New(Config{KV: store, Logger: hclog.New(&hclog.LoggerOptions{Output: warnings}), wheelTimers: wheelTimers})}
}

func (b *bench) add(topic uint64, due int64) Timer {
	b.position++
	t := Timer{Topic: topic, Due: due, Position: b.position, Length: 1, Tag: 2}
	b.Add(t)
	b.topics[t.Position] = topic
	return t
}

func (b *bench) apply(batch *Batch) (fired []Timer) {
	for _, share := range batch.Shares {
		fired = append(fired, b.Fire(share.Topic, batch.Until, share.Count)...)
	}
	b.Settle(batch)
	if err := b.kv.Commit(); err != nil {
		b.t.Fatal(err)
	}
	return fired
}

// disturb cancels a timer, or moves it.
func (b *bench) disturb(position uint64, due int64, cancel bool, pending map[uint64]int64) {
	var err error
	if memory := (Memory{Clock: 1, Millis: 1}); cancel {
		_, err = b.Cancel(b.topics[position], position, memory)
		delete(pending, position)
	} else {
		err, pending[position] = b.Reschedule(b.topics[position], position, due, memory), due
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) inWheel() (count int) {
	for _, l := range b.lanes {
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
		b, random := newBench(t, capacity), rand.New(rand.NewPCG(3, 3))
		pending := make(map[uint64]int64)
		again := int64(0)
		for now := int64(start); now < start+20_000; now++ {
			if now < start+6000 && random.IntN(10) == 0 {
				topic, delay := random.Uint64N(4), []int64{1, 2, 249, 250, 999, 1000, 1001, 1024, 1 + random.Int64N(5000)}[random.IntN(9)]
				for range []int{1, 1, 1, 40}[random.IntN(4)] {
					pending[b.add(topic, now+delay).Position] = now + delay
				}
			}
			if position := b.position - random.Uint64N(200); now < start+15_000 && pending[position] > now && random.IntN(4) == 0 {
				b.disturb(position, now+1+random.Int64N(2000), random.IntN(2) == 0, pending)
			}
			select {
			case <-b.Wake():
				again = now
			default:
			}
			for again <= now {
				var batch *Batch
				if batch, again = b.Plan(now); batch == nil {
					continue
				}
				again = now
				if random.IntN(5) == 0 { // The command is lost.
					b.Settle(batch)
					continue
				}
				for _, fired := range b.apply(batch) {
					if pending[fired.Position] != now {
						t.Fatalf("capacity %d: %+v fired at %d", capacity, fired, now)
					}
					delete(pending, fired.Position)
				}
			}
			if capacity > 0 && b.inWheel() > 2*capacity+4*leastPerLane {
				t.Fatalf("a wheel for %d holds %d", capacity, b.inWheel())
			}
		}
		if len(pending) != 0 || b.Pending() != 0 || b.inWheel() != 0 || b.position < 3000 {
			t.Fatalf("capacity %d: of %d timers %d never fired", capacity, b.position, len(pending))
		}
	}
}

func TestFarTimersStayOnDisk(t *testing.T) {
	b := newBench(t, 0)
	for i := range int64(1000) {
		b.add(1, start+lookaheadMillis+i)
	}
	if batch, _ := b.Plan(start); batch != nil || b.inWheel() != 1 {
		t.Fatalf("planned %v, with %d timers in the wheel", batch, b.inWheel())
	}
	b.Flush()
	reloaded := New(Config{KV: b.kv, Logger: b.logger})
	if reloaded.Load(); reloaded.Lane(1).Pending != 1000 || len(reloaded.Fire(1, start+lookaheadMillis+9, 100)) != 10 {
		t.Fatalf("%d timers are pending after a load", reloaded.Pending())
	}
}

func TestABurstSharesEachBatch(t *testing.T) {
	b := newBench(t, 0)
	for range 2 * batchTimers {
		b.add(1, start)
	}
	b.add(2, start+1)
	batch, _ := b.Plan(start + 1)
	if fired := b.apply(batch); len(fired) > batchTimers || b.Lane(2).Pending != 0 {
		t.Fatalf("the first batch is %+v", batch)
	}
}

func TestTimersInFlightAreNotPlannedTwice(t *testing.T) {
	b := newBench(t, 0)
	b.add(1, start)
	b.add(1, start+1)
	first, _ := b.Plan(start)
	if batch, _ := b.Plan(start); batch != nil {
		t.Fatalf("planned %+v beside %+v", batch, first)
	}
	if second, _ := b.Plan(start + 1); second == nil || second.Shares[0].Count != 1 {
		t.Fatalf("the second batch is %+v", second)
	}
}

func TestClockStepsStrandNothing(t *testing.T) {
	const hour = 3_600_000
	b := newBench(t, 0)
	far := b.add(1, 2*hour)
	b.Plan(2*hour - 1)
	// The clock goes back an hour, and later jumps ahead.
	near := b.add(1, hour+5)
	for _, step := range []struct {
		now  int64
		want *Timer
	}{{hour, nil}, {hour + 5, &near}, {hour + 2*hour%wheelSlots, nil}, {5 * hour, &far}} {
		batch, again := b.Plan(step.now)
		if again > step.now+sweepMillis || (batch == nil) != (step.want == nil) || batch != nil && b.apply(batch)[0].Position != step.want.Position {
			t.Fatalf("at %d: %+v, and again at %d", step.now, batch, again)
		}
	}
}

func TestTimersWithVeryManyKeysFireFewAtATimeAndInOrder(t *testing.T) {
	b := newBench(t, 100)
	var tokens []string
	for i := range 4 * UsualKeys {
		tokens = append(tokens, strconv.Itoa(i))
	}
	const count = 12
	for position := range uint64(count) {
		b.Add(Timer{Topic: 1, Due: start, Position: position, Length: 1, Tokens: tokens})
	}
	for next := uint64(0); next < count; {
		batch, _ := b.Plan(start)
		if batch == nil {
			t.Fatalf("nothing is due after %d of %d", next, count)
		}
		fired := b.apply(batch)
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
