package rows

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

func send(inFlight, batch int) func(context.Context, *Trial) error {
	return func(ctx context.Context, t *Trial) error {
		topic, err := t.create(ctx, system.Spec{})
		if err != nil {
			return err
		}
		if err := t.saturate(ctx, topic, &load{inFlight: inFlight, batch: batch}); err != nil {
			return err
		}
		return t.readBack(ctx, topic)
	}
}

// sendViaFollower measures through the leader, and then through a follower of the same cluster.
func sendViaFollower(ctx context.Context, t *Trial) error {
	var rates []float64
	for _, spec := range []system.Spec{{}, {ViaFollower: true}} {
		topic, err := t.create(ctx, spec)
		if err != nil {
			return err
		}
		if err := t.saturate(ctx, topic, &load{inFlight: 256, batch: 1}); err != nil {
			return err
		}
		rates = append(rates, t.sample.Figures[report.Rate])
		if err := t.readBack(ctx, topic); err != nil {
			return err
		}
	}
	t.set(report.Baseline, rates[0])
	t.set(report.Kept, rates[1]/rates[0])
	return nil
}

// saturate runs a closed loop, and measures it once it is warm.
func (t *Trial) saturate(ctx context.Context, to *topic, sends *load) error {
	var latencies latencyRecorder
	var timing atomic.Bool
	sends.onAck = func(request system.Request) {
		if timing.Load() {
			latencies.since(request.Start)
		}
	}
	sends.start(ctx, to)
	err := sleep(ctx, t.warmUp())
	if err == nil {
		timing.Store(true)
		err = t.measure(sends.acked.Load, func() error { return sleep(ctx, t.Duration) })
	}
	if err := errors.Join(sends.stop(), err); err != nil {
		return err
	}
	t.set(report.Errors, float64(sends.failed.Load()))
	return t.setLatencies(latencies.read())
}
