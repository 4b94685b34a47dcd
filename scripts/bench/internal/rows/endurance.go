package rows

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// steady sends flat out while a group consumes and checks, and retention trims the topic.
func steady(ctx context.Context, t *Trial) error {
	topic, err := t.create(ctx, system.Spec{MaxBytes: 256 << 20})
	if err != nil {
		return err
	}
	reader, err := subscribe(ctx, topic, batchConsumers)
	if err != nil {
		return err
	}
	sends := &load{inFlight: 64, batch: 1}
	reader.start(ctx)
	sends.start(ctx, topic)
	if err = sleep(ctx, t.warmUp()); err == nil {
		err = t.measureSeconds(ctx, t.seconds(300), sends.acked.Load)
	}
	if err := errors.Join(sends.stop(), err); err != nil {
		return err
	}
	rates := report.Summarize(t.sample.Series[report.Rate])
	if rates.Median == 0 {
		return errors.New("most seconds had no ack at all")
	}
	t.set(report.SlowestSecond, rates.Min/rates.Median)
	t.set(report.Stolen, t.sample.Series[report.Stolen][slices.Index(t.sample.Series[report.Rate], rates.Min)])
	t.set(report.Errors, float64(sends.failed.Load()))
	return reader.finish(ctx)
}

// overload measures a cluster's capacity for batches, and offers twice that in an open loop. With one message a
// request, the generator would run out of CPU first.
func overload(ctx context.Context, t *Trial) error {
	// The window holds three times the bytes that a node queues.
	const inFlight = 8000
	counter, counts := t.Cluster.(system.ElectionCounter)
	if !counts {
		return system.Unsupported("it does not count its elections")
	}
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	if err := t.saturate(ctx, topic, &load{inFlight: bulkInFlight, batch: bulkBatch}); err != nil {
		return err
	}
	capacity := t.sample.Figures[report.Rate]
	clear(t.sample.Figures)
	before, err := counter.LeaderChanges(ctx)
	if err != nil {
		return err
	}
	sends := &load{inFlight: inFlight, batch: bulkBatch, interval: time.Duration(float64(time.Second) * bulkBatch / (2 * capacity))}
	sends.start(ctx, topic)
	err = t.measureSeconds(ctx, t.seconds(18), sends.acked.Load)
	offered := float64(sends.issued.Load()) / time.Since(sends.began).Seconds()
	if err := errors.Join(sends.stop(), err); err != nil {
		return err
	}
	after, err := counter.LeaderChanges(ctx)
	if err != nil {
		return err
	}
	t.set(report.Baseline, capacity)
	t.set(report.Offered, offered/capacity)
	t.set(report.Refused, float64(sends.refused.Load()))
	t.set(report.Errors, float64(sends.failed.Load()-sends.refused.Load()))
	t.set(report.Elections, float64(after-before))
	return t.readBack(ctx, topic)
}
