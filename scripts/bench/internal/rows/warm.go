package rows

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// Warm returns unmeasured load on the code paths of the row's protocol, so that a JVM's JIT compiles them.
func (r Row) Warm() Row {
	if r.Classic {
		return Row{Name: "warm", Classic: true, run: warmClassic}
	}
	return Row{Name: "warm", run: warm}
}

func warm(ctx context.Context, t *Trial) error {
	if err := t.sendAndConsume(ctx, singleAckConsumers); err != nil {
		return err
	}
	if err := consume(batchConsumers, 50_000)(ctx, t); err != nil {
		return err
	}
	return timerRate(ctx, t)
}

func warmClassic(ctx context.Context, t *Trial) error {
	if err := t.sendAndConsume(ctx, pushConsumer); err != nil {
		return err
	}
	return push(ctx, t)
}

func (t *Trial) sendAndConsume(ctx context.Context, reading system.ConsumeConfig) error {
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	reader, err := subscribe(ctx, topic, reading)
	if err != nil {
		return err
	}
	sends := &load{inFlight: 64, batch: 1}
	reader.start(ctx)
	sends.start(ctx, topic)
	err = sleep(ctx, time.Duration(t.seconds(60))*time.Second)
	return errors.Join(err, sends.stop(), reader.finish(ctx))
}
