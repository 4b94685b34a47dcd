package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/units"
)

// Action is what a shard's leader does to its group.
type Action int

const (
	// Nothing is left to do.
	Nothing Action = iota
	// Wait is for a node that cannot do its part yet.
	Wait
	// Join makes a replica a learner, and a voter once it has caught up.
	Join
	// Remove takes a replica out of the group.
	Remove
	// HandOver transfers leadership, so that the next leader can remove this one.
	HandOver
)

// Step is one action on one replica. WaitingFor is for an operator, and may be empty.
type Step struct {
	Action     Action
	Replica    *apipb.Member
	WaitingFor string
}

// NextStep says how a leader brings its group closer to the goal. It adds before it removes, so
// a move never leaves the group with fewer replicas that work.
//
// A replica that has been in the group is never added again. So one that a leader has found to be
// out stays out, and its node may delete it.
func NextStep(shard *statepb.ShardPlacement, leader *forwardpb.ReplicaReport, survey Survey) Step {
	members, id := leader.Members, shard.Shard
	var leaving []*forwardpb.GroupMember
	for _, member := range members {
		replica, wanted := survey.Replica(member.Name, id), slices.Contains(shard.Goal, member.Name)
		if wiped := replica.GetWaiting() && replica.Member.Id != member.Id; wiped || !wanted && !member.Voter {
			return removal(member)
		} else if !wanted {
			leaving = append(leaving, member)
		}
	}

	// A new learner comes first, so that no long copy holds up another.
	var learner *forwardpb.ReplicaReport
	var waits bool
	var reason string
	for _, node := range shard.Goal {
		at := slices.IndexFunc(members, func(member *forwardpb.GroupMember) bool { return member.Name == node })
		switch replica, report := survey.Replica(node, id), survey[node]; {
		case at >= 0 && members[at].Voter && !replica.GetWaiting(): // A founder that came late still waits.
			continue
		case report == nil:
			reason = waitForReturn(node)
		case at >= 0 && replica.GetMember().GetId() == members[at].Id:
			if learner == nil || replica.AppliedIndex > learner.AppliedIndex {
				learner = replica
			}
			if report.Room == 0 {
				reason = waitForRoom(node, report)
			}
		case report.Room <= leader.DiskBytes:
			reason = waitForRoom(node, report)
		case at < 0 && replica.GetWaiting():
			return Step{Action: Join, Replica: replica.Member}
		}
		waits = true
	}
	switch {
	case learner != nil:
		return Step{Join, learner.Member, reason}
	case waits:
		return Step{Action: Wait, WaitingFor: reason}
	case len(leaving) > 0:
		return nextRemoval(id, leader, leaving, survey)
	}
	return Step{}
}

// nextRemoval is NextStep once every node of the goal votes.
func nextRemoval(id uint32, leader *forwardpb.ReplicaReport, leaving []*forwardpb.GroupMember, survey Survey) Step {
	for _, member := range leaving {
		if survey.serving(member, id) == nil {
			return removal(member)
		}
	}
	var heirs []*forwardpb.ReplicaReport
	for _, member := range leader.Members {
		switch replica := survey.serving(member, id); {
		case slices.Contains(leaving, member):
		case survey[member.Name] == nil:
			return Step{Action: Wait, WaitingFor: fmt.Sprintf("node %q, which is down, before it gives up a replica that works; start it, or see `ferry cluster remove`", member.Name)}
		case replica == nil || !keepsUp(replica.Trouble):
			return Step{Action: Wait, WaitingFor: fmt.Sprintf("node %q to catch up", member.Name)}
		default:
			heirs = append(heirs, replica)
		}
	}
	for _, member := range leaving {
		// A node opens its catalog from its shard 0.
		if !survey[member.Name].Split {
			return Step{Action: Wait, WaitingFor: fmt.Sprintf("node %q to open its catalog", member.Name)}
		} else if member.Id != leader.Member.Id {
			return removal(member)
		}
	}
	heir := slices.MinFunc(heirs, func(a, b *forwardpb.ReplicaReport) int {
		return cmp.Or(cmp.Compare(a.Trouble, b.Trouble), survey.leads(a.Member.Name)-survey.leads(b.Member.Name))
	})
	return Step{Action: HandOver, Replica: heir.Member}
}

func (s Survey) leads(node string) (shards int) {
	for _, replica := range s[node].GetReplicas() {
		if replica.Leading {
			shards++
		}
	}
	return shards
}

func removal(member *forwardpb.GroupMember) Step {
	return Step{Action: Remove, Replica: &apipb.Member{Id: member.Id, Name: member.Name}}
}

func waitForReturn(node string) string {
	return fmt.Sprintf("node %q, which is down; start it, or name another with `ferry shard move --from %s`", node, node)
}

func waitForRoom(node string, report *forwardpb.NodeReport) string {
	return fmt.Sprintf("room on node %q, which has %s below disk-watermark; free some space, or name another with `ferry shard move --from %s`",
		node, units.FormatSize(report.Room), node)
}
