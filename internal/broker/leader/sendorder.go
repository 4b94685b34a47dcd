package leader

import (
	"context"
	"sync"
	"time"
)

const (
	queuedTokens = 4096
	// overtakeWait is how long a pipelined send waits for the one that it has overtaken.
	overtakeWait = 50 * time.Millisecond
)

// sendOrder proposes pipelined sends in their producer's order. That only spares retries: it is
// apply that refuses a send whose predecessor is not stored.
type sendOrder struct {
	mu sync.Mutex
	// queued has the tokens of recent sends, each at its remainder.
	queued  [queuedTokens]uint64
	waiting map[uint64]chan struct{}
}

// await returns once the send with a token is in the proposer's queue, or seems not to come.
func (o *sendOrder) await(ctx context.Context, token uint64) {
	o.mu.Lock()
	if o.queued[token%queuedTokens] == token || o.waiting[token] != nil {
		o.mu.Unlock()
		return
	}
	if o.waiting == nil {
		o.waiting = make(map[uint64]chan struct{})
	}
	queued := make(chan struct{})
	o.waiting[token] = queued
	o.mu.Unlock()
	select {
	case <-queued:
		return
	case <-time.After(overtakeWait):
	case <-ctx.Done():
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting[token] == queued {
		delete(o.waiting, token)
	}
}

func (o *sendOrder) noteQueued(token uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queued[token%queuedTokens] = token; o.waiting[token] != nil {
		close(o.waiting[token])
		delete(o.waiting, token)
	}
}
