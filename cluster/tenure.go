package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// tenure is this node's leadership in one term. All that a leader holds lives
// here, so nothing left over from one term can hold up the next.
type tenure struct {
	*Node
	running   *instance
	term      uint64
	proposer  *proposer
	followers followers
	serving   atomic.Bool

	// ctx ends on step-down, and with it every call that the leader has out.
	ctx    context.Context
	cancel context.CancelFunc
}

// beginTenure runs on Raft's main goroutine, as does end.
func (n *Node) beginTenure(running *instance, term uint64) *tenure {
	t := &tenure{Node: n, running: running, term: term}
	t.ctx, t.cancel = context.WithCancel(running.ctx)
	t.proposer = &proposer{tenure: t, wake: newSignal(), standbys: map[feed]map[*Standby]struct{}{}}
	n.clock.setVoters(running.configuration().voters())
	n.background.Go(t.proposer.run)
	n.background.Go(t.open)
	return t
}

func (t *tenure) end() {
	t.cancel()
	t.proposer.close()
}

func barrier() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}}
}

// open lets the leader serve once a barrier has shown that its state is current.
func (t *tenure) open() {
	// Of two clocks that disagree nobody can say which is wrong, so give a third
	// the time to be heard before the first stamp. Its disk may decide too.
	brief, cancel := context.WithTimeout(t.ctx, t.tuning.ElectionTimeout)
	poll(brief, time.Millisecond, func() bool { return t.clock.settled() && t.surveyDisks().settled() })
	cancel()

	passed := poll(t.ctx, t.tuning.ElectionTimeout/10, func() bool {
		// A correction left over from the last term can release this one too.
		_, err := t.proposer.propose(t.ctx, barrier())
		return err == nil
	})
	if !passed {
		return
	}
	// Whoever finds this node serving should find it among the members. If this
	// fails, announceWhenNeeded tries again.
	if _, member := t.running.configuration().find(t.self.Id); member {
		if err := t.putMember(t.ctx, t.self); err != nil {
			t.logger.Debug("could not update the leader's own record", "error", err)
		}
	}
	t.disputes.agree(reign{t.self.Id, t.term})
	t.witness.record(nil)
	t.witness.caughtUp()
	t.serving.Store(true)
	t.publish()
}
