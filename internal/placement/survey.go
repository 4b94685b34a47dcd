package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const waitForLeader = "a leader; a majority of its replicas must be up"

// Survey has the report of each node that answered.
type Survey map[string]*forwardpb.NodeReport

// Replica returns nil if the node is down, or has no open replica of the shard.
func (s Survey) Replica(node string, shard uint32) *forwardpb.ReplicaReport {
	for _, replica := range s[node].GetReplicas() {
		if replica.Shard == shard {
			return replica
		}
	}
	return nil
}

// serving returns the report of a member's own replica, or nil if that is not running in its group.
func (s Survey) serving(member *forwardpb.GroupMember, shard uint32) *forwardpb.ReplicaReport {
	if replica := s.Replica(member.Name, shard); replica.GetMember().GetId() == member.Id && !replica.GetWaiting() {
		return replica
	}
	return nil
}

// witness is the replica that knows a shard best: its leader, or else the one that has come furthest.
// It is nil if no replica answered.
func (s Survey) witness(shard uint32) *forwardpb.ReplicaReport {
	var replicas []*forwardpb.ReplicaReport
	for _, node := range slices.Sorted(maps.Keys(s)) {
		if replica := s.Replica(node, shard); len(replica.GetMembers()) > 0 {
			replicas = append(replicas, replica)
		}
	}
	if len(replicas) == 0 {
		return nil
	}
	rank := map[bool]int{true: 1}
	return slices.MaxFunc(replicas, func(a, b *forwardpb.ReplicaReport) int {
		return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Term, b.Term), rank[a.Leading]-rank[b.Leading], cmp.Compare(a.AppliedIndex, b.AppliedIndex))
	})
}

// Leader returns nil unless the replica that knows a shard best leads it.
func (s Survey) Leader(shard uint32) *forwardpb.ReplicaReport {
	if witness := s.witness(shard); witness.GetLeading() {
		return witness
	}
	return nil
}

// size is about what a new replica of a shard takes, if the survey has sizes.
func (s Survey) size(shard uint32) uint64 { return s.witness(shard).GetDiskBytes() }

// down lists those of some nodes that did not answer.
func (s Survey) down(nodes []string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return s[node] != nil })
}

// List describes every shard.
func (p *Plan) List(survey Survey) *apipb.ShardList {
	all := &apipb.ShardList{Replicas: uint32(p.Replicas()), MoveRate: p.MoveRate(), Draining: p.Layout.Draining}
	for _, shard := range p.Shards {
		all.Shards = append(all.Shards, Describe(shard, survey))
	}
	return all
}

// Describe says where a shard is. It goes by the shard's own replicas, and by the catalog only if none answered.
func Describe(shard *statepb.ShardPlacement, survey Survey) *apipb.Shard {
	witness := survey.witness(shard.Shard)
	described := &apipb.Shard{Id: shard.Shard, Goal: shard.Goal, Serving: shard.Serving, Messages: witness.GetMessages(), Bytes: witness.GetBytes()}
	members := witness.GetMembers()
	if witness == nil {
		for _, node := range shard.Replicas {
			members = append(members, &forwardpb.GroupMember{Name: node, Voter: slices.Contains(VotersOf(shard), node)})
		}
	}
	for _, member := range members {
		replica := survey.serving(member, shard.Shard)
		detail := &apipb.ShardReplica{Name: member.Name, Voter: member.Voter, Trouble: replica.GetTrouble(), AppliedIndex: replica.GetAppliedIndex()}
		switch {
		case replica == nil:
			detail.Role = apipb.Role_ROLE_DOWN
		case replica == witness && replica.Leading:
			detail.Role, described.Leader = apipb.Role_ROLE_LEADER, member.Name
		case member.Voter:
			detail.Role = apipb.Role_ROLE_FOLLOWER
		default:
			detail.Role = apipb.Role_ROLE_LEARNER
		}
		if described.Details = append(described.Details, detail); member.Voter {
			described.Replicas = append(described.Replicas, member.Name)
		} else if slices.Contains(shard.Goal, member.Name) {
			described.CopiedBytes += min(member.CopiedBytes, witness.GetDiskBytes())
		}
	}
	slices.Sort(described.Replicas)
	slices.SortFunc(described.Details, func(a, b *apipb.ShardReplica) int { return cmp.Compare(a.Name, b.Name) })
	described.CopyBytes = uint64(len(without(shard.Goal, described.Replicas...))) * witness.GetDiskBytes()
	described.Settled = shard.Serving && Reached(shard.Goal, members) && slices.Equal(shard.Replicas, shard.Goal)

	switch down := survey.down(shard.Goal); {
	case described.Leader != "":
		step := NextStep(shard, witness, survey)
		described.WaitingFor, described.Settled = step.WaitingFor, described.Settled && step.Action == Nothing
	case shard.Serving:
		described.WaitingFor = waitForLeader
	default:
		if described.WaitingFor = waitForFounders(shard, survey); described.WaitingFor == "" && len(down) > 0 {
			described.WaitingFor = waitForReturn(down[0])
		}
	}
	return described
}

