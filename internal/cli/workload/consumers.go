package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	pollWait  = 5 * time.Second
	invisible = 30 * time.Second
	// ackInterval is the longest that a receipt waits for a batch to fill.
	ackInterval = 100 * time.Millisecond
)

// withGroup runs use with a temporary group that starts at the latest offset.
func (r *runner) withGroup(ctx context.Context, use func(group string) error) error {
	name := "bench-" + strconv.FormatInt(time.Now().UnixNano(), 36)
	if _, err := r.admin.CreateGroup(ctx, &apipb.GroupRequest{Name: name, Config: &apipb.GroupConfig{StartLatest: new(true)}}); err != nil {
		return err
	}
	err := use(name)
	if _, cleanupErr := r.admin.DeleteGroup(context.WithoutCancel(ctx), &apipb.Name{Name: name}); cleanupErr != nil {
		return errors.Join(err, fmt.Errorf("cannot delete the run's group %s: %w", name, cleanupErr))
	}
	return err
}

// consume feeds an audit from long-polling consumers for as long as work runs. Separate goroutines
// ack, so that no poll waits for an ack.
func (r *runner) consume(ctx context.Context, topic, group string, into *audit, work task) error {
	var (
		receipts = make(chan []string, 4*r.Consumers)
		clients  atomic.Int64
	)
	poll := func(ctx context.Context) error {
		request := &apipb.ReceiveRequest{
			Topic: topic, Group: group, ClientId: key(group, clients.Add(1)),
			MaxMessages: limits.Batch, InvisibleMs: invisible.Milliseconds(), WaitMs: pollWait.Milliseconds(),
		}
		for {
			reply, err := r.admin.Receive(ctx, request)
			if err != nil {
				return fmt.Errorf("a receive failed: %w", err)
			}
			at, handles := time.Now(), make([]string, len(reply.Deliveries))
			for i, delivery := range reply.Deliveries {
				into.record(delivery, at)
				handles[i] = delivery.Handle
			}
			select {
			case receipts <- handles:
			case <-ctx.Done():
				return nil
			}
		}
	}
	ack := func(ctx context.Context) error { return r.ackInBatches(ctx, topic, group, receipts) }
	finished := errors.New("the work is done")
	err := runConcurrently(ctx, slices.Concat(repeatTask(r.Consumers, poll), repeatTask((r.Consumers+1)/2, ack), []task{func(ctx context.Context) error {
		if err := work(ctx); err != nil {
			return err
		}
		return finished
	}})...)
	if errors.Is(err, finished) {
		return nil
	}
	return err
}

func (r *runner) ackInBatches(ctx context.Context, topic, group string, receipts <-chan []string) error {
	var handles []string
	for ticks := time.Tick(ackInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case more := <-receipts:
			if handles = append(handles, more...); len(handles) < limits.Batch {
				continue
			}
		case <-ticks:
		}
		for batch := range slices.Chunk(handles, limits.Batch) {
			// A rejected handle needs no action: its message is redelivered, or retention has
			// deleted it.
			if _, err := r.admin.Ack(ctx, &apipb.AckRequest{Topic: topic, Group: group, Handles: batch}); err != nil {
				return fmt.Errorf("an ack failed: %w", err)
			}
		}
		handles = handles[:0]
	}
}
