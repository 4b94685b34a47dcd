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
