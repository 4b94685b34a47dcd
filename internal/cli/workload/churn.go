package workload

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// TimerCount is how many timers Rate and Duration come to.
func (c Config) TimerCount() int64 {
	return int64(math.Round(float64(c.Rate) * c.Duration.Seconds()))
}

// Churn sends single timers at Rate for Duration, and cancels Percent of them by
// key, one a request, CancelAfter later. Both are open loops.
func Churn(ctx context.Context, r *runner) error {
	before, err := r.describe(ctx)
	if err != nil {
		return err
	}
	var (
		count, picked, s           = r.TimerCount(), percentage(r.Percent), newSeries(r.Size)
		stored                     = newBitset(count)
		sent                       atomic.Int64
		counts                     cancelCounts
		sendLatency, cancelLatency histogram

		sends   = openLoop{time.Now(), r.Rate, r.InFlight}
		cancels = openLoop{sends.start.Add(r.CancelAfter), r.Rate, r.InFlight}
	)
	keyOf := func(n int64) string { return key(s.name, n) }
	send := func(ctx context.Context, n int64) error {
		message := s.fill(n, &apipb.Message{Keys: []string{keyOf(n)}, DelayMs: new(r.Delay.Milliseconds())})
		if _, err := r.admin.Send(ctx, &apipb.SendRequest{Topic: r.Topic, Messages: []*apipb.Message{message}}); err != nil {
			return fmt.Errorf("a send failed: %w", err)
		}
		sendLatency.record(time.Since(sends.at(n)))
		stored.add(n)
		sent.Add(1)
		return nil
	}
	cancel := func(ctx context.Context, n int64) error {
		if !picked.picks(n) {
			return nil
		}
		for !stored.has(n) {
			if err := sleep(ctx, 5*time.Millisecond); err != nil {
				return err
			}
		}
		if err := r.cancelKeys(ctx, &counts, n, 1, keyOf); err != nil {
			return err
		}
		cancelLatency.record(time.Since(cancels.at(n)))
		return nil
	}
	r.status.Store(new(func() string {
		return fmt.Sprintf("%d of %d sent, %d cancelled", sent.Load(), count, counts.keys.Load())
	}))
	err = runConcurrently(ctx,
		func(ctx context.Context) error {
			defer func() { r.report.addThroughput(sent.Load(), time.Since(sends.start)) }()
			return sends.run(ctx, count, send)
		},
		func(ctx context.Context) error { return cancels.run(ctx, count, cancel) })

	ofSends, ofCancels := sendLatency.summary(), cancelLatency.summary()
	r.report.add("sent", sent.Load())
	r.report.add("cancelled", counts.keys.Load())
	r.report.add("send_ms", ofSends)
	r.report.add("cancel_ms", ofCancels)
	if ofSends.P99 > 0 {
		r.report.add("cancel_to_send_p99", math.Round(100*ofCancels.P99/ofSends.P99)/100)
	}
	if err != nil {
		return err
	}
	return cmp.Or(r.checkGrowth(ctx, before, count-picked.of(count)),
		r.checkUnlisted(ctx, picked.of(count), func(i int64) string { return keyOf(picked.nth(i)) }))
}
