package leader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// pauseFactor leaves room for the followers, which apply the command during the pause.
	pauseFactor = 5
	maxPause    = 500 * time.Millisecond
	// minSlice is how long a background command may hold up the foreground. Where replication
	// alone takes longer, it may take that long.
	minSlice = 4 * time.Millisecond
)

// pacer makes one kind of background work yield while the foreground is active. It sizes each
// command to a slice of time, and follows it with a pause in proportion to the time that it took.
// On an idle cluster it does neither.
type pacer struct {
	foreground *foreground
	// least and most bound a command's messages. They are 0 if commands have no size.
	least, most uint32
	// feed, if set, counts the foreground's messages that may become this work. As many are
	// handled on top of the paced ones, so that yielding never lets a backlog grow.
	feed *atomic.Uint64

	mu       sync.Mutex
	size     uint32
	lastFeed uint64
	resumeAt time.Time
}

// await waits out the last command's pause, and reports whether ctx goes on.
func (p *pacer) await(ctx context.Context) bool {
	p.mu.Lock()
	pause := time.Until(p.resumeAt)
	p.mu.Unlock()
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// run times a command, which handles up to limit messages and returns how many it did. A limit
// of 0 leaves only the command's own.
func (p *pacer) run(command func(limit uint32) (handled uint32)) {
	limit, fed := p.nextLimit()
	began := time.Now()
	handled := command(limit)
	if !p.foreground.isActive() {
		return
	}
	replication := time.Duration(p.foreground.quickest.Load())
	cost := max(time.Since(began)-replication, 1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if handled > 0 {
		// One command says little, so the size moves by at most a factor of two.
		fitting := uint32(min(time.Duration(handled)*max(replication, minSlice)/cost, time.Duration(p.most)))
		p.size = min(max(fitting, p.size/2, p.least), max(2*p.size, p.least))
		cost = cost * time.Duration(handled-min(fed, handled)) / time.Duration(handled)
	}
	p.resumeAt = time.Now().Add(min(pauseFactor*cost, maxPause))
}

func (p *pacer) nextLimit() (limit, fed uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.feed != nil {
		total := p.feed.Load()
		fed, p.lastFeed = uint32(min(total-p.lastFeed, uint64(p.most))), total
	}
	if limit = max(p.size, p.least) + fed; limit >= p.most || !p.foreground.isActive() {
		return 0, fed
	}
	return limit, fed
}
