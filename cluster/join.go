package cluster

import (
	"context"
	"math"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// join needs a record of a joiner that asks for itself, or it could undo a removal.
func (m *membership) join(ctx context.Context, joiner *apipb.Member, asksItself bool) error {
	if err := member.Check(joiner); err != nil {
		return err
	}
	var adder *replica.Leader
	err := m.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		if asksItself && m.directory.Record(joiner.Id) == nil {
			if err := m.reinstate(ctx, leader, joiner); err != nil {
				return err
			}
		}
		adder = leader
		return m.addLearner(ctx, leader, joiner)
	})
	if err != nil || joiner.Id == m.self.Id {
		return err
	}
	// This can take hours, so other changes may go on meanwhile.
	if err := m.awaitCatchUp(ctx, adder, joiner); err != nil {
		return err
	}
	err = m.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		if !m.hasVoteToGive() {
			return nil
		}
		listed, err := leader.Promote(ctx, joiner.Id)
		if !listed {
			return errRemovedMeanwhile(joiner)
		}
		return err
	})
	if err != nil {
		return err
	}
	// Once more, so that the joiner itself knows that it votes.
	return m.awaitCatchUp(ctx, adder, joiner)
}

func (m *membership) addLearner(ctx context.Context, leader *replica.Leader, joiner *apipb.Member) error {
	if err := m.checkMove(ctx, joiner); err != nil || joiner.Id == m.self.Id {
		return err
	}
	if err := m.checkJoiner(joiner, ""); err != nil {
		return err
	}
	answer, err := m.peers.Transport.Peer(joiner.Id, joiner.PeerAddress).Adopt(ctx, &peerpb.AdoptRequest{
		Leader: &peerpb.Sender{Id: m.self.Id, PeerAddress: m.self.PeerAddress},
	})
	if err != nil {
		return fault.New(fault.CodeOf(err), "cannot add node %q: %v", joiner.Name, err)
	}
	// The joiner's own description counts, since it would correct its record anyway.
	joiner = answer.Member
	if err := member.Check(joiner); err != nil {
		return err
	}
	if err := m.checkJoiner(joiner, ""); err != nil {
		return err
	}
	if err := m.shard.putRecord(ctx, leader, joiner); err != nil {
		return err
	}
	return leader.AddLearner(ctx, member.Learner(joiner))
}

// checkJoiner runs before the node is adopted, so that a refused node stays free.
func (m *membership) checkJoiner(joiner *apipb.Member, replaces string) error {
	others, level := 0, uint32(math.MaxUint32)
	for _, other := range m.shard.fsm.Members() {
		switch {
		case other.Id == joiner.Id || other.Id == replaces:
			continue
		case other.Name == joiner.Name:
			return fault.New(apipb.Code_ALREADY_EXISTS, "another node is already named %q; if it was wiped or replaced, run `ferry cluster remove %s` first",
				other.Name, other.Name)
		case other.PeerAddress == joiner.PeerAddress:
			return fault.New(apipb.Code_ALREADY_EXISTS, "peer address %s belongs to the member %q; if that node was wiped or replaced, run `ferry cluster remove %s` first",
				other.PeerAddress, other.Name, other.Name)
		}
		others++
		level = min(level, other.FeatureLevel)
	}
	if err := m.checkRoom(others); err != nil {
		return err
	}
	if others > 0 && joiner.FeatureLevel < level {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q supports feature level %d, and the cluster may use %d; upgrade it first",
			joiner.Name, joiner.FeatureLevel, level)
	}
	return nil
}

func (m *membership) checkRoom(nodes int) error {
	// A shard is bounded by its goal, and passes that while a replica moves.
	if nodes < member.MaxNodes || m.dir.HadCatalog() && nodes < member.MaxSplitNodes {
		return nil
	}
	return fault.New(apipb.Code_LIMIT_REACHED, "the cluster has %d nodes, which is the limit; remove one first", nodes)
}

// awaitCatchUp watches the joiner's applied index, since having the entries in its log says
// nothing of how long it will take to apply them. The joiner has caught up once it reaches, within
// the stall timeout, where the leader was.
func (m *membership) awaitCatchUp(ctx context.Context, leader *replica.Leader, joiner *apipb.Member) error {
	ctx, cancel := lifecycle.Within(ctx, leader.Context(), math.MaxInt64)
	defer cancel()
	state := m.shard.fsm
	goal, goalSet, heard := state.Applied(), time.Now(), time.Now()
	var applied uint64
	var failure error
	finished := lifecycle.Poll(ctx, m.timeouts.Election/10, func() bool {
		server, listed := m.shard.replica.CommittedServers().Find(joiner.Id)
		if !listed {
			failure = errRemovedMeanwhile(joiner)
			return true
		}
		answer := m.peers.Probe(ctx, server)
		if answer.Err != nil {
			if time.Since(heard) > m.timeouts.Stall() {
				failure = fault.New(apipb.Code_UNAVAILABLE, "node %q stopped answering while it caught up (%v); repeat the join once it is back", joiner.Name, answer.Err)
			}
			return failure != nil
		}
		if applied, heard = answer.AppliedIndex, time.Now(); applied < goal {
			return false
		}
		if time.Since(goalSet) <= m.timeouts.Stall() {
			return answer.Ready
		}
		goal, goalSet = state.Applied(), time.Now()
		return false
	})
	if !finished {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q has applied %d of %d entries and goes on catching up; repeat the join to finish it",
			joiner.Name, applied, state.Applied())
	}
	return failure
}

func errRemovedMeanwhile(joiner *apipb.Member) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q was removed while it was joining", joiner.Name)
}

// Adopt is the joiner's side of a join.
func (s *service) Adopt(ctx context.Context, request *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	h, wanted, leader := s.host, request.GetRoute(), request.Leader
	if err := rpc.CheckSender(leader, h.self.Id); err != nil {
		return nil, err
	}
	if !datadir.IsID(wanted.GetClusterId()) {
		return nil, rpc.Malformed("%s is not a cluster id", fault.Quote(wanted.GetClusterId()))
	}
	if err := s.shard.replica.Enter(ctx, wanted.ClusterId, func() error { return h.dir.Bind(wanted.ClusterId, wanted.Epoch) }); err != nil {
		return nil, err
	}
	// A leader of a newer epoch stops this node, whose repair then needs that leader's address.
	saveLeader := func() { h.directory.SaveLeader(leader, func() { h.noticeEpoch(wanted.Epoch) }) }
	id, epoch := h.dir.Cluster()
	if id == wanted.ClusterId && epoch < wanted.Epoch {
		saveLeader()
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q has a history from before the cluster was recovered; it is setting that aside, and then joins by itself", h.self.Name)
	}
	if id != wanted.ClusterId || epoch != wanted.Epoch {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q belongs to cluster %s (epoch %d), not %s (epoch %d); start it on an empty data folder to move it",
			h.self.Name, id, epoch, wanted.ClusterId, wanted.Epoch)
	}
	// Replication needs only the leader's calls, but a voter that cannot call back
	// could never forward a request or win an election.
	if answer := h.peers.ProbeAt(ctx, leader.Id, leader.PeerAddress); answer.Err != nil {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q cannot reach the leader at %s (%v); check the leader's --peer-listen and --peer-advertise",
			h.self.Name, leader.PeerAddress, answer.Err)
	}
	saveLeader()
	return &peerpb.AdoptResponse{Member: h.self.CloneVT()}, nil
}
