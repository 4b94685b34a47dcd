package serve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	brokerdeadline "github.com/ferrymq/ferry/internal/broker/deadline"
)

// Requests carry no deadline. Most clients wait 3 s in all, for up to three tries.
const (
	// callTimeout is for a client that was told to wait longer. While there is a leader, an answer is
	// coming, and a refusal would only cause a duplicate.
	callTimeout = 30 * time.Second
	// A call gives up once its node has had no leader for electionWait, and it has waited for shortestWait.
	// The first outlasts an election. The second lets all three tries reach a node in 3 s.
	electionWait = brokerdeadline.ElectionWait
	shortestWait = 800 * time.Millisecond
	recheckEvery = 100 * time.Millisecond
)

// deadline is a call's context. It starts its timers only when someone waits on it, which most sends never do.
type deadline struct {
	parent context.Context
	end    time.Time
	// leaderless is nil if the call waits for a leader until its end.
	leaderless func() time.Duration
	began      time.Time

	started atomic.Pointer[context.Context]
	mu      sync.Mutex
	cancel  context.CancelFunc
	recheck *time.Timer
	over    bool
}

func (d *deadline) Deadline() (time.Time, bool) { return d.end, true }
func (d *deadline) Done() <-chan struct{}       { return d.start().Done() }

func (d *deadline) Err() error {
	if d.started.Load() == nil && d.parent.Err() == nil && time.Since(d.began) < shortestWait {
		return nil
	}
	return d.start().Err()
}

func (d *deadline) Value(key any) any {
	if started := d.started.Load(); started != nil {
		return (*started).Value(key)
	}
	return d.parent.Value(key)
}

func (d *deadline) start() context.Context {
	if started := d.started.Load(); started != nil {
		return *started
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cancel == nil {
		var ctx context.Context
		if ctx, d.cancel = context.WithDeadline(d.parent, d.end); d.over {
			d.cancel()
		} else if d.leaderless != nil {
			d.recheck = time.AfterFunc(shortestWait-time.Since(d.began), d.checkLeader)
		}
		d.started.Store(&ctx)
	}
	return *d.started.Load()
}

func (d *deadline) checkLeader() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.over:
	case d.leaderless() >= electionWait:
		d.cancel()
	default:
		d.recheck.Reset(recheckEvery)
	}
}

func (d *deadline) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.over = true; d.cancel != nil {
		d.cancel()
	}
	if d.recheck != nil {
		d.recheck.Stop()
	}
}
