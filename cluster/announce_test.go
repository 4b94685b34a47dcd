package cluster_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// move crashes the nodes that are up, and starts each at an address that nobody knows.
func move(nodes ...*node) {
	for _, n := range nodes {
		n.kill()
	}
	for _, n := range nodes {
		n.address += "0"
		n.start()
	}
}

func (n *node) awaitReady() {
	n.rig.t.Helper()
	n.rig.eventually(n.name+" is ready", func() bool { return n.Ready() == nil })
}

// loseVote leaves a stopped node unable to start until a leader gives it a new identity.
func (n *node) loseVote() {
	must(n.rig.t, os.RemoveAll(filepath.Join(n.path, "shard-0", "raft")))
	n.repairs = true
}

func TestOnlyNodeRestartsOnAnotherPort(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{})
	a := r.nodes[0]
	r.send(2, 10)
	a.stop()
	a.address, a.version = "a:2", "2"
	a.start()
	if record := r.leader().recordOf(a); record.PeerAddress != "a:2" || record.Version != "2" {
		t.Fatalf("it serves with the record %v", record)
	}
	b := r.add("b")
	b.stop()
	b.address = "a:1"
	b.start()
	r.join(b)
	r.transfer(b)
	r.audit(a, b)
}

func TestLongNodeThatTheMajorityNeedsCanMove(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	// With the shorter log it cannot win, so the other must find it at its new address.
	restore := r.network.dropAppendsFrom(a)
	outcome := r.fillLog(a, 1, 10)[0]
	b.stop()
	restore()
	b.address, b.version = "b:2", "2"
	b.start()
	must(t, receive(r, outcome))
	r.eventually("the record is updated", func() bool { return a.recordOf(b).PeerAddress == "b:2" && a.recordOf(b).Version == "2" })

	// Neither has the new address in a checkpoint.
	a.kill()
	b.kill()
	a.start()
	b.start()
	r.audit(a, b)
}

func TestCopyOfARunningNodeIsRefused(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	for _, original := range r.nodes {
		copied := original.Identity().Member
		copied.PeerAddress = "copy:1"
		_, err := a.Service().Announce(r.ctx, &peerpb.AnnounceRequest{Member: copied})
		wantFault(t, err, apipb.Code_ALREADY_EXISTS, "copy of its data folder")
	}
	r.audit(a, b)
}

func TestLongMovedNodeFindsALeaderThatMovedWithoutIt(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, c := r.nodes[0], r.nodes[2]
	c.kill()
	move(a)
	a.awaitReady()
	r.transfer(a)
	move(c)
	c.awaitReady()
	r.audit(r.nodes...)
}

func TestLongMovedNodeFindsALeaderThatJoinedWithoutIt(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	c := r.nodes[2]
	c.kill()
	d := r.add("d")
	r.join(d)
	r.transfer(d)
	move(c)
	c.awaitReady()
	r.audit(r.nodes...)
}

func TestLongNodesMeetThroughTheOneThatStayed(t *testing.T) {
	r := newRig(t, 5, cluster.Tuning{})
	// It misses an entry, so it cannot lead.
	stays := r.nodes[4]
	stays.kill()
	r.send(1, 10)
	r.awaitApplied(r.nodes[:4]...)
	move(r.nodes[:4]...)
	stays.start()
	r.audit(r.nodes...)
}

func TestLongNodesMeetThroughOneThatAwaitsRepair(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(1, 10)
	c.stop()
	c.loseVote()
	move(a, b)
	c.start()
	c.awaitReady()
	r.audit(r.nodes...)
}

func TestNodesCanTradeAddresses(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(1, 10)
	for _, n := range r.nodes {
		n.kill()
	}
	a.address, b.address, c.address = b.address, c.address, a.address
	for _, n := range r.nodes {
		n.start()
	}
	r.audit(r.nodes...)
}

func TestLongNodesMeetThroughOneThatIsEmpty(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(1, 10)
	c.stop()
	c.loseVote()
	r.network.tapAppends(func(to string, _ *peerpb.AppendRequest, send func() error) error {
		if to == c.address {
			return errDropped
		}
		return send()
	})
	c.start()
	a.kill()
	b.kill()
	r.network.onAppend.Store(nil)
	move(a, b)
	c.awaitReady()
	r.audit(r.nodes...)
}

