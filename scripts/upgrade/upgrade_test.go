//go:build upgrade && linux

// Package upgrade_test fills a cluster with the last release's binary, and upgrades it to this version, node by
// node and under load. The cluster is then grown, backed up and restored. `make test-upgrade` builds both binaries and runs it.
package upgrade_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

func TestRollingUpgrade(t *testing.T) {
	old, next := *oldBinary, *newBinary
	if old == "" || next == "" {
		t.Fatal("-old and -new name no binaries; run `make test-upgrade`")
	}
	r := newTestCluster(t, "a", "b", "c")
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	for _, n := range r.nodes {
		r.start(n, old)
	}
	must(t, r.cli(old).Form(r.ctx))
	r.run(old, "user add prometheus")
	r.run(old, "cluster set dedup-window=1h")
	r.forceLogCompaction()
	kept, checkOld := r.saveHandles("kept"), r.prepareMigrations("old")
	l := r.startLoad()

	steps, began := 0, time.Now()
	step := func(name string, leader *launch.Node) {
		t.Helper()
		steps++
		t.Logf("%3.0f s: %s", time.Since(began).Seconds(), name)
		r.elect(leader)
		l.awaitSends()
		r.runAdminScript(fmt.Sprint("step", steps))
		r.exceedOldLimits(fmt.Sprint("step", steps))
		r.expectStaleHandlesFail(kept)
		l.awaitAcks()
		r.verify(leader.Binary)
	}
	step("the old binary fills the cluster", a)
	backedUp := l.snapshotExpected()
	r.run(old, "backup old.ferry")

	r.replace(b, syscall.SIGTERM, next)
	step("an old leader has a new follower", a)
	step("a new leader has two old followers", b)
	r.joinAndRemove("old-guest", old)
	mixed, checkMixed := r.saveHandles("mixed"), r.prepareMigrations("mixed")

	t.Log("the new leader goes back, and is then killed and upgraded again")
	r.replace(b, syscall.SIGTERM, old)
	r.verify(old)
	r.expectStaleHandlesFail(mixed)
	l.awaitSends()
	r.replace(b, syscall.SIGKILL, next)

	r.replace(c, syscall.SIGTERM, next)
	step("an old leader has two new followers", a)
	r.joinAndRemove("new-guest", next)
	if output, err := r.try(next, "user grant shop monitor --server "+b.Address); err == nil {
		t.Fatalf("a cluster with an old node took a command that is new: %s", output)
	}

	r.replace(a, syscall.SIGTERM, next)
	step("every node is new", c)
	r.expectNewLevel()
	r.useHandles(kept)
	r.useHandles(mixed)
	checkOld(r)
	checkMixed(r)

	t.Log("a node replays the rise of the level")
	r.replace(b, syscall.SIGKILL, next)
	r.verify(next)
	a.Stop(syscall.SIGTERM)
	r.start(a, old)
	select {
	case <-a.Done():
	case <-time.After(launchtest.Timeout):
	}
	if !strings.Contains(a.Log(), "newer Ferry") {
		t.Error("the old binary did not refuse the upgraded folder")
	}
	r.start(a, next)
	r.awaitHealth()

	t.Logf("%3.0f s: the cluster grows to six nodes and two shards", time.Since(began).Seconds())
	beforeSplit := r.saveHandles("unsplit")
	r.grow()
	wide := r.fillWideTopic()
	l.awaitSends()
	grownBackedUp := l.snapshotExpected()
	r.run(next, "backup grown.ferry")
	r.useHandles(beforeSplit)
	l.senders.stop()
	l.awaitAcks()
	l.consumers.stop()
	r.run(next, "cluster verify")
	for _, n := range r.nodes {
		if n.Stop(syscall.SIGKILL); strings.Contains(n.Log(), "diverged") {
			t.Errorf("%s took itself to have diverged", n.Name)
		}
		r.expectOldBinaryRefuses(n)
	}

	t.Logf("%3.0f s: one node restores the grown cluster's backup", time.Since(began).Seconds())
	restored := r.restore("grown.ferry")
	restored.run(next, "timer resume --held")
	restored.audit(restored.as("shop", l.secretFile()), grownBackedUp)
	restored.expectWideTopic(wide)
	restored.useHandles(beforeSplit)
	restored.nodes[0].Stop(syscall.SIGKILL)

	t.Logf("%3.0f s: the new binary restores the old one's backup", time.Since(began).Seconds())
	restored = r.restore("old.ferry")
	restored.expectNewLevel()
	if resumed := restored.run(next, "timer resume --held"); !strings.Contains(resumed, "the timers of kept, with 2 pending") {
		t.Fatalf("the restore held other timers: %s", resumed)
	}
	restored.audit(restored.as("shop", l.secretFile()), backedUp)
	restored.useHandles(kept)
	checkOld(restored)
	// The calls made after the backup must get new handles here, and the original ones must be invalid.
	again := restored.saveHandles(mixed.topic)
	restored.ack(mixed.topic, apipb.Code_INVALID_HANDLE, mixed.receipt)
	must(t, cancel(restored.ctx, restored.Client, mixed.topic, mixed.timer, apipb.Code_NOT_PENDING))
	restored.useHandles(again)
	restored.verify(next)
}

// forceLogCompaction writes enough to compact the Raft log, and deletes the topic so that its segments are
// compacted too.
func (r *testCluster) forceLogCompaction() {
	for i := range 24 {
		_, err := r.Send(r.ctx, &apipb.SendRequest{Topic: "bulk", Messages: []*apipb.Message{{Id: fmt.Sprint(i), Body: make([]byte, 512<<10)}}})
		must(r.t, err)
	}
	r.run(*oldBinary, "topic delete bulk --yes")
}
