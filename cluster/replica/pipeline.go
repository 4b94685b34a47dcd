package replica

import "sync"

// pipelineBytes bounds what a follower has been sent ahead of Raft and has not answered.
const pipelineBytes = 16 << 20

// pipeline is a leader's record of its appends to one follower. It keeps them in order, and knows
// which entries the follower has synced.
//
// Any failure starts a new epoch. That forgets what the follower had, since it may have lost it,
// and disregards the appends that are still out. Raft then finds the follower's place again.
type pipeline struct {
	mu    sync.Mutex
	ended sync.Cond
	epoch uint64
	// inSync says that an append has succeeded in this epoch.
	inSync bool
	// sent is the last entry that this epoch's appends reach, and synced the last that the
	// follower has confirmed. While they differ, an append is out that will end the difference.
	sent, synced uint64
	// out and outBytes count the appends that have not ended, of any epoch.
	out      int
	outBytes int64
	// newest is closed once the newest append cannot be overtaken.
	newest <-chan struct{}
}

// turn is one append's place in a pipeline. It must be ended.
type turn struct {
	pipeline    *pipeline
	epoch, last uint64
	bytes       int64
	// bytesAhead may still have to cross the link first.
	bytesAhead int64
	ahead      <-chan struct{}
	// pass lets the next append go. It may be called twice.
	pass func()
}

func newPipeline() *pipeline {
	p := &pipeline{}
	p.ended.L = &p.mu
	return p
}

// join returns a turn for an append that reaches an index.
func (p *pipeline) join(last uint64, bytes int64) turn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.add(last, bytes)
}

// extend returns a turn for the unsent entries up to last, if the follower is in sync and has
// fewer appends out than window. Load gets the entry before them, and gives their bytes or refuses.
func (p *pipeline) extend(last uint64, window int, load func(previous uint64) (bytes int64, ok bool)) (_ turn, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.inSync || p.sent >= last || p.out >= window || p.outBytes >= pipelineBytes {
		return turn{}, false
	}
	bytes, ok := load(p.sent)
	if !ok {
		return turn{}, false
	}
	return p.add(last, bytes), true
}

func (p *pipeline) add(last uint64, bytes int64) turn {
	passed := make(chan struct{})
	next := turn{p, p.epoch, last, bytes, p.outBytes, p.newest, sync.OnceFunc(func() { close(passed) })}
	p.sent, p.newest = max(p.sent, last), passed
	p.out++
	p.outBytes += bytes
	return next
}

// awaitSynced waits while an entry is on its way, and returns the last that the follower has confirmed.
func (p *pipeline) awaitSynced(index uint64) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.synced < index && index <= p.sent {
		p.ended.Wait()
	}
	return p.synced
}

// begin waits until the append ahead is on its way.
func (t turn) begin() (inSync bool) {
	if t.ahead != nil {
		<-t.ahead
	}
	t.pipeline.mu.Lock()
	defer t.pipeline.mu.Unlock()
	return t.pipeline.inSync && t.pipeline.epoch == t.epoch
}

// end records the outcome. If that is news of a success, it calls matched first, under the lock.
func (t turn) end(success bool, matched func(index uint64)) {
	p := t.pipeline
	defer t.pass()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out--
	p.outBytes -= t.bytes
	switch {
	case t.epoch != p.epoch:
	case success:
		p.inSync, p.synced = true, max(p.synced, t.last)
		matched(p.synced)
	default:
		p.epoch, p.inSync, p.sent, p.synced = p.epoch+1, false, 0, 0
	}
	p.ended.Broadcast()
}
