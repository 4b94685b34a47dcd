package timer

import (
	"testing"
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

func (r *rig) addBatch(due int64) {
	for range benchTimers {
		r.position++
		r.Add(Timer{Topic: 1, Due: due, Position: r.position, Length: 1})
	}
	if err := r.kv.Commit(); err != nil {
		r.t.Fatal(err)
	}
}
