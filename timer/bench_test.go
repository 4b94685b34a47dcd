package timer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// benchTimers is how many timers one iteration handles, as one Raft entry might.
const benchTimers = 64

// BenchmarkStore reports the cost of benchTimers timers, with the KV store's commit.
func BenchmarkStore(b *testing.B) {
	b.Run("add", func(b *testing.B) {
		r := newRig(b, 0)
		b.ReportAllocs()
		for now := int64(start); b.Loop(); now++ {
			r.addBatch(now + 3_600_000)
		}
	})
	b.Run("add-spread", func(b *testing.B) {
		r, random := newRig(b, 0), rand.New(rand.NewPCG(1, 1))
		for b.Loop() {
			r.addSpread(benchTimers, year, random)
		}
	})
	b.Run("add-move-spread", func(b *testing.B) {
		r, random := newRig(b, 0), rand.New(rand.NewPCG(1, 1))
		for b.Loop() {
			r.addSpread(benchTimers, year, random)
			for range benchTimers {
				if err := r.Reschedule(1, 1+random.Uint64N(r.position), start+random.Int64N(year), Memory{}); err != nil {
					b.Fatal(err)
				}
			}
		}
	})
	b.Run("add-plan-fire", func(b *testing.B) {
		r := newRig(b, 0)
		b.ReportAllocs()
		for now := int64(start); b.Loop(); now++ {
			r.addBatch(now)
			if batch, _ := r.Plan(now); batch == nil || len(r.apply(batch)) != benchTimers {
				b.Fatalf("at %d the batch is %v", now, batch)
			}
		}
	})
	b.Run("add-cancel", func(b *testing.B) {
		r := newRig(b, 0)
		b.ReportAllocs()
		for now := int64(start); b.Loop(); now++ {
			r.addBatch(now + 3_600_000)
			for i := range uint64(benchTimers) {
				if _, err := r.Cancel(1, r.position-i, Memory{Clock: now, Millis: 3_600_000}); err != nil {
					b.Fatal(err)
				}
			}
		}
	})
}

const year = 365 * 24 * hour

// addSpread adds timers at random times within a span, with the upkeep that they cause.
func (r *rig) addSpread(count int, span int64, random *rand.Rand) {
	for range count {
		r.position++
		r.Add(Timer{Topic: 1, Due: start + random.Int64N(span), Position: r.position, Length: 1})
	}
	if err := r.kv.Commit(); err != nil {
		r.t.Fatal(err)
	}
	r.splitAll()
}

// BenchmarkTimeline reports the cost of counting a topic's timers in 48 buckets.
func BenchmarkTimeline(b *testing.B) {
	for _, spread := range []struct {
		name string
		span int64
	}{{"year", year}, {"instant", 1}, {"second", 1000}} {
		b.Run(spread.name, func(b *testing.B) {
			r, random, edges := newRig(b, 0), rand.New(rand.NewPCG(1, 1)), make([]int64, 49)
			for i := range edges {
				edges[i] = start + spread.span*int64(i)/48
			}
			for _, timers := range []uint64{1_000_000, 10_000_000} {
				b.Run(fmt.Sprint(timers), func(b *testing.B) {
					for r.Pending() < timers {
						r.addSpread(10_000, spread.span, random)
					}
					runtime.LockOSThread()
					defer runtime.UnlockOSThread()
					started := r.threadTime()
					for b.Loop() {
						counter, err := r.Counter(1)
						r.must(err)
						_, _, err = counter.Span()
						r.must(err)
						counts, err := counter.Before(b.Context(), edges)
						if r.must(errors.Join(err, counter.Close())); counts[48] != timers {
							b.Fatalf("counted %d", counts[48])
						}
					}
					b.ReportMetric(float64(r.threadTime()-started)/float64(b.N), "cpu-ns/op")
					b.ReportMetric(float64(len(r.lanes[1].chunks)), "chunks")
				})
			}
		})
	}
}

// threadTime leaves out the compactions that a load leaves behind, and other programs.
func (r *rig) threadTime() int64 {
	var used unix.Timespec
	r.must(unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used))
	return used.Nano()
}

func (r *rig) addBatch(due int64) {
	for range benchTimers {
		r.position++
		r.Add(Timer{Topic: 1, Due: due, Position: r.position, Length: 1})
	}
	if err := r.kv.Commit(); err != nil {
		r.t.Fatal(err)
	}
}
