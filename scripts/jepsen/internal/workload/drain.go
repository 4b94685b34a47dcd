package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

const (
	drainPause = 50 * time.Millisecond
	drainLease = 3 * time.Second
	drainBatch = 500
	// retryWorkers is how many indeterminate calls are retried concurrently.
	retryWorkers = 8
)

func (b *base) Drain(ctx context.Context) error { return b.drain(ctx, b.process("drain", 0)) }

// drain runs a workload's own stages, has a finish the working group's backlog, and makes the final read. Each
// stage gets half of the remaining time, so that the final read still runs after a stuck stage.
func (b *base) drain(ctx context.Context, a process, own ...func(context.Context) error) error {
	return b.drainBy(ctx, a, func(ctx context.Context) error { return b.readAll(ctx, a, b.Topic, b.Group, b.Filters...) }, own...)
}

// drainBy is drain with another way to finish the working group.
func (b *base) drainBy(ctx context.Context, a process, finish func(context.Context) error, own ...func(context.Context) error) error {
	defer b.pool.Close()
	err := runStages(ctx, append(own, b.retryIndeterminate, finish, b.retryIndeterminate)...)
	return errors.Join(err, b.readAll(ctx, a, b.Topic, b.Audit), b.readAll(ctx, a, call.DeadLetters(b.Group), b.Audit))
}

func runStages(ctx context.Context, stages ...func(context.Context) error) error {
	var errs []error
	for _, stage := range stages {
		stageCtx, cancel := halve(ctx)
		errs = append(errs, stage(stageCtx))
		cancel()
	}
	return errors.Join(errs...)
}

func halve(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, has := ctx.Deadline(); has {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return context.WithCancel(ctx)
}

// until repeats done until it holds.
func until(ctx context.Context, what string, done func() bool) error {
	for !done() {
		if !sleep(ctx, drainPause) {
			return fmt.Errorf("wait for %s: %w", what, ctx.Err())
		}
	}
	return nil
}

// retryIndeterminate retries each unanswered call until it is answered.
func (b *base) retryIndeterminate(ctx context.Context) error {
	b.mu.Lock()
	indeterminate := b.indeterminate
	b.indeterminate = nil
	b.mu.Unlock()
	var (
		running sync.WaitGroup
		left    atomic.Int64
	)
	for first := range retryWorkers {
		running.Go(func() {
			for i := first; i < len(indeterminate); i += retryWorkers {
				if ctx.Err() != nil || until(ctx, "an answer", func() bool { return indeterminate[i](ctx) }) != nil {
					left.Add(1)
				}
			}
		})
	}
	running.Wait()
	if n := left.Load(); n > 0 {
		return fmt.Errorf("%d calls of workload %s got no answer when repeated", n, b.Workload)
	}
	return nil
}

// readAll acks everything that a group has left in a topic.
func (b *base) readAll(ctx context.Context, a process, topic, group string, filters ...call.Filter) error {
	return until(ctx, fmt.Sprintf("group %s to finish %s", group, topic), func() bool {
		b.readReady(ctx, a, topic, group, filters...)
		return a.Empty(ctx, call.Count{Of: call.Backlog, Topic: topic, Group: group})
	})
}

// readReady receives and acks until a poll finds nothing, with each filter if there are any.
func (b *base) readReady(ctx context.Context, a process, topic, group string, filters ...call.Filter) {
	if len(filters) == 0 {
		filters = []call.Filter{{}}
	}
	for _, filter := range filters {
		from := call.Receive{Topic: topic, Group: group, Invisible: drainLease, Filter: filter}
		for ctx.Err() == nil {
			deliveries, _ := a.Receive(ctx, from, drainBatch)
			if len(deliveries) == 0 {
				break
			}
			b.ack(ctx, a, from, deliveries...)
		}
	}
}
