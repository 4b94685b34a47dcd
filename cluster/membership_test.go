package cluster_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func (r *rig) remove(name string) error {
	return r.onLeader(func(leader *node) error { return leader.Remove(r.ctx, name) })
}

// recordOf returns what a node's state machine says of another.
func (n *node) recordOf(other *node) *apipb.Member {
	for _, member := range n.FSM().Members() {
		if member.Name == other.name {
			return member
		}
	}
	return nil
}

func TestNodeWaitsUntilItIsInitialised(t *testing.T) {
	r := newRig(t, 0, cluster.Tuning{})
	a := r.add("a")
	a.stop()
	a.start()
	wantFault(t, a.Ready(), apipb.Code_UNAVAILABLE, "ferry cluster init")
	_, err := a.Propose(r.ctx, barrier())
	wantFault(t, err, apipb.Code_NOT_LEADER, "ferry cluster init")
	must(t, a.Checkpoint(r.ctx))
	a.wantRoles("")

	racing := background(func() error { return a.Init(r.ctx) })
	must(t, a.Init(r.ctx))
	must(t, receive(r, racing))
	id := a.Identity().ClusterId
	must(t, a.Ready())
	if id == "" || a.recordOf(a) == nil {
		t.Fatalf("serving in cluster %q with members %v", id, a.FSM().Members())
	}
	b := r.add("b")
	r.join(b)
	must(t, a.Init(r.ctx))
	must(t, b.Init(r.ctx))
	if a.Identity().ClusterId != id || b.Identity().ClusterId != id {
		t.Fatal("repeating Init made another cluster")
	}
}

func TestHalfFinishedBootstrapIsUndone(t *testing.T) {
	r := newRig(t, 0, cluster.Tuning{})
	// One stops after Raft's first write, and the other after both.
	a, b := r.add("a"), r.add("b")
	a.onLog.Store(new(func(bool) error { return os.ErrClosed }))
	obstacle := filepath.Join(b.path, "identity.tmp")
	must(t, os.Mkdir(obstacle, 0o700))
	for _, n := range r.nodes {
		wantFault(t, n.Init(r.ctx), apipb.Code_UNAVAILABLE, "storage failure")
		n.awaitFatal("")
		n.stop()
	}
	a.onLog.Store(nil)
	must(t, os.Remove(obstacle))
	for _, n := range r.nodes {
		n.start()
		wantFault(t, n.Ready(), apipb.Code_UNAVAILABLE, "not part of a cluster")
	}
	must(t, a.Init(r.ctx))
	r.send(2, 10)
	r.join(b)
	r.audit(a, b)
}

func TestJoinRefusals(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	waiting, foreign := r.add("c"), r.add("d")
	must(t, foreign.Init(r.ctx))
	for _, test := range []struct {
		change func(*apipb.Member)
		code   apipb.Code
		says   string
	}{
		{func(m *apipb.Member) { m.Reset() }, apipb.Code_BAD_REQUEST, "not a node id"},
		{func(m *apipb.Member) { m.Name = "two words" }, apipb.Code_BAD_REQUEST, "not legal"},
		{func(m *apipb.Member) { m.PeerAddress = "c" }, apipb.Code_BAD_REQUEST, "HOST:PORT"},
		{func(m *apipb.Member) { m.Version = "\xff" }, apipb.Code_BAD_REQUEST, "is text"},
		{func(m *apipb.Member) { m.Name = "b" }, apipb.Code_ALREADY_EXISTS, "ferry cluster remove b"},
		{func(m *apipb.Member) { m.PeerAddress = b.address }, apipb.Code_ALREADY_EXISTS, "ferry cluster remove b"},
		{func(m *apipb.Member) { m.FeatureLevel = 0 }, apipb.Code_FAILED_PRECONDITION, "upgrade"},
		{func(m *apipb.Member) { m.PeerAddress = "nowhere:1" }, apipb.Code_UNAVAILABLE, "nowhere:1"},
		{func(m *apipb.Member) { m.Id = foreign.id() }, apipb.Code_FAILED_PRECONDITION, "but this is node"},
		{func(m *apipb.Member) { m.Id, m.PeerAddress = foreign.id(), foreign.address }, apipb.Code_FAILED_PRECONDITION, "belongs to cluster"},
	} {
		member := waiting.Identity().Member
		test.change(member)
		wantFault(t, a.Join(r.ctx, member), test.code, test.says)
	}
	wantFault(t, b.Join(r.ctx, waiting.Identity().Member), apipb.Code_NOT_LEADER, "")
	if waiting.Identity().ClusterId != "" {
		t.Fatal("a refused node was bound to the cluster")
	}
	must(t, a.Join(r.ctx, a.Identity().Member))
	must(t, a.Join(r.ctx, b.Identity().Member))
	a.wantRoles("a:leader b:follower")
}

func TestJoinNeedsAWayBackToTheLeader(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{})
	a, b := r.nodes[0], r.add("b")
	r.network.unlisten(a.address)
	wantFault(t, a.Join(r.ctx, b.Identity().Member), apipb.Code_FAILED_PRECONDITION, "--peer-advertise")
	a.wantRoles("a:leader")
}

