package replica

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var (
	errStalled = errors.New("this node's disk is not responding")
	errDamaged = errors.New("this node has damaged files")
	errStandby = errors.New("this node is being repaired")
)

// elections detects a dead leader sooner than Raft would. Raft has one timeout both for a
// leader that is dead and for one that is busy, and adds a random wait. So Raft's timeout is set
// long, and the voters tell the two cases apart here: a voter gives up on a leader only when the
// leader fails a probe, and campaigns only when a quorum has given up. What follows is an
// ordinary election, begun early.
type elections struct {
	*core
	rollback   *rollbackGuard
	divergence *divergenceGuard

	// lastContact is when a leader was last heard from, or a vote was cast.
	lastContact, lastCampaign atomic.Pointer[time.Time]
	gaveUp                    atomic.Bool
}

func newElections(c *core, rollback *rollbackGuard, divergence *divergenceGuard) *elections {
	e := &elections{core: c, rollback: rollback, divergence: divergence}
	e.resetTimer()
	return e
}

func (e *elections) resetTimer() { e.lastContact.Store(new(time.Now())) }

func (e *elections) silence() time.Duration { return time.Since(*e.lastContact.Load()) }

func (e *elections) isLeaderless() bool { return e.gaveUp.Load() && e.silence() >= e.timeouts.Election }

func (e *elections) watchLeader() {
	timeout := e.timeouts.Election
	for e.life.Sleep(max(timeout/10, timeout-e.silence())) {
		running := e.instance.Load()
		if running != nil && running.raft.State() == raft.Leader {
			e.resetTimer()
		}
		if running == nil || e.silence() < timeout {
			e.gaveUp.Store(false)
			continue
		}
		if !e.gaveUp.Load() && e.leaderAnswers() {
			e.resetTimer()
			continue
		}
		e.gaveUp.Store(true)
		// The probes in wouldWin take time, so the local conditions are checked again.
		if e.isEligible(running) && e.wouldWin(running) && e.isLeaderless() && e.isEligible(running) {
			_ = e.campaign(e.life.Context(), running) // It fails only if Raft has stopped.
		}
	}
}

// campaign begins an election, in which voters take part even if they know a leader.
func (e *elections) campaign(ctx context.Context, running *instance) error {
	e.lastCampaign.Store(new(time.Now()))
	e.resetTimer()
	_, err := callRaft[raft.TimeoutNowResponse](ctx, e.core, running, &raft.TimeoutNowRequest{RPCHeader: header(e.sender())})
	return err
}

// isCampaigning covers the time that the votes take to reach the voters' disks.
func (e *elections) isCampaigning() bool {
	began := e.lastCampaign.Load()
	return began != nil && time.Since(*began) < e.timeouts.Election
}

// leaderAnswers returns at once if the leader's process is gone from its host.
func (e *elections) leaderAnswers() bool {
	leadership := e.leadership()
	if leadership.LeaderID == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(e.life.Context(), 2*e.timeouts.Election)
	defer cancel()
	return e.peers.ProbeAt(ctx, leadership.LeaderID, leadership.LeaderAddress).GetLeading()
}

// isEligible reports whether the replica would campaign if told to. A replica that Raft has
// made a candidate by itself waits out that round first.
func (e *elections) isEligible(running *instance) bool {
	return running.configuration().Voters().Has(e.self.Id) && running.raft.State() == raft.Follower &&
		e.checkMayLead() == nil && !e.life.Stopping() && !e.rollback.rolledBack() && !e.divergence.unsettled()
}

// wouldWin reports whether a quorum would vote for this replica now, and for no better one.
// Of replicas with equal logs the lowest id campaigns, so that the vote is not split.
func (e *elections) wouldWin(running *instance) bool {
	voters := running.configuration().Voters()
	others := voters.Without(e.self.Id).Without(e.leadership().LeaderID)
	ctx, cancel := context.WithTimeout(e.life.Context(), e.timeouts.Election)
	defer cancel()
	own, support := e.store.End(), 1
	for i, answer := range e.peers.ProbeAll(ctx, others) {
		if answer.GetLeading() || answer.GetStanding() {
			return false
		}
		if !answer.GetLeaderless() || answer.WentBack {
			continue
		}
		ahead := cmp.Or(cmp.Compare(answer.LastTerm, own.Term), cmp.Compare(answer.LastIndex, own.Index))
		if !answer.Unfit && cmp.Or(ahead, cmp.Compare(e.self.Id, others[i].ID)) > 0 {
			return false
		}
		if ahead <= 0 {
			support++
		}
	}
	return support > len(voters)/2
}

// checkMayLead says why the replica should not lead. After long enough with no leader, damage
// no longer counts, since the replica may have entries that no other has.
func (e *elections) checkMayLead() error {
	switch {
	case e.stalled.Load():
		return errStalled
	case e.damaged.Load() && e.silence() < e.timeouts.Stall():
		return errDamaged
	case e.standby.Load() && e.silence() < e.timeouts.Stall():
		return errStandby
	}
	return nil
}

// requestVote is the gate for a candidate's calls.
func (e *elections) requestVote(running *instance, voter member.Server, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	if err := cmp.Or(e.life.Failed(), e.checkMayLead()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(running.ctx, e.timeouts.RPC())
	defer cancel()
	if !e.rollback.allows(ctx, running, e.self.Id, raftstore.Position{Term: request.LastTerm, Index: request.LastIndex}) {
		return nil, errRolledBack
	}
	request.Candidate, request.History = e.sender(), e.history()
	asked := time.Now()
	answer, err := e.peers.Peer(voter).Vote(ctx, request)
	if err == nil {
		// So the winner knows a quorum's clocks and disks before it proposes anything.
		e.clock.Sample(voter.ID, answer.ClockMs, asked)
		e.clock.Inherit(answer.ClusterMs, asked)
		e.disk.NotePeer(voter.ID, answer.Disk)
		if answer.History != nil {
			e.divergence.checkPeer(voter.ID, answer.History)
		}
	}
	return answer, err
}
