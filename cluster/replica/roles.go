package replica

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
)

// Leadership is who leads, as far as this replica knows.
type Leadership struct {
	// LeaderID and LeaderAddress, its peer address, are empty if no leader is known.
	LeaderID, LeaderAddress string
	Term                    uint64
	// Local says that this replica leads, and has applied all that was committed
	// before Term.
	Local bool
	// Changed is closed when any of this changes.
	Changed <-chan struct{}
}

// view is an immutable Leadership, with the leader state that belongs to it.
type view struct {
	Leadership
	changed chan struct{}
	// leader is set from the moment this replica wins, before it serves.
	leader *Leader
	// lastLed is the newest term in which a leader was known.
	lastLed uint64
}

func newView(leadership Leadership, leader *Leader) *view {
	changed := make(chan struct{})
	leadership.Changed = changed
	return &view{Leadership: leadership, changed: changed, leader: leader}
}

// roles follows Raft's changes of role. It publishes the view, and creates and ends the
// leader state.
type roles struct {
	*core
	applier    *applier
	rollback   *rollbackGuard
	divergence *divergenceGuard

	barrier          []byte
	watermarkPercent func() uint32
	onLead           func(*Leader)

	// mu covers replacing the view, and is taken on Raft's goroutine.
	mu sync.Mutex
}

// observe uses an observer's filter as a callback. Raft's channels either lose changes or
// stall Raft, whereas the filter runs before Raft takes its next step. So a leader has
// stepped down before the term moves on, and before the log is truncated.
func (r *roles) observe(started *raft.Raft) {
	started.RegisterObserver(raft.NewObserver(nil, false, func(observed *raft.Observation) bool {
		switch observed.Data.(type) {
		case raft.LeaderObservation, raft.RaftState:
			r.publish()
		}
		return false
	}))
}

// publish brings the view up to date, and creates or ends the leader state to match.
func (r *roles) publish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, running := r.view.Load(), r.instance.Load()
	next := r.readLeadership(running)
	leads := next.LeaderID == r.self.Id

	leader := old.leader
	if leader != nil && (!leads || leader.term != next.Term) {
		leader.stepDown()
		leader = nil
	}
	if leads && leader == nil {
		leader = r.becomeLeader(running, next.Term)
	}
	next.Local = leader != nil && leader.serving.Load()

	if next.Changed = old.Changed; next == old.Leadership && leader == old.leader {
		return
	}
	published := newView(next, leader)
	published.lastLed = old.lastLed
	if next.LeaderID != "" && next.Term != old.lastLed {
		published.lastLed = next.Term
		r.removed.Store(false)
		r.metrics.LeaderChanges.Inc()
		r.logger.Info("new leader", "term", next.Term, "peer_address", next.LeaderAddress, "local", leads)
	}
	r.view.Store(published)
	close(old.changed)
}

func (r *roles) readLeadership(running *instance) Leadership {
	if running == nil || r.life.Failed() != nil {
		return Leadership{Term: r.leadership().Term}
	}
	address, id := running.raft.LeaderWithID()
	if string(id) == r.self.Id && (running.raft.State() != raft.Leader || r.stalled.Load()) {
		address, id = "", ""
	}
	if r.divergence.refuses(leaderTerm{string(id), running.raft.CurrentTerm()}) {
		address, id = "", ""
	}
	return Leadership{LeaderID: string(id), LeaderAddress: string(address), Term: running.raft.CurrentTerm()}
}

// becomeLeader runs on Raft's main goroutine, so it must not wait.
func (r *roles) becomeLeader(running *instance, term uint64) *Leader {
	ctx, cancel := context.WithCancel(running.ctx)
	disks := diskAdmission{r.core, running, r.watermarkPercent}
	leader := &Leader{
		core: r.core, applier: r.applier, rollback: r.rollback, running: running, term: term,
		disks: disks, proposer: newProposer(r.core, running, disks), appenders: r.life.NewWorkers(ctx), ctx: ctx, cancel: cancel,
	}
	r.clock.SetVoters(running.configuration().Voters().IDs())
	r.life.Go(func() { leader.proposer.run(ctx) })
	r.life.Go(func() { r.startServing(leader) })
	return leader
}

// startServing lets a leader serve once a barrier has shown that its state is current.
func (r *roles) startServing(leader *Leader) {
	// Of two clocks that disagree nobody can say which is wrong, so wait briefly for a third
	// before the first timestamp. The third voter's disk may decide admission too.
	brief, cancel := context.WithTimeout(leader.ctx, r.timeouts.Election)
	lifecycle.Poll(brief, time.Millisecond, func() bool { return r.clock.Settled() && leader.disks.survey().Settled() })
	cancel()

	passed := lifecycle.Poll(leader.ctx, r.timeouts.Election/10, func() bool {
		// A correction left over from the last term can fail this request too.
		_, err := leader.Propose(leader.ctx, Proposal{Command: r.barrier})
		return err == nil
	})
	if !passed {
		return
	}
	if leader.running.configuration().Has(r.self.Id) {
		r.onLead(leader)
	}
	r.divergence.setVerified(leaderTerm{r.self.Id, leader.term})
	r.rollback.record(nil)
	r.rollback.caughtUp()
	leader.serving.Store(true)
	r.publish()
}
