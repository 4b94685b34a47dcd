package workload

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// An audit verifies the timers of a series as they arrive. Timers numbered below count must arrive
// exactly once. The rest were cancelled, and must not arrive.
type audit struct {
	series *series
	count  int64
	due    func(n int64) (unixMillis int64)
	// observe, if set, gets the lateness of each timer's first arrival.
	observe func(n int64, lateness time.Duration)

	seen                                            bitset
	received, early, duplicated, damaged, cancelled atomic.Int64
	// others counts the deliveries of messages outside the series.
	others atomic.Int64
}

func newAudit(s *series, count int64, due func(n int64) int64) *audit {
	return &audit{series: s, count: count, due: due, seen: newBitset(count)}
}

func (a *audit) record(delivery *apipb.Delivery, at time.Time) {
	n, ours := a.series.number(delivery.Message)
	switch {
	case !ours:
		a.others.Add(1)
	case n >= a.count:
		a.cancelled.Add(1)
	case !a.seen.add(n):
		// A later attempt is a redelivery after a late ack, not a duplicate.
		if delivery.Attempt == 1 {
			a.duplicated.Add(1)
		}
	default:
		due := a.due(n)
		if min(at.UnixMilli(), delivery.VisibleMs) < due {
			a.early.Add(1)
		}
		if !a.series.intact(n, delivery.Message) {
			a.damaged.Add(1)
		}
		if a.observe != nil {
			a.observe(n, at.Sub(time.UnixMilli(due)))
		}
		a.received.Add(1)
	}
}

// await returns once all timers have arrived, or once nothing has arrived for stallTimeout after
// lastDue.
func (a *audit) await(ctx context.Context, lastDue time.Time, stallTimeout time.Duration) error {
	for lastProgress, deliveries := time.Now(), int64(0); a.received.Load() < a.count; {
		if now := a.received.Load() + a.others.Load(); now != deliveries {
			lastProgress, deliveries = time.Now(), now
		}
		if min(time.Since(lastProgress), time.Since(lastDue)) > stallTimeout {
			break
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// report adds the counts to a report, and returns an error if any check failed.
func (a *audit) report(report *Report, prefix string) error {
	received, early := a.received.Load(), a.early.Load()
	report.add(prefix+"received", received)
	report.add(prefix+"early", early)
	missing, duplicated, damaged, cancelled := a.count-received, a.duplicated.Load(), a.damaged.Load(), a.cancelled.Load()
	if missing+early+duplicated+damaged+cancelled == 0 {
		return nil
	}
	return fmt.Errorf("of %d timers, %d never arrived, %d arrived early, %d twice and %d damaged; %d arrived though cancelled",
		a.count, missing, early, duplicated, damaged, cancelled)
}
