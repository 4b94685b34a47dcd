package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// Raft has one timeout both for a leader that is dead and for one that is busy, and
// adds a random wait. So its own is set long, and the voters tell the two apart
// here: a leader is given up only when it fails a direct question, and a node
// stands only when a majority has given up. That is an ordinary election, begun early.

// silence is how long it is since a leader was heard from, or a vote was cast.
func (n *Node) silence() time.Duration { return time.Since(*n.heard.Load()) }

func (n *Node) hear() { n.heard.Store(new(time.Now())) }

func (n *Node) isLeaderless() bool {
	return n.gaveUp.Load() && n.silence() >= n.tuning.ElectionTimeout
}

func (n *Node) watchLeader() {
	timeout := n.tuning.ElectionTimeout
	for n.rest(max(timeout/10, timeout-n.silence())) {
		running := n.instance.Load()
		if running != nil && running.raft.State() == raft.Leader {
			n.hear()
		}
		if running == nil || n.silence() < timeout {
			n.gaveUp.Store(false)
			continue
		}
		if !n.gaveUp.Load() && n.leaderAnswers() {
			n.hear()
			continue
		}
		n.gaveUp.Store(true)
		if n.isFit(running) && n.isFavourite(running) && n.isLeaderless() && n.isFit(running) {
			_ = n.stand(n.ctx, running) // It fails only if Raft has stopped.
		}
	}
}

// stand begins an election, which voters take part in though they know a leader.
func (n *Node) stand(ctx context.Context, running *instance) error {
	n.stood.Store(new(time.Now()))
	n.hear()
	_, err := ask[raft.TimeoutNowResponse](ctx, n, running, &raft.TimeoutNowRequest{RPCHeader: header(n.sender())})
	return err
}

// isStanding covers the time that its votes take to reach the voters' disks.
func (n *Node) isStanding() bool {
	stood := n.stood.Load()
	return stood != nil && time.Since(*stood) < n.tuning.ElectionTimeout
}

// leaderAnswers returns at once if the leader's process is gone from its host.
func (n *Node) leaderAnswers() bool {
	leadership := n.Leadership()
	if leadership.LeaderID == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(n.ctx, 2*n.tuning.ElectionTimeout)
	defer cancel()
	return n.probePeer(ctx, n.transport.Peer(leadership.LeaderID, leadership.LeaderAddress)).GetLeading()
}

// isFit reports whether the node would stand if told to. One that Raft has made a
// candidate by itself waits out its round first.
func (n *Node) isFit(running *instance) bool {
	_, votes := running.configuration().voters().find(n.self.Id)
	return votes && running.raft.State() == raft.Follower && n.objection() == nil && !n.leaving.Load() && !n.witness.wentBack() && !n.disputes.unsettled()
}

// isFavourite reports whether a majority would vote for this node now, and for no
// better one. Of equal logs the lowest id stands, so that votes are not split.
func (n *Node) isFavourite(running *instance) bool {
	voters := running.configuration().voters()
	others := voters.without(n.self.Id).without(n.Leadership().LeaderID)
	ctx, cancel := context.WithTimeout(n.ctx, n.tuning.ElectionTimeout)
	defer cancel()
	own, support := n.store.End(), 1
	for i, answer := range n.probeAll(ctx, others) {
		if answer.GetLeading() || answer.GetStanding() {
			return false
		}
		if !answer.GetLeaderless() || answer.WentBack {
			continue
		}
		ahead := cmp.Or(cmp.Compare(answer.LastTerm, own.Term), cmp.Compare(answer.LastIndex, own.Index))
		if !answer.Unfit && cmp.Or(ahead, cmp.Compare(n.self.Id, string(others[i].ID))) > 0 {
			return false
		}
		if ahead <= 0 {
			support++
		}
	}
	return support > len(voters)/2
}

// objection says why the node should not lead. Damage gives way to the need for a
// leader, since the node may have entries that no other has.
func (n *Node) objection() error {
	switch {
	case n.stalled.Load():
		return errStalled
	case n.damaged.Load() && n.silence() < n.tuning.patience():
		return errDamaged
	}
	return nil
}
