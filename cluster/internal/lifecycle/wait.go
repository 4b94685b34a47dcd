package lifecycle

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// Lock is a mutex that may be held for long, so a waiter can give up.
type Lock struct {
	holder string
	slot   *semaphore.Weighted
}

// NewLock takes what the lock's holder does, for the error of a waiter that gives up.
func NewLock(holder string) *Lock { return &Lock{holder, semaphore.NewWeighted(1)} }

// Lock waits for as long as it takes.
func (l *Lock) Lock() { l.LockWithin(context.Background()) }

// LockWithin reports whether it took the lock before ctx ended.
func (l *Lock) LockWithin(ctx context.Context) bool { return l.slot.Acquire(ctx, 1) == nil }

// Unlock may be called on any goroutine.
func (l *Lock) Unlock() { l.slot.Release(1) }

// Signal wakes one goroutine.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks. Several raises before one receive count as one.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Poll reports whether done came true before ctx ended. It is for waits too rare
// to deserve a signal on the write path.
func Poll(ctx context.Context, interval time.Duration, done func() bool) bool {
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(interval):
		}
	}
	return true
}

// Within returns a context that ends with either of two, or after a timeout.
func Within(ctx, other context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
