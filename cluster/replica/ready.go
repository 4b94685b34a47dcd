package replica

import (
	"sync"
	"time"
)

// readiness decides whether a replica should be sent clients.
type readiness struct {
	*core
	rollback   *rollbackGuard
	divergence *divergenceGuard
	lag        lagTracker
}

func (r *readiness) check() error {
	running, err := r.running()
	if err != nil {
		return err
	}
	listed := running.configuration().Has(r.self.Id)
	switch leadership := r.leadership(); {
	case r.life.Stopping():
		return r.life.ErrClosed()
	case !listed || leadership.LeaderID == "" && r.removed.Load():
		return r.unavailable("is not a member: it was removed, or its join has not finished; `ferry cluster join` adds it")
	case r.stalled.Load():
		return r.unavailable("is waiting for its disk")
	case r.divergence.unsettled():
		return r.divergence.errDiffers()
	case r.rollback.rolledBack():
		return r.unavailable("has gone back in time, and gives no vote until a leader has brought it up to date")
	case leadership.LeaderID == "":
		return r.unavailable("knows no leader; a majority of the voters must be up and able to reach each other")
	case leadership.Local:
		return nil
	case leadership.LeaderID == r.self.Id || !r.lag.caughtUp() || !r.divergence.isVerified(leaderTerm{leadership.LeaderID, leadership.Term}):
		return r.unavailable("is catching up with the log")
	}
	return nil
}

// lagTracker tells whether a follower keeps up. Under load a follower is always a little
// behind, so the question is how soon it reaches where the leader was.
type lagTracker struct {
	mu      sync.Mutex
	goal    uint64
	goalSet time.Time
	heard   time.Time
	current bool
}

// compare takes the leader's applied index, which is 0 while the leader does not serve.
func (t *lagTracker) compare(applied, leaderApplied uint64, maxLag time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.heard) > maxLag {
		// Progress from before a long silence says nothing now.
		t.goal, t.current = 0, false
	}
	t.heard = time.Now()
	switch {
	case leaderApplied == 0:
	case applied >= leaderApplied:
		t.goal, t.current = 0, true
	case applied >= t.goal:
		if t.goal != 0 {
			t.current = time.Since(t.goalSet) <= maxLag
		}
		t.goal, t.goalSet = leaderApplied, time.Now()
	case time.Since(t.goalSet) > maxLag:
		t.current = false
	}
}

func (t *lagTracker) caughtUp() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}
