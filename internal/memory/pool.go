package memory

import (
	"container/list"
	"context"
	"sync"
)

// A pool is bytes that callers wait for in order. Unlike a semaphore's, a claim larger
// than the whole pool is granted once it is alone, and a claim can go first.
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
		g.pool.giveBack(g.bytes - to)
		g.share.giveBack(g.bytes - to)
	}
	if g.bytes = to; to == 0 {
		*g = grant{}
	}
}

func (p *pool) fits(bytes int64) bool { return p.used == 0 || p.used+bytes <= p.limit }

// join takes the bytes and returns nil, or returns a place in line for await.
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
func (p *pool) await(ctx context.Context, place *list.Element) bool {
	select {
	case <-place.Value.(*waiter).granted:
		return true
	case <-ctx.Done():
		return !p.leave(place)
	}
}

// leave gives up a place, unless its bytes have just been taken.
func (p *pool) leave(place *list.Element) (left bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-place.Value.(*waiter).granted:
		return false
	default:
		p.waiters.Remove(place)
		p.serve()
		return true
	}
}

func (p *pool) giveBack(bytes int64) {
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

// wanted reports whether a call waits for the pool, or lately found it full.
func (p *pool) wanted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiters.Len() > 0 || p.recent()
}
