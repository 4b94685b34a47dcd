package cluster

import (
	"context"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Leadership is who leads, as far as this node knows.
type Leadership struct {
	// LeaderID and LeaderAddress, its peer address, are empty if no leader is known.
	LeaderID, LeaderAddress string
	Term                    uint64
	// Local says that this node leads, and has applied all that was committed
	// before Term.
	Local bool
	// Changed is closed when any of this changes.
	Changed <-chan struct{}
}

// view is an immutable Leadership with what goes with it.
type view struct {
	Leadership
	changed chan struct{}
	// tenure is set from the moment this node wins, before it serves.
	tenure *tenure
	// lastLed is the newest term in which a leader was known.
	lastLed uint64
}

func newView(leadership Leadership, leading *tenure) *view {
	changed := make(chan struct{})
	leadership.Changed = changed
	return &view{Leadership: leadership, changed: changed, tenure: leading}
}

// Leadership is cheap enough to call for every request.
func (n *Node) Leadership() Leadership { return n.view.Load().Leadership }

// observe uses an observer's filter as a callback. Raft's channels either lose
// changes or stall Raft, and the filter runs before Raft takes its next step. So a
// tenure has ended before the term moves on, and before the log is cut.
func (n *Node) observe(r *raft.Raft) {
	r.RegisterObserver(raft.NewObserver(nil, false, func(observed *raft.Observation) bool {
		switch observed.Data.(type) {
		case raft.LeaderObservation, raft.RaftState:
			n.publish()
		}
		return false
	}))
}

// publish brings the view up to date, and starts or ends a tenure to match.
func (n *Node) publish() {
	n.publishing.Lock()
	defer n.publishing.Unlock()
	old, running := n.view.Load(), n.instance.Load()
	next := n.readLeadership(running)
	leads := next.LeaderID == n.self.Id

	leading := old.tenure
	if leading != nil && (!leads || leading.term != next.Term) {
		leading.end()
		leading = nil
	}
	if leads && leading == nil {
		leading = n.beginTenure(running, next.Term)
	}
	next.Local = leading != nil && leading.serving.Load()

	if next.Changed = old.Changed; next == old.Leadership && leading == old.tenure {
		return
	}
	published := newView(next, leading)
	published.lastLed = old.lastLed
	if next.LeaderID != "" && next.Term != old.lastLed {
		published.lastLed = next.Term
		n.disowned.Store(false)
		n.metrics.LeaderChanges.Inc()
		n.logger.Info("new leader", "term", next.Term, "peer_address", next.LeaderAddress, "local", leads)
	}
	n.view.Store(published)
	close(old.changed)
}

func (n *Node) readLeadership(running *instance) Leadership {
	if running == nil || n.failed() != nil {
		return Leadership{Term: n.view.Load().Term}
	}
	address, id := running.raft.LeaderWithID()
	if string(id) == n.self.Id && (running.raft.State() != raft.Leader || n.stalled.Load()) {
		address, id = "", ""
	}
	if n.disputes.refuses(reign{string(id), running.raft.CurrentTerm()}) {
		address, id = "", ""
	}
	return Leadership{LeaderID: string(id), LeaderAddress: string(address), Term: running.raft.CurrentTerm()}
}

// serving returns the tenure, or NOT_LEADER.
func (n *Node) serving() (*tenure, error) {
	if current := n.view.Load(); current.Local {
		return current.tenure, nil
	}
	return nil, n.errNotLeader()
}

func (n *Node) errNotLeader() error {
	if _, err := n.running(); err != nil {
		return fault.New(apipb.Code_NOT_LEADER, "%v", err)
	}
	return fault.New(apipb.Code_NOT_LEADER, "node %q is not the leader; nothing was done", n.self.Name)
}

// awaitLeadership returns the first view that satisfies wanted, or false.
func (n *Node) awaitLeadership(ctx context.Context, wanted func(Leadership) bool) (Leadership, bool) {
	for {
		current := n.Leadership()
		if wanted(current) {
			return current, true
		}
		if n.failed() != nil {
			return current, false
		}
		select {
		case <-current.Changed:
		case <-ctx.Done():
			return current, false
		case <-n.ctx.Done():
			return current, false
		}
	}
}
