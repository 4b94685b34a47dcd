package workload

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type task func(context.Context) error

// runConcurrently runs tasks in parallel. The first error cancels the rest, and is returned.
func runConcurrently(ctx context.Context, tasks ...task) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	for _, run := range tasks {
		running.Go(func() {
			if err := run(ctx); err != nil {
				fail(err)
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

func repeatTask(count int, run task) []task { return slices.Repeat([]task{run}, count) }

// background starts a task. Calling stop cancels the task and waits for it.
func background(ctx context.Context, run task) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	return func() error {
		cancel()
		return <-done
	}
}

// inBatches calls do for each batch of the numbers below count, in a closed loop of inFlight
// workers.
func inBatches(ctx context.Context, count int64, batch, inFlight int, do func(ctx context.Context, first, size int64) error) error {
	var claimed atomic.Int64
	return runConcurrently(ctx, repeatTask(inFlight, func(ctx context.Context) error {
		for ctx.Err() == nil {
			first := claimed.Add(int64(batch)) - int64(batch)
			if first >= count {
				break
			}
			if err := do(ctx, first, min(int64(batch), count-first)); err != nil {
				return err
			}
		}
		return nil
	})...)
}

// An openLoop schedules the nth call for a fixed time, however long earlier calls take. Latency is
// measured from that time, which avoids coordinated omission.
type openLoop struct {
	start    time.Time
	rate     int64
	inFlight int
}

func (p openLoop) at(n int64) time.Time {
	return p.start.Add(time.Duration(n/p.rate)*time.Second + time.Duration(n%p.rate*int64(time.Second)/p.rate))
}

func (p openLoop) run(ctx context.Context, count int64, do func(ctx context.Context, n int64) error) error {
	turns := make(chan int64)
	dispatch := func(ctx context.Context) error {
		defer close(turns)
		for n := range count {
			if err := sleep(ctx, time.Until(p.at(n))); err != nil {
				return err
			}
			select {
			case turns <- n:
			case <-ctx.Done():
			}
		}
		return nil
	}
	return runConcurrently(ctx, append(repeatTask(p.inFlight, func(ctx context.Context) error {
		for n := range turns {
			if err := do(ctx, n); err != nil {
				return err
			}
		}
		return nil
	}), dispatch)...)
}

// sleep returns early, with an error, if ctx ends.
func sleep(ctx context.Context, duration time.Duration) error {
	if duration > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(duration):
		}
	}
	return ctx.Err()
}
