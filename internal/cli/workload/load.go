package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Load schedules Count timers, each with its own key, at random times over the
// Spread that starts after Delay. The seed and a key's number decide its time.
func Load(ctx context.Context, r *runner) error {
	before, err := r.describe(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	earliest, spread := start.Add(r.Delay).UnixMilli(), uint64(max(r.Spread.Milliseconds(), 1))
	err = r.schedule(ctx, r.Topic, newSeries(r.Size), r.Count, func(n int64, message *apipb.Message) {
		n += r.First
		message.DueMs = new(earliest + int64(rand.NewPCG(uint64(r.Seed), uint64(n)).Uint64()%spread))
		message.Keys = append(message.Keys[:0], key(r.Prefix, n))
	})
	if err != nil {
		return err
	}
	r.report.add("scheduled", r.Count)
	r.report.addThroughput(r.Count, time.Since(start))
	return r.checkGrowth(ctx, before, r.Count)
}
