package server_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	segmentFiles = "shard-0/state/commitlog/*.seg"
	indexFiles   = "shard-0/state/index/*.idx"
	tableFiles   = "shard-0/state/checkpoints/*/*.sst"
	logFile      = "shard-0/raft/log/*.seg"
)

// spoil damages the first file of a node that matches a pattern.
func spoil(t *testing.T, n *nodetest.Node, pattern string, truncate bool) {
	t.Helper()
	names, _ := filepath.Glob(filepath.Join(n.Dir, pattern))
	if len(names) == 0 {
		t.Fatalf("%s has no file %s", n.Name, pattern)
	}
	file, err := os.OpenFile(names[0], os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	// In a segment this is inside the first record, and in a bolt file the first meta page.
	at, one := int64(40), []byte{0}
	if info, _ := file.Stat(); info.Size() <= at {
		at = info.Size() / 2
	}
	if _, err = file.ReadAt(one, at); truncate {
		err = errors.Join(err, file.Truncate(at))
	} else if err == nil {
		_, err = file.WriteAt([]byte{one[0] ^ 4}, at)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func idOf(n *nodetest.Node) string { return n.Running.Cluster().Identity().Member.Id }

func awaitRepair(c *nodetest.Cluster, n *nodetest.Node, kind string, count float64) {
	c.Eventually(func() error {
		if err := n.Failure(); err != nil {
			return err
		}
		if got := n.Metric("ferry_repairs_total", kind); got != count {
			return fmt.Errorf("%s has made %v repairs by %s, not %v", n.Name, got, kind, count)
		}
		return n.Running.Ready()
	})
}

// expectAllFrom makes a node lead, and reads every message from its files.
func expectAllFrom(t *testing.T, c *nodetest.Cluster, n *nodetest.Node, group string, sent []*apipb.Message) {
	t.Helper()
	c.Elect(n)
	for i, body := range nodetest.Bodies(n.Take("t", group, len(sent), lease)) {
		if body != sent[i].Id {
			t.Fatalf("message %d is %q, not %q", i, body, sent[i].Id)
		}
	}
	c.Verify()
}

func filled(t *testing.T, size int, tune ...func(string, *cluster.Tuning)) (*nodetest.Cluster, []*apipb.Message) {
	t.Parallel()
	c, sent := nodetest.Start(t, size, tune...), nodetest.Messages("m", 50)
	c.Leader().Send("t", sent...)
	c.Verify()
	return c, sent
}

func TestLongDamageFoundAtStartIsRepaired(t *testing.T) {
	c, sent := filled(t, 3)
	for i, damage := range []struct{ pattern, repair string }{
		{segmentFiles, "fetch"}, {indexFiles, "fetch"}, {"identity", "rewrite"}, {tableFiles, "rejoin"},
		{logFile, "rejoin"}, {"shard-0/raft/vote.db", "rejoin"}, {"shard-0/raft/log.mark", "rejoin"}, {"shard-0/raft/snapshot", "rejoin"},
	} {
		for _, truncate := range []bool{false, true} {
			t.Logf("%s, truncated %t", damage.pattern, truncate)
			n := c.Follower()
			before := idOf(n)
			n.Stop()
			spoil(t, n, damage.pattern, truncate)
			n.Start()
			awaitRepair(c, n, damage.repair, 1)
			if renamed := idOf(n) != before; renamed != (damage.repair == "rejoin") || n.Metric("ferry_damage_found_total") != 1 {
				t.Fatalf("after a repair by %s, the id went from %s to %s", damage.repair, before, idOf(n))
			}
			if _, err := os.Stat(filepath.Join(n.Dir, "damaged")); err == nil {
				t.Fatal("the damaged shard is still there")
			}
			expectAllFrom(t, c, n, fmt.Sprintf("g%d-%t", i, truncate), sent)
		}
	}
}

func TestLongScrubFindsWhatNobodyReads(t *testing.T) {
	c, sent := filled(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.ScrubEvery = 200 * time.Millisecond })
	n := c.Follower()
	if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil {
		t.Fatal(err)
	}
	for _, damage := range []struct {
		pattern, repair string
		count           float64
	}{{segmentFiles, "fetch", 1}, {indexFiles, "fetch", 2}, {"shard-0/raft/snapshot", "rewrite", 1}, {"identity.copy", "rewrite", 2}, {"shard-0/raft/vote.db", "rejoin", 1}} {
		spoil(t, n, damage.pattern, false)
		awaitRepair(c, n, damage.repair, damage.count)
	}
	expectAllFrom(t, c, n, "g", sent)
}

func TestLongALeaderThatReadsDamageCostsTheConsumerNothing(t *testing.T) {
	c, sent := filled(t, 3)
	leader := c.Leader()
	spoil(t, leader, segmentFiles, false)
	for i, delivery := range c.Follower().Take("t", "g", len(sent), lease) {
		if string(delivery.Message.Body) != sent[i].Id || delivery.Attempt != 1 {
			t.Fatalf("delivery %d is %v", i, delivery)
		}
	}
	// No checkpoint holds the record yet, so the Raft log has it.
	awaitRepair(c, leader, "replay", 1)
	expectAllFrom(t, c, leader, "h", sent)
}

func TestLongDamageThatApplyMeetsEndsNoProcess(t *testing.T) {
	c, sent := filled(t, 3)
	n := c.Follower()
	if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil {
		t.Fatal(err)
	}
	spoil(t, n, segmentFiles, false)
	c.Leader().Send("t", sent[0]) // Dedup reads the first copy.
	awaitRepair(c, n, "fetch", 1)
	expectAllFrom(t, c, n, "g", sent)
}

func TestNodesWithDifferentDamageMendEachOther(t *testing.T) {
	c, sent := filled(t, 2)
	for i, pattern := range []string{segmentFiles, indexFiles} {
		c.Nodes[i].Stop()
		spoil(t, c.Nodes[i], pattern, false)
	}
	for _, n := range c.Nodes {
		n.Start()
	}
	for _, n := range c.Nodes {
		awaitRepair(c, n, "fetch", 1)
	}
	expectAllFrom(t, c, c.Nodes[0], "g", sent)
}

// Its vote would elect a node that lacks what the two others acknowledged.
func TestLongANodeThatMayHaveForgottenDoesNotVote(t *testing.T) {
	c, sent := filled(t, 3)
	leader, behind := c.Leader(), c.Follower()
	behind.Stop()
	forgetful := c.Follower()
	late := nodetest.Messages("late", 5)
	leader.Send("t", late...)
	forgetful.Crash()
	leader.Crash()
	spoil(t, forgetful, logFile, true)
	forgetful.Start()
	behind.Start()
	c.Eventually(func() error {
		if len(c.Logged("waiting for a leader to let this node rejoin")) == 0 || len(c.Logged("Election timeout reached")) == 0 {
			return errors.New("no election has failed yet")
		}
		return nil
	})
	if err := forgetful.Running.Ready(); behind.Running.Cluster().Leadership().LeaderID != "" || !strings.Contains(fmt.Sprint(err), "raft/log") {
		t.Fatalf("a leader was elected, or the damaged node does not say why it waits: %v", err)
	}
	leader.Start()
	awaitRepair(c, forgetful, "rejoin", 1)
	expectAllFrom(t, c, forgetful, "g", append(sent, late...))
}

func TestARemovedNodeDoesNotRejoinByItself(t *testing.T) {
	c, _ := filled(t, 3)
	n := c.Follower()
	n.Stop()
	if _, err := c.Leader().Admin().RemoveNode(c.Context(), &apipb.Name{Name: n.Name}); err != nil {
		t.Fatal(err)
	}
	spoil(t, n, logFile, false)
	n.Start()
	c.Eventually(func() error {
		if err := n.Failure(); !strings.Contains(fmt.Sprint(err), "has been removed") {
			return fmt.Errorf("the node has not given up: %w", err)
		}
		return nil
	})
	n.Stop()
	if members := c.Leader().Running.Cluster().FSM().Members(); len(members) != 2 {
		t.Fatalf("the members are %v", members)
	}
}

func TestTheOnlyNodeServesWhatIsSound(t *testing.T) {
	c, sent := filled(t, 1)
	n := c.Leader()
	c.Advance(time.Hour) // Past the dedup window, whose records every start reads.
	n.Send("other", nodetest.Messages("x", 1)...)
	n.Stop()
	spoil(t, n, segmentFiles, false)
	n.Start()
	if got := nodetest.Bodies(n.Take("t", "g", len(sent)-1, lease)); got[0] != sent[1].Id || n.Metric("ferry_damaged") != 1 {
		t.Fatalf("got %v, and ferry_damaged is %v", got, n.Metric("ferry_damaged"))
	}
}

func TestLongRejoiningFetchesOnlyWhatDiffers(t *testing.T) {
	const bodyBytes, count = 256 << 10, 24
	c, _ := filled(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.CheckpointBytes, tuning.TrailingBytes = 1<<20, 1 })
	for _, message := range nodetest.Messages("big", count) {
		message.Body = make([]byte, bodyBytes)
		c.Leader().Send("t", message)
	}
	c.Verify()
	n := c.Follower()
	n.Stop()
	spoil(t, n, logFile, false)
	n.Start()
	awaitRepair(c, n, "rejoin", 1)
	if received := n.Metric("ferry_snapshot_received_bytes_total"); received == 0 || received > bodyBytes*count/4 {
		t.Fatalf("the node was sent %v bytes of %d", received, bodyBytes*count)
	}
	c.Verify()
}

func TestLookingAtADamagedIndexStopsNoLoneNode(t *testing.T) {
	c, _ := filled(t, 1)
	n := c.Leader()
	n.Take("t", "hurt", 1, lease)
	n.Send("u", nodetest.Messages("u", 2)...)
	n.Take("u", "intact", 1, lease)
	n.Stop()
	spoil(t, n, indexFiles, false) // Its first entry says how old the group's backlog is.
	for range 2 {
		n.Start()
		admin := c.Leader().Admin()
		updated, err := admin.UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "hurt", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(3))}})
		if err != nil || updated.Config.GetMaxAttempts() != 3 || n.Group("hurt").Fault.GetCode() != apipb.Code_DAMAGED {
			t.Fatalf("the update gave %v and %v", updated, err)
		}
		list, err := admin.ListGroups(c.Context(), &apipb.Page{})
		if err != nil || list.Groups[0].Fault == nil || list.Groups[1].Fault != nil {
			t.Fatalf("the list gave %v and %v", list, err)
		}
		_, err = admin.Receive(c.Context(), &apipb.ReceiveRequest{Topic: "t", Group: "new", MaxMessages: 1, InvisibleMs: 1000})
		if fault.CodeOf(err) != apipb.Code_DAMAGED {
			t.Fatalf("a poll of the damaged topic gave %v", err)
		}
		n.Send("u", nodetest.Messages(fmt.Sprint(n.Topic("u").NextOffset, "-"), 1)...)
		if n.Take("u", "intact", 1, lease); n.Failure() != nil {
			t.Fatal(n.Failure())
		}
		n.Crash()
	}
}
