package rows

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// rocketMQShare shrinks RocketMQ's backlogs, which it drains several times slower.
const rocketMQShare = 0.25

// consume drains a backlog that holds perSecond messages for each second of the duration.
func consume(reading system.ConsumeConfig, perSecond float64) func(context.Context, *Trial) error {
	return func(ctx context.Context, t *Trial) error {
		backlog := perSecond * t.Duration.Seconds()
		if t.Kind == system.RocketMQ {
			backlog *= rocketMQShare
		}
		return t.drain(ctx, reading, 1, t.scaled(int(backlog)))
	}
}

// push gives every system the same backlog.
func push(ctx context.Context, t *Trial) error {
	const perSecond = 100_000
	return t.drain(ctx, pushConsumer, 1, t.scaled(int(perSecond*t.Duration.Seconds())))
}

// oneKey has the same consumers drain a backlog with no key, and then one with a single key.
func oneKey(ctx context.Context, t *Trial) error {
	var rates []float64
	for _, spec := range []system.Spec{{}, {OneKey: true}} {
		if err := t.drainTopic(ctx, spec, batchConsumers, 1, t.scaled(20_000)); err != nil {
			return err
		}
		rates = append(rates, t.sample.Figures[report.Rate])
	}
	t.set(report.Baseline, rates[0])
	t.set(report.Slowdown, rates[0]/rates[1])
	return nil
}

func (t *Trial) drain(ctx context.Context, reading system.ConsumeConfig, groups, backlog int) error {
	return t.drainTopic(ctx, system.Spec{}, reading, groups, backlog)
}

// drainTopic fills a topic, and has several groups each read all of it. It measures from the first poll to the
// last confirmed ack.
func (t *Trial) drainTopic(ctx context.Context, spec system.Spec, reading system.ConsumeConfig, groups, backlog int) error {
	topic, err := t.create(ctx, spec)
	if err != nil {
		return err
	}
	if err := fill(ctx, topic, backlog); err != nil {
		return err
	}
	readers := make([]*reader, groups)
	for i := range readers {
		if readers[i], err = subscribe(ctx, topic, reading); err != nil {
			return err
		}
		readers[i].ledger = topic.ledger.Copy()
	}
	syscall.Sync()
	confirmed := func() (total int64) {
		for _, reader := range readers {
			total += reader.confirmed.Load()
		}
		return total
	}
	err = t.measure(confirmed, func() error {
		for _, reader := range readers {
			reader.start(ctx)
		}
		for _, reader := range readers {
			if err := reader.await(ctx, func() bool { return reader.confirmed.Load() >= int64(backlog) }); err != nil {
				return err
			}
		}
		return nil
	})
	for i := 0; err == nil && i < groups; i++ {
		err = readers[i].finish(ctx)
	}
	return err
}

// endToEnd times each message from when it should have been sent, which avoids coordinated omission.
func endToEnd(ctx context.Context, t *Trial) error {
	const interval = time.Second / 5000
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	reader, err := subscribe(ctx, topic, liveConsumers)
	if err != nil {
		return err
	}
	untimed := int(t.warmUp() / interval)
	// The pause lets the first polls arrive.
	sends := &load{inFlight: 1024, batch: 1, interval: interval, count: untimed + int(t.Duration/interval), began: time.Now().Add(100 * time.Millisecond)}
	var latencies latencyRecorder
	reader.onFirst = func(number int) {
		if number >= untimed {
			latencies.since(sends.intended(number))
		}
	}
	reader.start(ctx)
	sends.start(ctx, topic)
	if err := sleep(ctx, time.Until(sends.intended(untimed))); err != nil {
		return err
	}
	if err := errors.Join(t.measure(sends.acked.Load, sends.wait), reader.finish(ctx)); err != nil {
		return err
	}
	t.set(report.Errors, float64(sends.failed.Load()))
	return t.setLatencies(latencies.read())
}
