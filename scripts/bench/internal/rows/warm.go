package rows

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// Warm is unmeasured load on the rows' code paths, so that a JVM's JIT compiles them.
var Warm = Row{Name: "warm", run: warm}

func warm(ctx context.Context, t *Trial) error {
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	reader, err := subscribe(ctx, topic, singleAckConsumers)
	if err != nil {
		return err
	}
	sends := &load{inFlight: 64, batch: 1}
	reader.start(ctx)
	sends.start(ctx, topic)
	err = sleep(ctx, time.Duration(t.seconds(60))*time.Second)
	if err := errors.Join(err, sends.stop(), reader.finish(ctx)); err != nil {
		return err
	}
	if err := consume(batchConsumers, 50_000)(ctx, t); err != nil {
		return err
	}
	return timerRate(ctx, t)
}