func TestLearnerVotesOnlyOnceItHasAppliedTheLog(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{})
	a := r.nodes[0]
	r.send(3, 10)
	disk := &faultyDisk{}
	release := disk.hang(r)
	r.tuning.Disk = disk
	b := r.add("b")
	t.Cleanup(release)

	impatient, giveUp := context.WithCancel(r.ctx)
	joined := background(func() error { return a.Join(impatient, b.Identity().Member) })
	r.eventually("the learner has the whole log", func() bool { return b.lastIndex() == a.lastIndex() })
	r.network.awaitAppends(r, 4)
	a.wantRoles("a:leader b:learner")
	wantFault(t, b.Ready(), apipb.Code_UNAVAILABLE, "catching up")
	_, err := a.Transfer(r.ctx, "b")
	wantFault(t, err, apipb.Code_FAILED_PRECONDITION, "not a voter")
	giveUp()
	wantFault(t, receive(r, joined), apipb.Code_UNAVAILABLE, "repeat the join")

	release()
	r.join(b)
	b.wantRoles("a:leader b:follower")
	must(t, b.Ready())
}

func TestRemove(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(2, 10)
	wantFault(t, r.remove("z"), apipb.Code_NOT_FOUND, "its nodes are")
	c.stop()
	wantFault(t, r.remove("b"), apipb.Code_FAILED_PRECONDITION, "first start or remove c")
	wantFault(t, r.remove("a"), apipb.Code_FAILED_PRECONDITION, "first start or remove c")
	must(t, r.remove("c"))
	a.wantRoles("a:leader b:follower")

	// It still takes itself for a voter, and stands for election again and again.
	term := a.Leadership().Term
	c.start()
	r.eventually("the node learns of its removal", func() bool { return strings.Contains(c.Ready().Error(), "was removed") })
	if got := a.Leadership(); !got.Local || got.Term != term {
		t.Fatalf("the removed node disturbed the leader of term %d: %+v", term, got)
	}

	must(t, a.Remove(r.ctx, "a"))
	b.wantRoles("b:leader")
	r.eventually("the old leader is not ready", func() bool { return a.Ready() != nil })
	wantFault(t, r.remove("b"), apipb.Code_FAILED_PRECONDITION, "only voter")

	r.join(a)
	r.audit(a, b)
}

func TestWipedNodeIsANewNode(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, c := r.nodes[0], r.nodes[2]
	r.send(2, 10)
	c.stop()
	must(t, os.RemoveAll(c.path))
	c.start()
	r.network.awaitAppends(r, 4)
	a.wantRoles("a:leader b:follower c:down")
	if c.lastIndex() != 0 || c.Identity().ClusterId != "" {
		t.Fatal("the wiped node took calls meant for its former self")
	}
	wantFault(t, a.Join(r.ctx, c.Identity().Member), apipb.Code_ALREADY_EXISTS, "ferry cluster remove c")
	must(t, r.remove("c"))
	r.join(c)
	r.audit(r.nodes...)
}

func TestStatusNeedsNoLeader(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	c := r.nodes[2]
	r.eventually("the node has a checkpoint of all three members", func() bool {
		return len(c.NewestSnapshot().Configuration.Servers) == 3
	})
	for _, n := range r.nodes {
		n.kill()
	}
	c.start()
	c.wantRoles("a:down b:down c:follower")
	wantFault(t, c.Ready(), apipb.Code_UNAVAILABLE, "no leader")
	if status := c.Status(r.ctx); status.Leader != "" || status.Nodes[2].DiskFree == 0 || status.Nodes[2].AppliedIndex == 0 {
		t.Fatalf("got %v", status)
	}
}

func TestMalformedCallsOfPeersChangeNothing(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	service, leader := b.Service(), &peerpb.Sender{Id: a.id(), PeerAddress: a.address}
	brief, cancel := context.WithTimeout(r.ctx, time.Millisecond)
	defer cancel()
	must(t, a.Checkpoint(r.ctx))
	junk := &peerpb.Snapshot{Index: 99, Term: a.Leadership().Term, Configuration: raft.EncodeConfiguration(a.NewestSnapshot().Configuration), Manifest: []byte("junk")}
	failed := func(_ any, err error) error { return err }
	for i, err := range []error{
		failed(service.Vote(r.ctx, &peerpb.VoteRequest{})),
		failed(service.Install(r.ctx, &peerpb.InstallRequest{Leader: leader, Term: junk.Term, Snapshot: junk})),
		failed(service.Hash(brief, &peerpb.HashRequest{Index: 99})),
		failed(service.Adopt(r.ctx, &peerpb.AdoptRequest{Leader: leader})),
		failed(service.Announce(r.ctx, &peerpb.AnnounceRequest{})),
		failed(service.Leave(r.ctx, &peerpb.LeaveRequest{})),
	} {
		if err == nil {
			t.Errorf("call %d was accepted", i)
		}
	}
	r.audit(a, b)
}
