package cluster

import (
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Ready returns nil while the node is a member that has caught up and knows a
// leader. Otherwise it says which of these is lacking.
func (n *Node) Ready() error {
	if n.dir.Rejoining() {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q gave up its history, and is rejoining as a learner", n.self.Name)
	}
	return n.caughtUp()
}

func (n *Node) caughtUp() error {
	running, err := n.running()
	if err != nil {
		return err
	}
	notReady := func(reason string) error {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q %s", n.self.Name, reason)
	}
	_, member := running.configuration().find(n.self.Id)
	switch leadership := n.Leadership(); {
	case n.leaving.Load():
		return n.errClosed()
	case !member || leadership.LeaderID == "" && n.disowned.Load():
		return notReady("is not a member: it was removed, or its join has not finished; `ferry cluster join` adds it")
	case n.stalled.Load():
		return notReady("is waiting for its disk")
	case n.disputes.unsettled():
		return n.errDiffers()
	case n.witness.wentBack():
		return notReady("has gone back in time, and gives no vote until a leader has brought it up to date")
	case leadership.LeaderID == "":
		return notReady("knows no leader; a majority of the voters must be up and able to reach each other")
	case leadership.Local:
		return nil
	case leadership.LeaderID == n.self.Id || !n.progress.caughtUp() || !n.disputes.agreesWith(reign{leadership.LeaderID, leadership.Term}):
		return notReady("is catching up with the log")
	}
	return nil
}

// progress tells whether a follower keeps up. Under load it is always a little
// behind, so the question is how soon it reaches where the leader was.
type progress struct {
	mu      sync.Mutex
	goal    uint64
	goalSet time.Time
	heard   time.Time
	current bool
}

// compare takes the leader's applied index, which is 0 while it does not serve.
func (p *progress) compare(applied, leaderApplied uint64, lag time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.heard) > lag {
		// What it had before a long silence says nothing now.
		p.goal, p.current = 0, false
	}
	p.heard = time.Now()
	switch {
	case leaderApplied == 0:
	case applied >= leaderApplied:
		p.goal, p.current = 0, true
	case applied >= p.goal:
		if p.goal != 0 {
			p.current = time.Since(p.goalSet) <= lag
		}
		p.goal, p.goalSet = leaderApplied, time.Now()
	case time.Since(p.goalSet) > lag:
		p.current = false
	}
}

func (p *progress) caughtUp() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}
