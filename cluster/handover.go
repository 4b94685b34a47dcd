package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Transfer hands leadership to the named voter, or to the best placed one if name
// is empty, and returns the new leader's name. Only the leader can do this. Requests
// in flight finish first, and those that arrive meanwhile get NOT_LEADER.
func (n *Node) Transfer(ctx context.Context, name string) (newLeader string, err error) {
	err = n.changeMembers(ctx, func(_ context.Context, t *tenure) (err error) {
		successor := Leadership{LeaderID: n.self.Id}
		switch name {
		case n.self.Name:
		case "":
			successor, err = t.handOverToAny(ctx)
		default:
			successor, err = t.handOverToNamed(ctx, name)
		}
		newLeader = n.nameOf(raft.ServerID(successor.LeaderID))
		return err
	})
	if err != nil {
		return "", err
	}
	return newLeader, nil
}

func (t *tenure) handOverToNamed(ctx context.Context, name string) (Leadership, error) {
	member, err := t.named(name)
	if err != nil {
		return Leadership{}, err
	}
	configuration, _ := t.committed()
	target, votes := configuration.voters().find(member.Id)
	if !votes {
		return Leadership{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is not a voter, so it cannot lead; repeat its join first", name)
	}
	if answer := t.probe(ctx, target); answer.err != nil {
		return Leadership{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is down (%v); start it or name another", name, answer.err)
	}
	successor, err := t.handOver(ctx, target)
	if err == nil && successor.LeaderID != member.Id {
		err = fault.New(apipb.Code_UNAVAILABLE, "node %q won the election instead of %q; repeat the command", t.nameOf(raft.ServerID(successor.LeaderID)), name)
	}
	return successor, err
}

func (t *tenure) handOverToAny(ctx context.Context) (Leadership, error) {
	configuration, _ := t.committed()
	candidates := configuration.voters().without(t.self.Id)
	// Longest log first, and those that have gone silent last.
	rank, recently := map[raft.ServerID]uint64{}, time.Now().Add(-t.tuning.ElectionTimeout)
	for _, candidate := range candidates {
		if known := t.followers.get(string(candidate.ID)); known.heardSince(recently) {
			rank[candidate.ID] = known.match.Load()
		}
	}
	slices.SortStableFunc(candidates, func(a, b raft.Server) int { return cmp.Compare(rank[b.ID], rank[a.ID]) })

	err := fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has no other voter that is up to hand over to; start or join one first", t.self.Name)
	for _, candidate := range candidates {
		if t.probe(ctx, candidate).err != nil {
			continue
		}
		var successor Leadership
		if successor, err = t.handOver(ctx, candidate); err == nil || t.ctx.Err() != nil {
			return successor, err
		}
	}
	return Leadership{}, err
}

// handOver stops proposing, waits until the target has the whole log, and tells it
// to stand. Whatever goes wrong, a node that still leads then goes on serving.
func (t *tenure) handOver(ctx context.Context, target raft.Server) (Leadership, error) {
	defer t.proposer.pause()()
	name, known := t.nameOf(target.ID), t.followers.get(string(target.ID))
	leading, cancel := within(ctx, t.ctx, 2*t.tuning.answerTimeout())
	defer cancel()
	level := poll(leading, time.Millisecond, func() bool {
		return t.proposer.grounded() && known.match.Load() >= t.running.raft.LastIndex()
	})
	if t.ctx.Err() != nil {
		return Leadership{}, t.errNotLeader()
	}
	if !level {
		return Leadership{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has %d of %d entries, too far behind to lead; try again once it has caught up",
			name, known.match.Load(), t.running.raft.LastIndex())
	}

	election, cancel := context.WithTimeout(ctx, 2*t.tuning.answerTimeout())
	defer cancel()
	if _, err := t.peer(target).Campaign(election, &peerpb.CampaignRequest{Term: t.term}); err != nil {
		return Leadership{}, fault.New(apipb.Code_UNAVAILABLE, "node %q did not take over: %v", name, err)
	}
	successor, elected := t.awaitLeadership(election, func(l Leadership) bool { return l.Term > t.term && l.LeaderID != "" })
	if !elected || successor.LeaderID == t.self.Id {
		return Leadership{}, fault.New(apipb.Code_UNAVAILABLE, "node %q did not win the election; repeat the command", name)
	}
	return successor, nil
}

func (s service) Campaign(ctx context.Context, request *peerpb.CampaignRequest) (*peerpb.Done, error) {
	running, err := s.running()
	if err != nil {
		return nil, err
	}
	// Raft would obey at any time, and a late call would depose a later leader.
	_, votes := running.configuration().voters().find(s.self.Id)
	switch term := running.raft.CurrentTerm(); {
	case s.leaving.Load():
		return nil, s.errClosed()
	case s.stalled.Load():
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q is waiting for its disk", s.self.Name)
	case s.damaged.Load():
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q has damaged files", s.self.Name)
	case s.witness.wentBack():
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q has gone back in time, and is catching up", s.self.Name)
	case !votes || term != request.Term:
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q cannot succeed the leader of term %d: it is in term %d, or is not a voter", s.self.Name, request.Term, term)
	}
	return &peerpb.Done{}, s.stand(ctx, running)
}

// resign is the leader's part of Close.
func (n *Node) resign() {
	leading, err := n.serving()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*n.tuning.answerTimeout())
	defer cancel()
	// Never resumed. With or without a successor, what is in flight gets its result.
	leading.proposer.pause()
	if _, err := leading.handOverToAny(ctx); err != nil {
		n.logger.Debug("stopping without a successor", "reason", err)
		poll(ctx, time.Millisecond, leading.proposer.grounded)
	}
}
