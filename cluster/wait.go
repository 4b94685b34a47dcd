package cluster

import (
	"context"
	"time"
)

// semaphore is a mutex whose wait can be given up: see Node.acquire.
type semaphore chan struct{}

func newSemaphore() semaphore { return make(semaphore, 1) }

func (s semaphore) hold()    { s <- struct{}{} }
func (s semaphore) release() { <-s }

// signal wakes one goroutine. Raising it never blocks, and raises coalesce.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// poll reports whether done came true before ctx ended. It is for waits too rare
// to deserve a signal on the write path.
func poll(ctx context.Context, interval time.Duration, done func() bool) bool {
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(interval):
		}
	}
	return true
}

// within returns a context that ends with either of two, or after a timeout.
func within(ctx, other context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// rest waits, and reports whether the node is still open.
func (n *Node) rest(pause time.Duration) bool {
	select {
	case <-n.ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