func TestLongNodesMeetThroughOneThatKnowsNeither(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	c := r.nodes[2]
	c.kill()
	d, e := r.add("d"), r.add("e")
	r.join(d)
	r.join(e)
	r.transfer(d)
	for _, n := range r.nodes[:2] {
		must(t, r.remove(n.name))
		n.kill()
	}
	move(d, e)
	c.start()
	r.audit(c, d, e)
}

func TestLongACrashForgetsNoFollowersAddress(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	// With the shorter log it cannot win.
	restore := r.network.dropAppendsFrom(a)
	r.fillLog(a, 1, 10)
	b.kill()
	restore()
	move(b)
	b.awaitReady()
	move(a)
	r.audit(a, b)
}

func TestACrashForgetsNoLeadersAddress(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	// It wins before it would announce itself.
	a.tuning.ElectionTimeout = time.Hour
	move(a)
	_, err := a.Service().Campaign(r.ctx, &peerpb.CampaignRequest{Term: a.Leadership().Term})
	must(t, err)
	a.awaitReady()
	b.kill()
	a.kill()
	a.tuning.ElectionTimeout = steady
	a.start()
	move(b)
	r.audit(a, b)
}

func TestLongRepairFindsPeersThatAllMoved(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	c.stop()
	c.loseVote()
	for _, n := range []*node{a, b} {
		move(n)
		r.awaitApplied(a, b)
	}
	// Once neither announces itself, the node has only the leader's calls to go by.
	r.eventually("both moves are recorded", func() bool { return a.recordOf(b).PeerAddress == b.address && b.recordOf(a).PeerAddress == a.address })
	r.network.awaitAppends(r, 20)
	c.start()
	c.awaitReady()
	r.audit(r.nodes...)
}

func TestLongJoinFindsANodeThatKnowsNobody(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	c.kill()
	for _, n := range []*node{a, b} {
		move(n)
		r.awaitApplied(a, b)
	}
	move(c)
	r.join(c)
	r.audit(r.nodes...)
}

func TestJoinRefusesACopyOfARunningNode(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	b.stop()
	twin := &node{rig: r, name: b.name, path: filepath.Join(t.TempDir(), "twin"), address: "twin:1", version: "1", tuning: r.tuning}
	must(t, os.CopyFS(twin.path, os.DirFS(b.path)))
	b.start()
	t.Cleanup(twin.kill)
	twin.start()
	wantFault(t, a.Join(r.ctx, twin.Identity().Member), apipb.Code_ALREADY_EXISTS, "copy of its data folder")
	r.audit(r.nodes...)
}

func TestCopyOfARunningNodeGetsNoVote(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	b, c := r.nodes[1], r.nodes[2]
	term := c.Leadership().Term
	_, err := c.Service().Vote(r.ctx, &peerpb.VoteRequest{
		Candidate: &peerpb.Sender{Id: b.id(), PeerAddress: "copy:1"}, Term: term + 1, LastTerm: term, LastIndex: 1000, Transfer: true,
	})
	wantFault(t, err, apipb.Code_ALREADY_EXISTS, "copy of its data folder")
}

func TestCopyIsRefusedByANodeWhoseStateForgotTheOriginalsMove(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	b, c := r.nodes[1], r.nodes[2]
	copied := b.Identity().Member
	move(b)
	r.eventually("the move is recorded", func() bool { return c.recordOf(b).PeerAddress == b.address })
	r.eventually("it is noted", func() bool {
		identity, err := os.ReadFile(filepath.Join(c.path, "identity"))
		return err == nil && strings.Contains(string(identity), b.address)
	})
	r.network.tapAppends(func(string, *peerpb.AppendRequest, func() error) error { return errDropped })
	c.kill()
	c.start()
	_, err := c.Service().Announce(r.ctx, &peerpb.AnnounceRequest{Member: copied})
	wantFault(t, err, apipb.Code_ALREADY_EXISTS, "copy of its data folder")
}
