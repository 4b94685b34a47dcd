package workload

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// visibilityPollInterval is the resolution of the time until a burst is visible.
	visibilityPollInterval = 10 * time.Millisecond
	// plainSendRate is the rate of plain sends to the trickle's topic.
	plainSendRate = 50
)

// Burst makes Count timers fall due at one instant, and measures how long they take to become
// visible. From that instant, for Duration, a second topic gets a trickle of timers at Rate and
// some plain sends. The burst is consumed only after that.
func Burst(ctx context.Context, r *runner) error {
	before, err := r.describe(ctx)
	if err != nil {
		return err
	}
	if before.TimersPending > 0 {
		return fmt.Errorf("the topic %s has %d timers pending, which could pass for the burst's; choose another --topic", r.Topic, before.TimersPending)
	}
	b := &burst{before: before, otherTopic: r.Topic + "-trickle"}
	b.main = newAudit(newSeries(r.Size), r.Count, func(int64) int64 { return b.instant.UnixMilli() })
	b.trickle = newAudit(newSeries(r.Size), r.TimerCount(), func(n int64) int64 { return b.instant.UnixMilli() + n*1000/r.Rate })
	if _, err := ensureTopic(ctx, r.admin, b.otherTopic); err != nil {
		return err
	}
	schedule := func(ctx context.Context, instant time.Time) error { return r.scheduleBurst(ctx, b, instant) }
	return r.withGroup(ctx, func(group string) error {
		if err := r.scheduleAhead(ctx, b.main.count+b.trickle.count, schedule); err != nil {
			return err
		}
		if err := r.measureBurst(ctx, b, group); err != nil {
			return err
		}
		r.showArrivals(b.main)
		err := r.consume(ctx, r.Topic, group, b.main, func(ctx context.Context) error { return b.main.await(ctx, b.instant, r.StallTimeout) })
		return cmp.Or(err, b.main.report(&r.report, ""), r.checkGrowth(ctx, before, r.Count))
	})
}

// burst is the state of a Burst run.
type burst struct {
	before        *apipb.Topic
	otherTopic    string
	instant       time.Time
	main, trickle *audit
	// allVisible is when the whole burst became visible, in Unix milliseconds, or 0 until then.
	allVisible atomic.Int64
}

func (r *runner) scheduleBurst(ctx context.Context, b *burst, instant time.Time) error {
	b.instant = instant
	schedule := func(topic string, timers *audit) error {
		return r.schedule(ctx, topic, timers.series, timers.count, func(n int64, message *apipb.Message) {
			if message.DueMs = new(timers.due(n)); r.Prefix != "" {
				message.Keys = append(message.Keys[:0], key(r.Prefix, n))
			}
		})
	}
	if err := schedule(b.otherTopic, b.trickle); err != nil {
		return err
	}
	return schedule(r.Topic, b.main)
}

// during reports whether a time falls within the burst. Later samples would flatter the latencies.
func (b *burst) during(unixMillis int64) bool {
	end := b.allVisible.Load()
	return end == 0 || unixMillis <= end
}

func (r *runner) measureBurst(ctx context.Context, b *burst, group string) error {
	var lateness, latenessDuring, sendsDuring histogram
	var timersDuring atomic.Int64
	b.trickle.observe = func(n int64, late time.Duration) {
		if lateness.record(late); b.during(b.trickle.due(n)) {
			latenessDuring.record(late)
			timersDuring.Add(1)
		}
	}
	sends, others := openLoop{b.instant, plainSendRate, plainSendRate}, newSeries(r.Size)
	send := func(ctx context.Context, n int64) error {
		if !b.during(sends.at(n).UnixMilli()) {
			return nil
		}
		_, err := r.admin.Send(ctx, &apipb.SendRequest{Topic: b.otherTopic, Messages: []*apipb.Message{others.fill(n, new(apipb.Message))}})
		sendsDuring.record(time.Since(sends.at(n)))
		return err
	}
	r.showArrivals(b.trickle)
	err := r.consume(ctx, b.otherTopic, group, b.trickle, func(ctx context.Context) error {
		return runConcurrently(ctx,
			func(ctx context.Context) error { return r.awaitBurst(ctx, b) },
			func(ctx context.Context) error {
				return sends.run(ctx, 1+int64(r.Duration.Seconds()*plainSendRate), send)
			},
			func(ctx context.Context) error {
				return b.trickle.await(ctx, b.instant.Add(r.Duration), r.StallTimeout)
			})
	})
	if err != nil {
		return err
	}
	r.report.add("scheduled", r.Count)
	r.report.add("all_visible_seconds", seconds(time.UnixMilli(b.allVisible.Load()).Sub(b.instant)))
	r.report.add("trickle_during_burst", timersDuring.Load())
	r.report.add("trickle_lateness_during_burst_ms", latenessDuring.summary())
	r.report.add("trickle_lateness_ms", lateness.summary())
	r.report.add("send_during_burst_ms", sendsDuring.summary())
	return b.trickle.report(&r.report, "trickle_")
}

// awaitBurst polls the topic until the whole burst is visible, and sets allVisible.
func (r *runner) awaitBurst(ctx context.Context, b *burst) error {
	if err := sleep(ctx, time.Until(b.instant)); err != nil {
		return err
	}
	var visible atomic.Int64
	r.setProgress("visible", &visible, r.Count)
	for grew := time.Now(); time.Since(grew) < r.StallTimeout; {
		topic, err := r.describe(ctx)
		if err != nil {
			return err
		}
		now := int64(topic.NextOffset - b.before.NextOffset)
		if visible.Swap(now) != now {
			grew = time.Now()
		}
		if now >= r.Count {
			b.allVisible.Store(grew.UnixMilli())
			return nil
		}
		if err := sleep(ctx, visibilityPollInterval); err != nil {
			return err
		}
	}
	return fmt.Errorf("only %d of %d timers became visible, and no more did for %v", visible.Load(), r.Count, r.StallTimeout)
}