// waitForFounders is empty unless a new shard has too few of its first replicas left to elect a leader. Naming
// others could form it twice, so that takes a recovery.
func waitForFounders(shard *statepb.ShardPlacement, survey Survey) string {
	founders := survey.witness(shard.Shard).GetMembers()
	if founders == nil {
		for _, founder := range shard.Founders {
			founders = append(founders, &forwardpb.GroupMember{Id: founder.Id, Name: founder.Name})
		}
	}
	var lost []string
	where, flag := "any node", " --empty"
	for _, founder := range founders {
		if survey.Replica(founder.Name, shard.Shard).GetMember().GetId() == founder.Id {
			where, flag = founder.Name, ""
		} else {
			lost = append(lost, founder.Name)
		}
	}
	if shard.Serving || len(lost) == 0 || 2*len(lost) < len(founders) {
		return ""
	}
	return fmt.Sprintf("its first replicas on %s; start what is down, or if they are lost, stop %s and run `ferry cluster recover --shard %d%s` there",
		list(lost), where, shard.Shard, flag)
}

// Reached reports whether the nodes of a goal are a group's voters, and its only members.
func Reached(goal []string, members []*forwardpb.GroupMember) bool {
	return len(goal) == len(members) && !slices.ContainsFunc(members, func(member *forwardpb.GroupMember) bool {
		return !member.Voter || !slices.Contains(goal, member.Name)
	})
}

// Whole reports whether a shard has settled, has a leader, and every replica has caught up.
func Whole(shard *apipb.Shard) bool {
	return shard.GetSettled() && shard.Leader != "" && !slices.ContainsFunc(shard.Details, func(replica *apipb.ShardReplica) bool {
		return replica.Role == apipb.Role_ROLE_DOWN || !keepsUp(replica.Trouble)
	})
}

// keepsUp is true of a full disk, or no replica could leave a cluster that is short of space.
func keepsUp(trouble apipb.Trouble) bool {
	return trouble == apipb.Trouble_TROUBLE_NONE || trouble == apipb.Trouble_TROUBLE_DISK_FULL
}

// OnlyShard describes shard 0 of a cluster that has not been split.
func OnlyShard(status *apipb.ClusterStatusResponse) *apipb.Shard {
	shard := &apipb.Shard{Leader: status.Leader, Serving: true}
	for _, node := range status.Nodes {
		name := node.Member.Name
		shard.Details = append(shard.Details, &apipb.ShardReplica{Name: name, Role: node.Role, Voter: node.Voter, Trouble: node.Trouble, AppliedIndex: node.AppliedIndex})
		if shard.Goal = append(shard.Goal, name); node.Voter {
			shard.Replicas = append(shard.Replicas, name)
		}
	}
	if shard.Settled = len(shard.Replicas) == len(shard.Goal); shard.Leader == "" {
		shard.WaitingFor = waitForLeader
	}
	return shard
}
