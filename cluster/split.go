package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var errSplitMeanwhile = fault.New(apipb.Code_UNAVAILABLE, "the cluster has just been split into shards; try again")

// isSplitZero reports whether this is shard 0, and its members are no longer the cluster's.
func (s *Shard) isSplitZero() bool { return s.host.shardID == 0 && s.fsm.Sharding() != nil }

// Split freezes shard 0's copy of what belongs to the whole cluster, and names the founders of the
// catalog, which takes that over. Only shard 0's leader can do this. A repeat changes nothing.
func (n *Node) Split(ctx context.Context) error {
	if n.isSplitZero() || n.host.shardID != 0 {
		return nil
	}
	err := n.membership.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		command := &statepb.Command{Kind: &statepb.Command_Split{Split: &statepb.Split{Founders: n.chooseFounders(leader)}}}
		if err := n.fsm.CheckLevel(command); err != nil {
			return err
		}
		_, err := propose(ctx, leader, command)
		return err
	})
	if n.isSplitZero() {
		return nil
	}
	return err
}

// chooseFounders prefers the voters that will learn of the split soonest. So most of them are up.
func (s *Shard) chooseFounders(leader *replica.Leader) (founders []*apipb.Member) {
	voters, rank := s.replica.CommittedServers().Voters(), map[string]uint64{s.host.self.Id: s.fsm.Applied() + 2}
	for _, voter := range voters.Without(s.host.self.Id) {
		if leader.Hears(voter.ID) {
			rank[voter.ID] = 1 + min(s.host.disk.Peer(voter.ID).GetAppliedIndex(), rank[s.host.self.Id]-2)
		}
	}
	slices.SortStableFunc(voters, func(a, b member.Server) int { return cmp.Compare(rank[b.ID], rank[a.ID]) })
	for _, voter := range voters {
		if record := s.host.directory.Record(voter.ID); record != nil && len(founders) < member.CatalogVoters {
			founders = append(founders, record)
		}
	}
	return founders
}

// CampaignFirst has a founder stand in its group's first election as soon as a quorum can vote, and
// not a timeout later. At most one founder should call it.
func (n *Node) CampaignFirst() {
	const firstTerm = 1
	h, voters := n.host, n.replica.Servers().Voters()
	ctx, cancel := context.WithTimeout(h.life.Context(), h.timeouts.Election)
	defer cancel()
	up := make(chan struct{}, len(voters))
	for _, voter := range voters {
		go func() {
			if lifecycle.Poll(ctx, h.timeouts.Election/50, func() bool { return h.peers.Probe(ctx, voter).Err == nil }) {
				up <- struct{}{}
			}
		}()
	}
	for range len(voters)/2 + 1 {
		select {
		case <-up:
		case <-ctx.Done():
			return
		}
	}
	_, _ = h.peers.Local.Campaign(ctx, &peerpb.CampaignRequest{Term: firstTerm}) // It is refused once another has stood.
}

// fillCatalog keeps the catalog's leader from serving until the catalog has all that shard 0 had. A
// leader whose node cannot read that hands over.
func (s *Shard) fillCatalog(leader *replica.Leader, shardZero func() *Node) {
	ctx, tried := leader.Context(), time.Now()
	lifecycle.Poll(ctx, s.host.timeouts.Election/25, func() bool {
		if s.fsm.Sharding().GetFilled() {
			return true
		}
		err := fault.New(apipb.Code_UNAVAILABLE, "this node's replica of shard 0 has yet to apply the split")
		if frozen := shardZero(); frozen != nil && frozen.fsm.Sharding() != nil {
			err = s.fillFrom(frozen, leader)
		}
		if err != nil && ctx.Err() == nil && time.Since(tried) > 2*s.host.timeouts.Election {
			s.host.throttled.Warn("cannot fill the catalog, and leaving that to another node", "error", err)
			_, _ = leader.TransferToAny(ctx) // Failing that, this one tries again.
			tried = time.Now()
		}
		return err == nil
	})
}

func (s *Shard) fillFrom(frozen *Node, leader *replica.Leader) error {
	if err := s.inheritMembers(frozen, leader); err != nil {
		return err
	}
	for {
		command, err := frozen.fsm.NextFill(s.fsm)
		if command == nil || err != nil {
			return err
		}
		if _, err := propose(leader.Context(), leader, command); err != nil {
			return err
		}
	}
}

// inheritMembers records the founders, and makes learners of shard 0's other members. A founder that
// has been repaired since is recorded under its old id, and asks to be replaced.
func (s *Shard) inheritMembers(frozen *Node, leader *replica.Leader) error {
	records := slices.Clone(frozen.fsm.Sharding().GetFounders())
	for _, record := range frozen.fsm.Members() {
		if !slices.ContainsFunc(records, func(founder *apipb.Member) bool { return founder.Name == record.Name }) {
			records = append(records, record)
		}
	}
	ctx, inShard := leader.Context(), frozen.replica.CommittedServers()
	for _, record := range slices.SortedStableFunc(slices.Values(records), oldestFirst) {
		known, err := s.host.directory.Named(record.Name)
		if err != nil {
			known, err = record, s.putRecord(ctx, leader, record)
		}
		if err == nil && inShard.Has(known.Id) {
			err = leader.AddLearner(ctx, member.Learner(known))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
