package rows

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/ledger"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// stallTimeout is how long a reader may receive nothing before its unread messages count as lost.
const stallTimeout = 30 * time.Second

var (
	batchConsumers = system.ConsumeConfig{Pollers: 16, Batch: 100, Acks: system.BatchAcks}
	// singleAckConsumers has 256 acks in flight, in the official clients' polls of 32.
	singleAckConsumers = system.ConsumeConfig{Pollers: 8, Batch: 32, Acks: system.SingleAcks}
	// liveConsumers keeps up with messages as they come.
	liveConsumers     = system.ConsumeConfig{Pollers: 4, Batch: 100, Acks: system.BatchAcks}
	readBackConsumers = system.ConsumeConfig{Pollers: 4, Batch: 500, Acks: system.AnyAcks}
	// pushConsumer is a classic one, with the Java client's pulls of 32.
	pushConsumer = system.ConsumeConfig{Batch: 32}
)

// reader is one group, which checks what it gets against a ledger.
type reader struct {
	consumer system.Consumer
	ledger   *ledger.Ledger
	// onFirst is called for each message's first delivery, from many goroutines.
	onFirst func(number int)

	received, confirmed atomic.Int64
	cancel              context.CancelFunc
	ended               chan struct{}
	err                 error
}

func subscribe(ctx context.Context, to *topic, reading system.ConsumeConfig) (*reader, error) {
	reading.Group = newName("group")
	consumer, err := to.Subscribe(ctx, reading)
	return &reader{consumer: consumer, ledger: to.ledger}, err
}

func (r *reader) start(ctx context.Context) {
	ctx, r.cancel = context.WithCancel(ctx)
	r.ended = make(chan struct{})
	go func() {
		defer close(r.ended)
		r.err = r.consumer(ctx, r)
	}()
}

func (r *reader) Received(id string, body []byte) {
	number, first := r.ledger.Read(id, body)
	if !first {
		return
	}
	r.received.Add(1)
	if r.onFirst != nil {
		r.onFirst(number)
	}
}

func (r *reader) Confirmed(count int) { r.confirmed.Add(int64(count)) }

// await returns once done is true. It fails if the reader does, or stalls.
func (r *reader) await(ctx context.Context, done func() bool) error {
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	for progress, moved := int64(0), time.Now(); !done(); {
		select {
		case <-r.ended:
			return errors.Join(r.err, context.Cause(ctx))
		case <-ticker.C:
		}
		if now := r.received.Load(); now != progress {
			progress, moved = now, time.Now()
		}
		if time.Since(moved) > stallTimeout {
			return errors.Join(fmt.Errorf("nothing new came for %v, after %d messages and %d confirmed acks", stallTimeout, progress, r.confirmed.Load()), r.ledger.Check())
		}
	}
	return nil
}

// finish reads whatever was acknowledged and is still unread, then stops and checks.
func (r *reader) finish(ctx context.Context) error {
	err := r.await(ctx, func() bool { return r.ledger.Unread() == 0 })
	r.cancel()
	<-r.ended
	if err != nil {
		return err
	}
	return errors.Join(r.err, r.ledger.Check())
}

// readBack checks topics that no group has read.
func (t *Trial) readBack(ctx context.Context, topics ...*topic) error {
	if !t.Verify || t.Kind == system.Bare {
		return nil
	}
	reading := readBackConsumers
	if t.classic {
		reading = pushConsumer
	}
	for _, topic := range topics {
		reader, err := subscribe(ctx, topic, reading)
		if err == nil {
			reader.start(ctx)
			err = reader.finish(ctx)
		}
		if err != nil {
			return fmt.Errorf("read back %s: %w", topic.name, err)
		}
	}
	return nil
}
