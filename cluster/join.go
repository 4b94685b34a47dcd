package cluster

import (
	"context"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Join adds a waiting node, as its Identity describes it, and returns once it
// votes. Until it has caught up it is a learner, which no commit waits for. Only
// the leader can do this. Repeating the call resumes it.
func (n *Node) Join(ctx context.Context, member *apipb.Member) error {
	if err := checkMember(member); err != nil {
		return err
	}
	var leading *tenure
	err := n.changeMembers(ctx, func(ctx context.Context, t *tenure) error {
		leading = t
		return t.addLearner(ctx, member)
	})
	if err != nil || member.Id == n.self.Id {
		return err
	}
	// This can take hours, so other changes may go on meanwhile.
	if err := leading.awaitCatchUp(ctx, member); err != nil {
		return err
	}
	if err := n.changeMembers(ctx, func(ctx context.Context, t *tenure) error { return t.promote(ctx, member) }); err != nil {
		return err
	}
	// Once more, so that the node itself knows that it votes.
	return leading.awaitCatchUp(ctx, member)
}

func (t *tenure) addLearner(ctx context.Context, member *apipb.Member) error {
	if err := t.checkMove(ctx, t.running, member.Id, member.PeerAddress); err != nil || member.Id == t.self.Id {
		return err
	}
	if err := t.checkJoiner(member, ""); err != nil {
		return err
	}
	answer, err := t.transport.Peer(member.Id, member.PeerAddress).Adopt(ctx, &peerpb.AdoptRequest{Leader: t.sender()})
	if err != nil {
		return fault.New(fault.CodeOf(err), "cannot add node %q: %v", member.Name, err)
	}
	// The node's own word counts, since it would correct its record anyway.
	member = answer.Member
	if err := checkMember(member); err != nil {
		return err
	}
	if err := t.checkJoiner(member, ""); err != nil {
		return err
	}
	if err := t.putMember(ctx, member); err != nil {
		return err
	}
	return t.enlist(ctx, member)
}

// checkJoiner runs before the node is adopted, so that a refused one stays free.
func (t *tenure) checkJoiner(joiner *apipb.Member, replaces string) error {
	others, level := 0, uint32(math.MaxUint32)
	for _, member := range t.fsm.Members() {
		switch {
		case member.Id == joiner.Id || member.Id == replaces:
			continue
		case member.Name == joiner.Name:
			return fault.New(apipb.Code_ALREADY_EXISTS, "another node is already named %q; if it was wiped or replaced, run `ferry cluster remove %s` first",
				member.Name, member.Name)
		case member.PeerAddress == joiner.PeerAddress:
			return fault.New(apipb.Code_ALREADY_EXISTS, "peer address %s belongs to the member %q; if that node was wiped or replaced, run `ferry cluster remove %s` first",
				member.PeerAddress, member.Name, member.Name)
		}
		others++
		level = min(level, member.FeatureLevel)
	}
	if others >= maxMembers {
		return fault.New(apipb.Code_LIMIT_REACHED, "the cluster has %d nodes, which is the limit; remove one first", others)
	}
	if others > 0 && joiner.FeatureLevel < level {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q supports feature level %d, and the cluster may use %d; upgrade it first",
			joiner.Name, joiner.FeatureLevel, level)
	}
	return nil
}

// awaitCatchUp goes by the node's state machine, since having the entries in its
// log says nothing of how long it will take to apply them. The node has caught up
// once it soon reaches where the leader was.
func (t *tenure) awaitCatchUp(ctx context.Context, member *apipb.Member) error {
	ctx, cancel := within(ctx, t.ctx, math.MaxInt64)
	defer cancel()
	goal, goalSet, heard := t.machine.applied(), time.Now(), time.Now()
	var applied uint64
	var failure error
	finished := poll(ctx, t.tuning.ElectionTimeout/10, func() bool {
		configuration, _ := t.committed()
		server, listed := configuration.find(member.Id)
		if !listed {
			failure = errRemovedMeanwhile(member)
			return true
		}
		answer := t.probe(ctx, server)
		if answer.err != nil {
			if time.Since(heard) > t.tuning.patience() {
				failure = fault.New(apipb.Code_UNAVAILABLE, "node %q stopped answering while it caught up (%v); repeat the join once it is back", member.Name, answer.err)
			}
			return failure != nil
		}
		if applied, heard = answer.AppliedIndex, time.Now(); applied < goal {
			return false
		}
		if time.Since(goalSet) <= t.tuning.patience() {
			return answer.Ready
		}
		goal, goalSet = t.machine.applied(), time.Now()
		return false
	})
	if !finished {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q has applied %d of %d entries and goes on catching up; repeat the join to finish it",
			member.Name, applied, t.machine.applied())
	}
	return failure
}

func (t *tenure) promote(ctx context.Context, member *apipb.Member) error {
	configuration, index := t.committed()
	server, listed := configuration.find(member.Id)
	if !listed {
		return errRemovedMeanwhile(member)
	}
	if server.Suffrage == raft.Voter {
		return nil
	}
	return t.reconfigure(ctx, func(r *raft.Raft) raft.Future {
		return r.AddVoter(server.ID, server.Address, index, t.tuning.patience())
	})
}

func errRemovedMeanwhile(member *apipb.Member) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q was removed while it was joining", member.Name)
}
