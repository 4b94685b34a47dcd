package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
)

// followers is what a leader has learnt from its own calls. Raft keeps the same,
// but exposes none of it.
type followers struct {
	mu   sync.Mutex
	byID map[string]*follower
}

type follower struct {
	// match is the last index known to be the same in both logs.
	match atomic.Uint64
	// catchingUp is the entry after which the follower needs the log, from the
	// start of a snapshot's transfer until the follower has caught up. Otherwise it is 0.
	catchingUp atomic.Uint64
	// copied counts the bytes of snapshots and entries that it was sent, and snapshots those that it has installed.
	copied, snapshots atomic.Uint64
	// backlog is where the log ended when it was first sent entries.
	backlog atomic.Uint64
	heard   atomic.Pointer[time.Time]
	// echo is the follower's monotonic clock in its last answer. The next heartbeat returns it.
	echo atomic.Int64
	// beat is when the last heartbeat was answered, or nil if it was not.
	beat atomic.Pointer[time.Time]
	// polled is raised after each heartbeat, answered or not.
	polled lifecycle.Signal

	roundTrip roundTrip
	pipeline  *pipeline
}

func (f *followers) get(id string) *follower {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byID == nil {
		f.byID = map[string]*follower{}
	}
	if f.byID[id] == nil {
		f.byID[id] = &follower{polled: lifecycle.NewSignal(), pipeline: newPipeline()}
	}
	return f.byID[id]
}

// oldestNeeded returns the oldest entry that a catch-up depends on. A follower that
// has been silent for too long holds nothing back.
func (f *followers) oldestNeeded(silence time.Duration) (index uint64, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, one := range f.byID {
		needed := one.catchingUp.Load()
		if needed != 0 && one.heardSince(time.Now().Add(-silence)) && (!found || needed < index) {
			index, found = needed, true
		}
	}
	return index, found
}

func (f *follower) answered() { f.heard.Store(new(time.Now())) }

func (f *follower) heardSince(when time.Time) bool {
	heard := f.heard.Load()
	return heard != nil && heard.After(when)
}

// matched notes a successful append. Committed is the commit index that the append carried.
func (f *follower) matched(index, committed uint64) {
	f.match.Store(index)
	switch {
	case index >= committed:
		f.catchingUp.Store(0)
	case f.catchingUp.Load() != 0:
		f.catchingUp.Store(index)
	}
}
