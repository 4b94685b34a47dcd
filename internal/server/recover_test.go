package server_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
)

func filesOf(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func recoverFolder(c *nodetest.Cluster, dir string, dryRun bool) (server.Recovered, error) {
	return server.Recover(c.Context(), server.RecoverConfig{Dir: dir, Version: "test", DryRun: dryRun, Certs: c.Certs})
}

func TestRecoveryIsRefusedWhileAPeerNamesALeader(t *testing.T) {
	c, shared := filled(t, 3)
	stopped := c.Follower()
	stopped.Stop()
	later := nodetest.Messages("later", 1)
	leader := c.Leader()
	leader.Send("t", later...)
	before := filesOf(t, stopped.Dir)
	for _, dryRun := range []bool{true, false} {
		_, err := recoverFolder(c, stopped.Dir, dryRun)
		if !strings.Contains(fmt.Sprint(err), "the cluster has a leader") || !maps.Equal(before, filesOf(t, stopped.Dir)) {
			t.Fatalf("got %v, or the folder was changed", err)
		}
	}
	stopped.Start()
	expectAllFrom(t, c, stopped, "g", slices.Concat(shared, later))
}

func TestLongRecoveryWaitsOutAnElection(t *testing.T) {
	c, _ := filled(t, 3)
	stopped, up, late := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	for _, n := range c.Nodes {
		n.Crash()
	}
	up.Start()
	refusal := make(chan error)
	go func() {
		_, err := recoverFolder(c, stopped.Dir, false)
		refusal <- err
	}()
	time.Sleep(300 * time.Millisecond)
	late.Start()
	if err := <-refusal; !strings.Contains(fmt.Sprint(err), "the cluster has a leader") {
		t.Fatalf("got %v", err)
	}
}

func TestLongARecoveredHistoryOverrulesLongerOnes(t *testing.T) {
	c, shared := filled(t, 3)
	survivor := c.Follower()
	survivor.Crash()
	overruled := nodetest.Messages("overruled", 3)
	timer := &apipb.Message{Id: "timer", Body: []byte("timer"), DelayMs: new(time.Minute.Milliseconds())}
	c.Leader().Send("t", append(slices.Clone(overruled), timer)...)
	c.Verify()
	others := c.Reachable()
	for _, n := range others {
		n.Crash()
	}

	before := filesOf(t, survivor.Dir)
	plan, err := recoverFolder(c, survivor.Dir, true)
	if err != nil || len(plan.Dropped) != 2 || !maps.Equal(before, filesOf(t, survivor.Dir)) {
		t.Fatalf("the dry run gave %+v, %v, or changed the folder", plan, err)
	}
	if longer, err := recoverFolder(c, others[0].Dir, true); err != nil || longer.LastIndex <= plan.LastIndex {
		t.Fatalf("a node with more has the plan %+v, %v", longer, err)
	}
	if done, err := recoverFolder(c, survivor.Dir, false); err != nil || done.Epoch <= plan.Epoch {
		t.Fatalf("the recovery gave %+v, %v", done, err)
	}
	survivor.Start()
	after := nodetest.Messages("after", 5)
	survivor.Send("t", after...)

	// Together they are a majority of the old epoch, and elect a leader in it.
	survivor.Isolate()
	for _, n := range others {
		n.Start()
	}
	c.Leader()
	survivor.Heal()
	for _, n := range others {
		awaitRepair(c, n, "rejoin", 1)
		if got := n.Metric("ferry_corrections_total", "recovery"); got != 1 {
			t.Fatalf("%s counts %v corrections for a recovery", n.Name, got)
		}
	}
	c.Advance(time.Hour)
	expectAllFrom(t, c, others[0], "g", append(slices.Clone(shared), after...))
	if topic := others[0].Topic("t"); topic.TimersPending != 0 || topic.NextOffset != uint64(len(shared)+len(after)) {
		t.Fatalf("the overruled timer is left in %v", topic)
	}

	// What was set aside is a data folder, from which the lost messages can be read.
	aside, _ := filepath.Glob(filepath.Join(others[1].Dir, "set-aside", "*"))
	if len(aside) != 1 {
		t.Fatalf("set aside are %v", aside)
	}
	for _, n := range c.Nodes {
		n.Stop()
	}
	if _, err := recoverFolder(c, aside[0], false); err != nil {
		t.Fatal(err)
	}
	others[1].Dir = aside[0]
	others[1].Start()
	expectAllFrom(t, c, others[1], "g", slices.Concat(shared, overruled, []*apipb.Message{timer}))
}

func TestRecoveryRefusesAFolderThatItCannotTrust(t *testing.T) {
	c, _ := filled(t, 1)
	n, empty := c.Leader(), filepath.Join(t.TempDir(), "typo")
	refuses := func(dir, says string) {
		t.Helper()
		if _, err := recoverFolder(c, dir, false); !strings.Contains(fmt.Sprint(err), says) {
			t.Fatalf("got %v, want an error that says %q", err, says)
		}
	}
	refuses(n.Dir, "locked")
	refuses(empty, "no node's data folder")
	if _, err := os.Stat(empty); err == nil {
		t.Fatal("a folder was made")
	}
	n.Stop()
	for _, pattern := range []string{indexFiles, "shard-0/raft/vote.db"} {
		spoil(t, n, pattern, false)
		before := filesOf(t, n.Dir)
		if refuses(n.Dir, "another node's folder"); !maps.Equal(before, filesOf(t, n.Dir)) {
			t.Fatalf("with damage in %s, the folder was changed", pattern)
		}
		spoil(t, n, pattern, false) // The same flip undoes it.
	}
}
