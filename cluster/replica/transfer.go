package replica

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// TransferToAny transfers leadership to the voter that is best placed, and returns who leads then.
func (l *Leader) TransferToAny(ctx context.Context) (Leadership, error) {
	candidates := serversOf(l.applier.position.Load().Configuration).Voters().Without(l.self.Id)
	// Longest log first, and those that have gone silent last.
	rank, recently := map[string]uint64{}, time.Now().Add(-l.timeouts.Election)
	for _, candidate := range candidates {
		if known := l.followers.get(candidate.ID); known.heardSince(recently) {
			rank[candidate.ID] = known.match.Load()
		}
	}
	slices.SortStableFunc(candidates, func(a, b member.Server) int { return cmp.Compare(rank[b.ID], rank[a.ID]) })

	err := fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has no other voter that is up to hand over to; start or join one first", l.self.Name)
	for _, candidate := range candidates {
		if l.peers.Probe(ctx, candidate).Err != nil {
			continue
		}
		var successor Leadership
		if successor, err = l.TransferTo(ctx, candidate); err == nil || l.ctx.Err() != nil {
			return successor, err
		}
	}
	return Leadership{}, err
}

// TransferTo pauses proposals, waits until a voter has the whole log, and tells that voter to
// campaign. It returns who won, which may be another. Requests in flight finish first, and those
// that arrive meanwhile get NOT_LEADER. Whatever goes wrong, a replica that still leads
// afterwards goes on serving.
func (l *Leader) TransferTo(ctx context.Context, target member.Server) (Leadership, error) {
	defer l.proposer.pause()()
	name, known := l.peers.NameOf(target.ID), l.followers.get(target.ID)
	leading, cancel := lifecycle.Within(ctx, l.ctx, 2*l.timeouts.RPC())
	defer cancel()
	caughtUp := lifecycle.Poll(leading, time.Millisecond, func() bool {
		return l.proposer.idle() && known.match.Load() >= l.running.raft.LastIndex()
	})
	if l.ctx.Err() != nil {
		return Leadership{}, l.errNotLeader()
	}
	if !caughtUp {
		return Leadership{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has %d of %d entries, too far behind to lead; try again once it has caught up",
			name, known.match.Load(), l.running.raft.LastIndex())
	}

	election, cancel := context.WithTimeout(ctx, 2*l.timeouts.RPC())
	defer cancel()
	if _, err := l.peers.Peer(target).Campaign(election, &peerpb.CampaignRequest{Term: l.term}); err != nil {
		return Leadership{}, fault.New(apipb.Code_UNAVAILABLE, "node %q did not take over: %v", name, err)
	}
	successor, elected := l.awaitLeadership(election, func(now Leadership) bool { return now.Term > l.term && now.LeaderID != "" })
	if !elected || successor.LeaderID == l.self.Id {
		return Leadership{}, fault.New(apipb.Code_UNAVAILABLE, "node %q did not win the election; repeat the command", name)
	}
	return successor, nil
}

// resign is the leader's part of Close.
func (l *Leader) resign() {
	ctx, cancel := context.WithTimeout(context.Background(), 4*l.timeouts.RPC())
	defer cancel()
	// Never resumed. With or without a successor, what is in flight gets its result.
	l.proposer.pause()
	if _, err := l.TransferToAny(ctx); err != nil {
		l.logger.Debug("stopping without a successor", "reason", err)
		lifecycle.Poll(ctx, time.Millisecond, l.proposer.idle)
	}
}

// Campaign takes a leader's call to succeed it.
func (h *Handler) Campaign(ctx context.Context, request *peerpb.CampaignRequest) (*peerpb.Done, error) {
	running, err := h.running()
	if err != nil {
		return nil, err
	}
	// Raft would obey at any time, and a late call would depose a later leader.
	votes := running.configuration().Voters().Has(h.self.Id)
	switch term := running.raft.CurrentTerm(); {
	case h.life.Stopping():
		return nil, h.life.ErrClosed()
	case h.stalled.Load():
		return nil, h.unavailable("is waiting for its disk")
	case h.damaged.Load():
		return nil, h.unavailable("has damaged files")
	case h.standby.Load():
		return nil, h.unavailable("is being repaired")
	case h.rollback.rolledBack():
		return nil, h.unavailable("has gone back in time, and is catching up")
	case !votes || term != request.Term:
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q cannot succeed the leader of term %d: it is in term %d, or is not a voter", h.self.Name, request.Term, term)
	}
	return &peerpb.Done{}, h.elections.campaign(ctx, running)
}
