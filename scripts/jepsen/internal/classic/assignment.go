package classic

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// assignment is one spell for which a consumer has a queue: the Java client's ProcessQueue, with its offset.
type assignment struct {
	queue  remoting.Queue
	number int64
	// arrived wakes an orderly consumer's goroutine.
	arrived chan struct{}
	// working is held while an orderly application has a message.
	working sync.Mutex

	mu sync.Mutex
	// buffer holds the unfinished messages by queue offset, and highest is the last offset that it got.
	buffer  map[int64]*incoming
	highest int64
	// offset is what the next commit says.
	offset  int64
	dropped bool
	// lockedAt is when a lock was last granted, and is zero after a refusal.
	lockedAt time.Time
}

func queuesOf(assignments []*assignment) (queues []remoting.Queue) {
	for _, a := range assignments {
		queues = append(queues, a.queue)
	}
	return queues
}

func (a *assignment) drop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.dropped = true
}

func (a *assignment) isDropped() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.dropped
}

// move obeys a broker that says to start again at an offset.
func (a *assignment) move(offset int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.dropped, a.offset = true, offset
}

func (a *assignment) committable() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.offset
}

func (a *assignment) put(messages []*incoming) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range messages {
		if a.buffer[m.QueueOffset] == nil {
			a.highest = m.QueueOffset
		}
		a.buffer[m.QueueOffset] = m
	}
	select {
	case a.arrived <- struct{}{}:
	default:
	}
}

// skipTo follows an empty pull, if nothing is unfinished.
func (a *assignment) skipTo(offset int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.buffer) == 0 && !a.dropped {
		a.offset = max(a.offset, offset)
	}
}

// first returns the lowest unfinished message, or nil.
func (a *assignment) first() *incoming {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.buffer) == 0 {
		return nil
	}
	return a.buffer[a.lowest()]
}

func (a *assignment) lowest() int64 { return slices.Min(slices.Collect(maps.Keys(a.buffer))) }

// finish moves the offset to the lowest unfinished message, or for an orderly consumer to just after this one.
func (a *assignment) finish(m *incoming, orderly bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.buffer, m.QueueOffset)
	switch {
	case a.dropped:
	case orderly:
		a.offset = m.QueueOffset + 1
	case len(a.buffer) == 0:
		a.offset = max(a.offset, a.highest+1)
	default:
		a.offset = max(a.offset, a.lowest())
	}
}

// full is the Java client's flow control.
func (a *assignment) full() bool {
	const maxMessages, maxSpan = 1000, 2000
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.buffer) > maxMessages || len(a.buffer) > 0 && a.highest-a.lowest() > maxSpan
}

func (a *assignment) setLocked(granted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lockedAt = (time.Time{}); granted {
		a.lockedAt = time.Now()
	}
}

// lockState says whether the last answer was a grant, and whether that is recent enough to trust.
func (a *assignment) lockState() (granted, trusted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.lockedAt.IsZero(), time.Since(a.lockedAt) <= call.LockTrust
}
