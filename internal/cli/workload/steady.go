package workload

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// For every timersPerCancelled timers, Steady schedules one more and cancels it. That timer must
// never arrive.
const timersPerCancelled = 100

// Steady schedules timers to fall due at Rate for Duration, and then measures
// how late consumers get them.
func Steady(ctx context.Context, r *runner) error {
	before, err := r.describe(ctx)
	if err != nil {
		return err
	}
	return r.withGroup(ctx, func(group string) error {
		var firstDue int64
		count, s := r.TimerCount(), newSeries(r.Size)
		cancelled := count / timersPerCancelled
		due := func(n int64) int64 {
			if n >= count {
				n = (n - count) * timersPerCancelled
			}
			return firstDue + n*1000/r.Rate
		}
		err := r.scheduleAhead(ctx, count+cancelled, func(ctx context.Context, instant time.Time) error {
			firstDue = instant.UnixMilli()
			if err := r.schedule(ctx, r.Topic, s, count+cancelled, func(n int64, message *apipb.Message) {
				message.DueMs, message.Keys = new(due(n)), append(message.Keys[:0], key(s.name, n))
			}); err != nil {
				return err
			}
			return inBatches(ctx, cancelled, r.Batch, r.InFlight, func(ctx context.Context, first, size int64) error {
				return r.cancelKeys(ctx, new(cancelCounts), count+first, size, func(n int64) string { return key(s.name, n) })
			})
		})
		if err != nil {
			return err
		}

		var lateness histogram
		arrivals := newAudit(s, count, due)
		arrivals.observe = func(_ int64, late time.Duration) { lateness.record(late) }
		r.showArrivals(arrivals)
		err = r.consume(ctx, r.Topic, group, arrivals, func(ctx context.Context) error {
			return arrivals.await(ctx, time.UnixMilli(due(count-1)), r.StallTimeout)
		})
		r.report.add("scheduled", count+cancelled)
		r.report.add("cancelled", cancelled)
		r.report.add("lateness_ms", lateness.summary())
		return cmp.Or(err, arrivals.report(&r.report, ""), r.checkGrowth(ctx, before, count))
	})
}

func (r *runner) showArrivals(arrivals *audit) {
	r.status.Store(new(func() string {
		if wait := time.Until(time.UnixMilli(arrivals.due(0))); wait > 0 {
			return "the first is due in " + wait.Round(time.Second).String()
		}
		return progress("received", arrivals.received.Load(), arrivals.count)
	}))
}
