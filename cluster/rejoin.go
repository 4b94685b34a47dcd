package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// askPeers returns the first answer. Failing that, a leader's refusal says more than
// a peer that is down.
func askPeers(ctx context.Context, dir *datadir.Dir, transport Transport, timeout time.Duration, request *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type outcome struct {
		answer *peerpb.RejoinResponse
		err    error
	}
	peers := dir.Peers()
	outcomes := make(chan outcome, len(peers))
	for _, peer := range peers {
		go func() {
			answer, err := transport.Peer(peer.ID, peer.Address).Rejoin(ctx, request.CloneVT())
			outcomes <- outcome{answer, err}
		}()
	}
	failure := fault.New(apipb.Code_UNAVAILABLE, "this node knows no other")
	for i := range peers {
		switch got := <-outcomes; {
		case got.err == nil:
			return got.answer, nil
		case i == 0 || !fault.Transient(got.err):
			failure = got.err
		}
	}
	return nil, failure
}

// rejoin has a node that started again empty made a learner, and then a voter.
func (n *Node) rejoin() {
	_, epoch := n.dir.Cluster()
	for pause := time.Duration(0); n.dir.Rejoining() && n.rest(pause) && n.failed() == nil; pause = n.tuning.ElectionTimeout {
		answer, err := askPeers(n.ctx, n.dir, n.transport, n.tuning.patience(), &peerpb.RejoinRequest{Member: n.self, Epoch: epoch})
		switch {
		case err == nil && answer.Epoch != epoch:
			n.noticeEpoch(answer.Epoch)
		case err == nil:
			if err = n.dir.Rejoined(); err == nil {
				n.metrics.Repairs.WithLabelValues("rejoin").Inc()
				n.logger.Warn("this node is whole, and votes again")
			}
		case fault.CodeOf(err) == apipb.Code_NOT_FOUND:
			n.logger.Warn("this node was removed while it was rejoining")
			err = n.dir.Rejoined()
		}
		if err != nil && n.ctx.Err() == nil {
			n.complaints.Info("this node has not rejoined yet", "reason", err)
		}
	}
}

func (s service) Rejoin(ctx context.Context, request *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	member := request.Member
	if err := checkMember(member); err != nil {
		return nil, err
	}
	_, epoch := s.dir.Cluster()
	if newest := max(request.Epoch, request.NewestEpoch); epoch < newest {
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q is in history epoch %d, and there is a newer one, %d", s.self.Name, epoch, newest)
	}
	if leadership := s.Leadership(); !leadership.Local && !request.Relayed && leadership.LeaderID != "" && leadership.LeaderID != s.self.Id {
		request.Relayed = true
		return s.transport.Peer(leadership.LeaderID, leadership.LeaderAddress).Rejoin(ctx, request)
	}
	_, err := s.serving()
	switch {
	case err != nil:
	case request.Replaces != "":
		err = s.changeMembers(ctx, func(ctx context.Context, t *tenure) error {
			return t.replace(ctx, request.Replaces, member, request.Epoch < epoch)
		})
	case request.Epoch < epoch:
		// The answer's epoch tells the caller to start over.
	case s.record(member.Id) == nil:
		err = s.errNoMember(ctx, member)
	default:
		err = s.Join(ctx, member)
	}
	if err != nil {
		return nil, err
	}
	return &peerpb.RejoinResponse{Epoch: epoch, Members: s.fsm.Members(), History: s.history()}, nil
}

// replace gives a member's place to its successor, which has no vote yet. One entry
// swaps their records, so a repeat can tell its own work from an operator's removal.
// A recovery removed all the others, so a node of an earlier epoch needs no record.
func (t *tenure) replace(ctx context.Context, oldID string, successor *apipb.Member, earlierEpoch bool) error {
	configuration, _ := t.committed()
	old := t.record(oldID)
	if _, enlisted := configuration.find(successor.Id); enlisted || oldID == t.self.Id {
		// Were it to start empty now, it would forget what it has promised under that id.
		return fault.New(apipb.Code_ALREADY_EXISTS, "node %q is running, so the caller must be a copy of its data folder; give that one an empty folder", successor.Name)
	}
	if old == nil && t.record(successor.Id) == nil && !earlierEpoch {
		return t.errNoMember(ctx, successor)
	}
	if err := t.checkJoiner(successor, oldID); err != nil {
		return err
	}
	if old != nil {
		if t.probePeer(ctx, t.transport.Peer(old.Id, old.PeerAddress)).err == nil {
			return fault.New(apipb.Code_ALREADY_EXISTS, "node %q still runs at %s, so the caller must be a copy of its data folder; give that one an empty folder", old.Name, old.PeerAddress)
		}
		if err := t.checkRemoval(ctx, old); err != nil {
			return err
		}
	}
	return t.drop(ctx, oldID, successor)
}

// errNoMember is final for the caller, so only a leader that a majority still follows may say it.
func (n *Node) errNoMember(ctx context.Context, member *apipb.Member) error {
	_, err := n.Propose(ctx, barrier())
	return cmp.Or(err, fault.New(apipb.Code_NOT_FOUND, "node %q has been removed from its cluster", member.Name))
}
