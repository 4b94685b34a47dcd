package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// growthSince counts pending and fired timers together, so that one which falls
// due during the run does not upset a check.
func (r *runner) growthSince(ctx context.Context, before *apipb.Topic) (int64, error) {
	after, err := r.describe(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot check what the topic holds: %w", err)
	}
	r.report.add("timers_pending", after.TimersPending)
	return int64(after.TimersPending+after.NextOffset) - int64(before.TimersPending+before.NextOffset), nil
}

func (r *runner) checkGrowth(ctx context.Context, before *apipb.Topic, want int64) error {
	got, err := r.growthSince(ctx, before)
	if err == nil && got != want {
		return fmt.Errorf("the topic's messages and pending timers changed by %d, not by %d; %s", got, want, sharedTopicAdvice)
	}
	return err
}

// schedule is sendSeries for timers. The customize function sets their due times and keys.
func (r *runner) schedule(ctx context.Context, topic string, s *series, count int64, customize func(n int64, message *apipb.Message)) error {
	return r.sendSeries(ctx, "scheduled", topic, s, count, customize)
}

// scheduleAhead calls schedule with an instant far enough ahead for count timers,
// and fails if that instant comes before schedule has returned.
func (r *runner) scheduleAhead(ctx context.Context, count int64, schedule func(ctx context.Context, instant time.Time) error) error {
	delay := r.Delay
	if delay == 0 {
		delay = 3*time.Second + timeBudget(count)
	}
	start := time.Now()
	instant := start.Add(delay).Truncate(time.Millisecond)
	ctx, cancel := context.WithDeadline(ctx, instant)
	defer cancel()
	err := schedule(ctx, instant)
	if !time.Now().Before(instant) {
		return fmt.Errorf("scheduling %d timers took longer than the %v until the first was due, so nothing was measured; raise --delay", count, delay)
	}
	r.report.add("scheduling_seconds", seconds(time.Since(start)))
	return err
}
