package cluster

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Rejoin is the leader's side of a repair. The caller first has its old identity replaced. It then
// starts again empty, and calls again to be joined. A node that was admitted makes only the second call.
func (s *service) Rejoin(ctx context.Context, request *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	h, m, caller := s.host, s.membership, request.Member
	if err := member.Check(caller); err != nil {
		return nil, err
	}
	epoch := h.epoch()
	if newest := max(request.Epoch, request.NewestEpoch); epoch < newest {
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q is in history epoch %d, and there is a newer one, %d", h.self.Name, epoch, newest)
	}
	if now := s.shard.Leadership(); !now.Local && !request.Relayed && now.LeaderID != "" && now.LeaderID != h.self.Id {
		request.Relayed = true
		return h.peers.Transport.Peer(now.LeaderID, now.LeaderAddress).Rejoin(ctx, request)
	}
	_, err := s.shard.replica.Leader()
	switch {
	case err != nil:
	case request.Replaces != "":
		err = m.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
			return m.replace(ctx, leader, request.Replaces, caller, request.Epoch < epoch)
		})
	case request.Epoch < epoch:
		// The answer's epoch tells the caller to start over.
	default:
		err = m.join(ctx, caller, true)
	}
	if err != nil {
		return nil, err
	}
	return &peerpb.RejoinResponse{Epoch: epoch, Members: s.shard.fsm.Members(), History: s.shard.replica.History()}, nil
}

// replace gives a member's place to its successor, which has no vote yet. One entry swaps their
// records, so a repeated call can tell its own work from an operator's removal. A recovery removed
// all the other members, so a node of an earlier epoch needs no record.
func (m *membership) replace(ctx context.Context, leader *replica.Leader, oldID string, successor *apipb.Member, earlierEpoch bool) error {
	if m.shard.replica.CommittedServers().Has(successor.Id) || oldID == m.self.Id {
		// If the caller started empty now, it would forget its votes and entries under that id.
		return fault.New(apipb.Code_ALREADY_EXISTS, "node %q is running, so the caller must be a copy of its data folder; give that one an empty folder", successor.Name)
	}
	old := m.directory.Record(oldID)
	if old == nil && m.directory.Record(successor.Id) == nil && !earlierEpoch {
		return m.errNoMember(ctx, successor)
	}
	if err := m.checkJoiner(successor, oldID); err != nil {
		return err
	}
	if old != nil {
		if m.peers.ProbeAt(ctx, old.Id, old.PeerAddress).Err == nil {
			return fault.New(apipb.Code_ALREADY_EXISTS, "node %q still runs at %s, so the caller must be a copy of its data folder; give that one an empty folder", old.Name, old.PeerAddress)
		}
		if err := m.checkRemoval(ctx, old); err != nil {
			return err
		}
	}
	return drop(ctx, leader, oldID, successor)
}

// errNoMember is final for the caller, so only a leader that a quorum still follows may say it.
func (m *membership) errNoMember(ctx context.Context, caller *apipb.Member) error {
	_, err := m.shard.Propose(ctx, barrier())
	return cmp.Or(err, fault.New(apipb.Code_NOT_FOUND, "node %q has been removed from its cluster", caller.Name))
}
