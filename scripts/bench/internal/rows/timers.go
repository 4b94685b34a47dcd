package rows

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const timersInFlight = 256

// timerRate schedules one timer a request, which all three brokers support. The timers are due within one
// second, soon after the timed part.
func timerRate(ctx context.Context, t *Trial) error {
	topic, err := t.create(ctx, system.Spec{Timers: true})
	if err != nil {
		return err
	}
	// RocketMQ rounds a due time down to its second.
	first := time.Now().Add(t.warmUp() + t.Duration + time.Second)
	due := func(number int) time.Time { return first.Add(time.Duration(number%1000) * time.Millisecond) }
	if err := t.saturate(ctx, topic, &load{inFlight: timersInFlight, batch: 1, due: due}); err != nil {
		return err
	}
	return t.readBack(ctx, topic)
}

// timerLateness schedules everything first, and times each timer from its due time to a consumer.
func timerLateness(ctx context.Context, t *Trial) error {
	const interval = 10 * time.Second / 100_000
	count := t.scaled(100_000)
	lead, err := t.timeToSchedule(ctx, count)
	if err != nil {
		return err
	}
	topic, err := t.create(ctx, system.Spec{Timers: true})
	if err != nil {
		return err
	}
	reader, err := subscribe(ctx, topic, batchConsumers)
	if err != nil {
		return err
	}
	// Ferry keeps due times in milliseconds.
	first := time.Now().Add(2*lead + 2*time.Second)
	due := func(number int) time.Time {
		return first.Add(time.Duration(number) * interval).Truncate(time.Millisecond)
	}
	if err := t.scheduling(count, due).complete(ctx, topic); err != nil {
		return err
	}
	if over := time.Since(first); over > 0 {
		return fmt.Errorf("scheduling ran %v past the first due time, at less than half its earlier speed; run on an idle machine", over)
	}
	var lateness latencyRecorder
	reader.onFirst = func(number int) { lateness.since(due(number)) }
	reader.start(ctx)
	if err := sleep(ctx, time.Until(first)); err != nil {
		return err
	}
	if err := t.measure(reader.received.Load, func() error { return reader.finish(ctx) }); err != nil {
		return err
	}
	// RocketMQ fires early by design.
	if earliest := report.Summarize(lateness.read()).Min; earliest < 0 && t.Kind != system.RocketMQ {
		return fmt.Errorf("a timer came %.1f ms early", -earliest)
	}
	return t.setLatencies(lateness.read())
}

// scheduling returns the fastest load that schedules timers. RocketMQ accepts no timer in a batch.
func (t *Trial) scheduling(count int, due func(int) time.Time) *load {
	if t.Kind == system.RocketMQ {
		return &load{inFlight: timersInFlight, batch: 1, count: count, due: due}
	}
	return &load{inFlight: bulkInFlight, batch: bulkBatch, count: count, due: due}
}

// timeToSchedule estimates the time from a tenth as many timers, in a topic of their own.
func (t *Trial) timeToSchedule(ctx context.Context, count int) (time.Duration, error) {
	topic, err := t.create(ctx, system.Spec{Timers: true})
	if err != nil {
		return 0, err
	}
	began := time.Now()
	due := func(int) time.Time { return began.Add(time.Second) }
	if err := t.scheduling(max(bulkBatch, count/10), due).complete(ctx, topic); err != nil {
		return 0, err
	}
	return 10 * time.Since(began), t.readBack(ctx, topic)
}

// timerMemory schedules timers over a day, and measures memory after an idle period. The timers never fire, so
// the check is the server's count of them.
func timerMemory(ctx context.Context, t *Trial) error {
	counter, counts := t.Cluster.(system.TimerCounter)
	if !counts {
		return system.Unsupported("it stays up for all rows, so its heaps tell of earlier load and not of the timers")
	}
	topic, err := t.create(ctx, system.Spec{Timers: true})
	if err != nil {
		return err
	}
	count, first := t.scaled(1_000_000), time.Now().Add(time.Hour)
	// A prime stride scatters the due times.
	due := func(number int) time.Time {
		return first.Add(time.Duration(number*7_368_787%(24*3600*1000)) * time.Millisecond)
	}
	sends := t.scheduling(count, due)
	if err := t.measure(sends.acked.Load, func() error { return sends.complete(ctx, topic) }); err != nil {
		return err
	}
	// NATS drops its block caches after ten idle seconds.
	if err := sleep(ctx, time.Duration(t.seconds(15))*time.Second); err != nil {
		return err
	}
	stopWatching := watchMemory(t.Cluster.PIDs())
	err = sleep(ctx, time.Second)
	anonymous, resident := stopWatching()
	t.set(report.Anonymous, anonymous)
	t.set(report.Resident, resident)
	pending, countErr := counter.PendingTimers(ctx, topic.name)
	if err := errors.Join(err, countErr); err != nil {
		return err
	}
	if pending != count {
		return fmt.Errorf("%d timers were acknowledged, but %d are pending", count, pending)
	}
	return nil
}
