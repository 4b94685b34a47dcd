// Package stopcheck decides whether a cluster would still accept sends without one of its
// nodes. It has no state, and uses only the status that it is given.
package stopcheck

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Verdict is the answer for one node.
type Verdict struct {
	Name   string `json:"name"`
	Safe   bool   `json:"safe"`
	Reason string `json:"reason"`
}

func (v Verdict) String() string {
	if v.Safe {
		return fmt.Sprintf("%s can be stopped: %s", v.Name, v.Reason)
	}
	return fmt.Sprintf("%s cannot be stopped safely: %s", v.Name, v.Reason)
}

// Own returns the verdict for the node that reported the status, which need not be a member.
func Own(status *apipb.ClusterStatusResponse, self *apipb.Member) Verdict {
	if status.ClusterId == "" {
		return Verdict{self.GetName(), true, "it is in no cluster"}
	}
	return judge(status, self)
}

// Named returns the verdict for a member. An unknown name is an error, so that a typo is
// never answered with "safe".
func Named(status *apipb.ClusterStatusResponse, name string) (Verdict, error) {
	if status.ClusterId == "" {
		return Verdict{}, fault.New(apipb.Code_FAILED_PRECONDITION, "the node at --server is in no cluster, so it knows nothing of %s; ask a member", fault.Quote(name))
	}
	var names []string
	for _, node := range status.Nodes {
		if node.GetMember().GetName() == name {
			return judge(status, node.Member), nil
		}
		names = append(names, node.GetMember().GetName())
	}
	return Verdict{}, fault.New(apipb.Code_NOT_FOUND, "the cluster has no node named %s; its nodes are %s", fault.Quote(name), strings.Join(names, ", "))
}

func judge(status *apipb.ClusterStatusResponse, member *apipb.Member) Verdict {
	isNode := func(node *apipb.NodeStatus) bool { return node.GetMember().GetId() == member.GetId() }
	if len(status.Shards) == 0 {
		safe, reason := judgeGroup("the cluster has no leader", status.Leader, status.Nodes, isNode)
		return Verdict{member.GetName(), safe, reason}
	}
	var kept, lost []string
	note := func(group, leader string, nodes []*apipb.NodeStatus, isNode func(*apipb.NodeStatus) bool) {
		switch safe, reason := judgeGroup("there is no leader", leader, nodes, isNode); {
		case !safe:
			lost = append(lost, fmt.Sprintf("for %s, %s", group, reason))
		case reason != noVote:
			kept = append(kept, group)
		}
	}
	note(shardid.Name(shardid.Catalog), status.Leader, status.Nodes, isNode)
	for _, shard := range status.Shards {
		// A shard that has lost its leader needs only its own nodes.
		if slices.ContainsFunc(shard.Details, func(replica *apipb.ShardReplica) bool { return replica.Name == member.GetName() }) {
			note(shardid.Name(shard.Id), shard.Leader, NodesOf(shard), func(node *apipb.NodeStatus) bool { return node.Member.Name == member.GetName() })
		}
	}
	switch {
	case len(lost) > 0:
		return Verdict{member.GetName(), false, strings.Join(lost, "; and ")}
	case len(kept) == 0:
		return Verdict{member.GetName(), true, noVote}
	}
	return Verdict{member.GetName(), true, "that leaves a sound majority in " + strings.Join(kept, ", ")}
}

// NodesOf gives a shard's replicas the form of nodes.
func NodesOf(shard *apipb.Shard) (nodes []*apipb.NodeStatus) {
	for _, replica := range shard.Details {
		nodes = append(nodes, &apipb.NodeStatus{Member: &apipb.Member{Name: replica.Name}, Role: replica.Role, Voter: replica.Voter, Trouble: replica.Trouble})
	}
	return nodes
}

const noVote = "it has no vote"

// judgeGroup is the verdict of one Raft group.
func judgeGroup(leaderless, leader string, nodes []*apipb.NodeStatus, stops func(*apipb.NodeStatus) bool) (safe bool, reason string) {
	voters := slices.DeleteFunc(slices.Clone(nodes), func(node *apipb.NodeStatus) bool { return !node.Voter })
	var healthy int
	var flaws string
	votes := false
	for _, node := range voters {
		if stops(node) {
			votes = true
		} else if flaw := Flaw(node); flaw != "" {
			flaws += fmt.Sprintf("; %s %s", node.GetMember().GetName(), flaw)
		} else {
			healthy++
		}
	}
	majority := len(voters)/2 + 1
	switch {
	// Without a leader, even the list of voters may be stale.
	case leader == "":
		return false, leaderless + flaws
	case !votes:
		return true, noVote
	case len(voters) == 1:
		return false, "it is the only voter"
	}
	return healthy >= majority, fmt.Sprintf("that leaves %d of %d voters sound, and a majority is %d%s", healthy, len(voters), majority, flaws)
}

var troubles = map[apipb.Trouble]string{
	apipb.Trouble_TROUBLE_LAGGING:   "has not caught up",
	apipb.Trouble_TROUBLE_DAMAGED:   "has damaged files",
	apipb.Trouble_TROUBLE_DISK_FULL: "is short of disk space",
	apipb.Trouble_TROUBLE_DISK_HUNG: "is waiting for its disk",
	apipb.Trouble_TROUBLE_DIVERGED:  "has another history than its peers, or has gone back in time",
	apipb.Trouble_TROUBLE_STOPPING:  "is stopping",
}

// Flaw says why a node cannot count towards a quorum, as words to follow its name. It is
// empty for a healthy node.
func Flaw(node *apipb.NodeStatus) string {
	switch flaw, known := troubles[node.Trouble]; {
	case node.Role == apipb.Role_ROLE_DOWN:
		return "is down"
	case known, node.Trouble == apipb.Trouble_TROUBLE_NONE:
		return flaw
	}
	return "has a trouble that only a newer Ferry can name"
}
