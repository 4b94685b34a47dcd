package stopcheck

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// statusOf names the nodes n1 and so on, and takes a word for each.
func statusOf(words string) *apipb.ClusterStatusResponse {
	status := &apipb.ClusterStatusResponse{ClusterId: "c"}
	for i, word := range strings.Fields(words) {
		name := fmt.Sprint("n", i+1)
		node := &apipb.NodeStatus{Member: &apipb.Member{Id: "id-" + name, Name: name}, Role: apipb.Role_ROLE_FOLLOWER, Voter: true}
		switch word {
		case "leader":
			node.Role, status.Leader = apipb.Role_ROLE_LEADER, name
		case "down":
			node.Role = apipb.Role_ROLE_DOWN
		case "learner":
			node.Role, node.Voter = apipb.Role_ROLE_LEARNER, false
		case "lost-learner":
			node.Role, node.Voter = apipb.Role_ROLE_DOWN, false
		case "novel":
			node.Trouble = 99
		default:
			node.Trouble = apipb.Trouble(apipb.Trouble_value["TROUBLE_"+strings.ToUpper(word)])
		}
		status.Nodes = append(status.Nodes, node)
	}
	return status
}

func TestTheFirstNodeCanStopOnlyIfASoundMajorityIsLeft(t *testing.T) {
	for _, c := range []struct {
		nodes string
		safe  bool
		says  string
	}{
		{"leader ok ok", true, "leaves 2 of 3 voters sound, and a majority is 2"},
		{"ok leader down", false, "leaves 1 of 3 voters sound, and a majority is 2; n3 is down"},
		{"leader ok lagging", false, "n3 has not caught up"},
		{"leader damaged ok", false, "n2 has damaged files"},
		{"leader disk_full ok", false, "n2 is short of disk space"},
		{"leader disk_hung ok", false, "n2 is waiting for its disk"},
		{"leader stopping ok", false, "n2 is stopping"},
		{"leader novel ok", false, "newer Ferry"},
		{"damaged leader ok", true, "leaves 2 of 3"},
		{"down leader ok", true, "leaves 2 of 3"},
		{"leader", false, "the only voter"},
		{"leader learner learner", false, "the only voter"},
		{"leader ok", false, "leaves 1 of 2"},
		{"leader ok down learner", false, "leaves 1 of 3"},
		{"leader ok ok lost-learner", true, "leaves 2 of 3"},
		{"leader ok ok down", false, "leaves 2 of 4 voters sound, and a majority is 3"},
		{"leader ok ok ok down", true, "leaves 3 of 5 voters sound, and a majority is 3; n5 is down"},
		{"leader ok ok lagging down", false, "n4 has not caught up; n5 is down"},
		{"learner leader ok down", true, "no vote"},
		{"ok ok ok", false, "no leader"},
		{"learner lagging down down", false, "no leader; n2 has not caught up; n3 is down"},
	} {
		verdict, err := Named(statusOf(c.nodes), "n1")
		if err != nil || verdict.Safe != c.safe || !strings.Contains(verdict.Reason, c.says) {
			t.Errorf("%s: got %q, %v; want %v and %q", c.nodes, verdict, err, c.safe, c.says)
		}
	}
}

func TestOnlyANodeItselfCanSayThatItIsNoMember(t *testing.T) {
	// It has the name of a member that it has yet to replace.
	outsider, status := &apipb.Member{Id: "other", Name: "n3"}, statusOf("leader down down")
	for _, status := range []*apipb.ClusterStatusResponse{status, {}} {
		if verdict := Own(status, outsider); !verdict.Safe {
			t.Error(verdict)
		}
		if verdict, err := Named(status, "n9"); err == nil || fault.Transient(err) {
			t.Errorf("an unknown name got %q, %v", verdict, err)
		}
	}
}

func TestEachShardThatANodeVotesInMustKeepItsQuorum(t *testing.T) {
	status := &apipb.ClusterStatusResponse{ClusterId: "c", Leader: "a"}
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		status.Nodes = append(status.Nodes, &apipb.NodeStatus{Member: &apipb.Member{Id: name, Name: name}, Role: apipb.Role_ROLE_FOLLOWER, Voter: name != "f"})
	}
	up := func(name string) *apipb.ShardReplica {
		return &apipb.ShardReplica{Name: name, Role: apipb.Role_ROLE_FOLLOWER, Voter: true}
	}
	down := func(name string) *apipb.ShardReplica { return &apipb.ShardReplica{Name: name, Voter: true} }
	status.Shards = []*apipb.Shard{
		{Id: 0, Leader: "a", Details: []*apipb.ShardReplica{up("a"), up("b"), up("c")}},
		{Id: 1, Leader: "b", Details: []*apipb.ShardReplica{up("b"), down("c"), up("f")}},
		{Id: 2, Details: []*apipb.ShardReplica{down("c"), up("d"), down("e")}},
	}
	for name, want := range map[string]string{
		"a": "a can be stopped: that leaves a sound majority in the catalog, shard 0",
		"c": "c cannot be stopped safely: for shard 2, there is no leader; e is down",
		"f": "f cannot be stopped safely: for shard 1, that leaves 1 of 3 voters sound, and a majority is 2; c is down",
	} {
		if verdict, err := Named(status, name); err != nil || verdict.String() != want {
			t.Errorf("got %q and %v, want %q", verdict, err, want)
		}
	}
}
