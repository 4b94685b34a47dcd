package memory

import (
	"container/list"
	"context"
	"sync"
)

// A pool is a FIFO semaphore of bytes. Unlike x/sync's, it grants a reservation larger than
// the whole pool once the pool is empty, and lets a waiter go to the front.
type pool struct {
	limit int64
	demand

	mu      sync.Mutex
	used    int64
	waiters list.List
}

type waiter struct {
	bytes   int64
	granted chan struct{}
}

// A grant is bytes taken from a pool, and from a connection's share of it. The zero grant has none.
type grant struct {
	pool, share *pool
	bytes       int64
}

func (g *grant) release() { g.shrink(0) }

func (g *grant) shrink(to int64) {
	if g.pool != nil {
		g.pool.release(g.bytes - to)
		g.share.release(g.bytes - to)
	}
	if g.bytes = to; to == 0 {
		*g = grant{}
	}
}

func (p *pool) fits(bytes int64) bool { return p.used == 0 || p.used+bytes <= p.limit }

// join takes the bytes and returns nil, or enqueues a waiter and returns it for await.
func (p *pool) join(bytes int64, first bool) *list.Element {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fits(bytes) && (first || p.waiters.Len() == 0) {
		p.used += bytes
		return nil
	}
	next := &waiter{bytes, make(chan struct{})}
	if first {
		return p.waiters.PushFront(next)
	}
	return p.waiters.PushBack(next)
}

// await reports whether the bytes were taken before ctx ended.
func (p *pool) await(ctx context.Context, queued *list.Element) bool {
	select {
	case <-queued.Value.(*waiter).granted:
		return true
	case <-ctx.Done():
		return !p.leave(queued)
	}
}

// leave dequeues a waiter, unless its bytes have just been granted.
func (p *pool) leave(queued *list.Element) (left bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-queued.Value.(*waiter).granted:
		return false
	default:
		p.waiters.Remove(queued)
		p.serve()
		return true
	}
}

func (p *pool) release(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= bytes
	p.serve()
}

func (p *pool) serve() {
	for first := p.waiters.Front(); first != nil && p.fits(first.Value.(*waiter).bytes); first = p.waiters.Front() {
		next := p.waiters.Remove(first).(*waiter)
		p.used += next.bytes
		close(next.granted)
	}
}

func (p *pool) inUse() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}

// wanted reports whether a call waits for the pool, or recently found it full.
func (p *pool) wanted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiters.Len() > 0 || p.recent()
}
