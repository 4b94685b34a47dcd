package server_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// copyOf copies a stopped node's folder, and returns what puts the copy back.
func copyOf(t *testing.T, n *nodetest.Node) (revert func()) {
	saved := filepath.Join(t.TempDir(), "copy")
	if err := os.CopyFS(saved, os.DirFS(n.Dir)); err != nil {
		t.Fatal(err)
	}
	return func() {
		if err := errors.Join(os.RemoveAll(n.Dir), os.Rename(saved, n.Dir)); err != nil {
			t.Fatal(err)
		}
	}
}

// fork is a cluster in which one node, a, is about to have the only copy of some messages.
type fork struct {
	*nodetest.Cluster
	t            *testing.T
	a, b, c      *nodetest.Node
	shared, lost []*apipb.Message
	revert       func()
}

// newFork copies b's folder and stops c. Then a leads, with b.
func newFork(t *testing.T, tune ...func(string, *cluster.Tuning)) *fork {
	f := &fork{t: t, lost: nodetest.Messages("lost", 3)}
	f.Cluster, f.shared = filled(t, 3, tune...)
	f.a, f.b, f.c = f.Nodes[0], f.Nodes[1], f.Nodes[2]
	f.Elect(f.a)
	f.b.Stop()
	f.revert = copyOf(t, f.b)
	f.c.Stop()
	f.b.Start()
	f.Elect(f.a)
	return f
}

func (f *fork) sendLost() {
	for _, message := range f.lost {
		f.a.Send("t", message)
	}
}

// startOthers has the two that know nothing of the lost messages go on without a.
func (f *fork) startOthers() {
	f.b.Stop()
	f.revert()
	f.b.Start()
	f.c.Start()
	f.Leader()
}

func (f *fork) raiseTerm(to uint64, one, other *nodetest.Node) {
	for termOf(f.Leader()) < to {
		f.Elect(map[bool]*nodetest.Node{true: other, false: one}[f.Leader() == one])
	}
}

func termOf(n *nodetest.Node) uint64    { return n.Running.Cluster().Leadership().Term }
func appliedOf(n *nodetest.Node) uint64 { return n.Running.Cluster().FSM().Applied() }

// expectSetAside checks that a alone gave way, and that the lost messages can still be read.
func (f *fork) expectSetAside(kept []*apipb.Message) {
	t := f.t
	awaitRepair(f.Cluster, f.a, "rejoin", 1)
	for _, n := range f.Nodes {
		want := map[bool]float64{true: 1}[n == f.a]
		got := []float64{n.Metric("ferry_divergences_total"), n.Metric("ferry_set_aside_histories"), n.Metric("ferry_corrections_total", "divergence")}
		if !slices.Equal(got, []float64{want, want, want}) {
			t.Fatalf("%s counts %v divergences, histories and corrections, not %v of each", n.Name, got, want)
		}
	}
	if lines := f.Logged("history has diverged"); len(lines) == 0 || !strings.Contains(lines[0], "[ERROR] "+f.a.Name) {
		t.Fatalf("the log has %q", lines)
	}
	expectAllFrom(t, f.Cluster, f.a, "g", kept)
	if topic := f.a.Topic("t"); topic.NextOffset != uint64(len(kept)) {
		t.Fatalf("want %d messages in %v", len(kept), topic)
	}
	f.readSetAside()
}

// readSetAside does as the manual says, while the cluster runs.
func (f *fork) readSetAside() {
	t := f.t
	aside, _ := filepath.Glob(filepath.Join(f.a.Dir, "set-aside", "*"))
	if len(aside) != 1 {
		t.Fatalf("set aside are %v", aside)
	}
	moved := filepath.Join(t.TempDir(), "moved")
	if err := os.Rename(aside[0], moved); err != nil {
		t.Fatal(err)
	}
	f.AwaitMetric("ferry_set_aside_histories", 0)
	recovered, err := recoverFolder(f.Cluster, moved, false)
	if err != nil || recovered.ClusterID == f.b.Running.Cluster().Identity().ClusterId {
		t.Fatalf("the recovery gave %+v, %v; want a cluster of its own", recovered, err)
	}
	apart := nodetest.Serve(t, moved, f.Now())
	expectAllFrom(t, apart, apart.Nodes[0], "reader", slices.Concat(f.shared, f.lost))
}

func TestLongDivergedNodeSetsItsHistoryAside(t *testing.T) {
	t.Parallel()
	ways := map[string]func(*nodetest.Node){"killed": (*nodetest.Node).Crash, "cut off": (*nodetest.Node).Isolate, "stopped": func(n *nodetest.Node) {
		n.Isolate()
		n.Stop()
	}}
	for way, lose := range ways {
		for _, others := range []string{"shorter", "longer", "compacted", "in an earlier term", "at the same index and term", "compacted in the same term"} {
			t.Run(way+"/"+others, func(t *testing.T) {
				f := newFork(t, func(_ string, tuning *cluster.Tuning) { tuning.TrailingBytes = 1 })
				if strings.HasSuffix(others, "term") {
					f.raiseTerm(termOf(f.a)+4, f.a, f.b)
					f.Elect(f.a)
					f.lost = nodetest.Messages("lost", 10)
				}
				f.sendLost()
				term, index := termOf(f.a), appliedOf(f.a)
				lose(f.a)
				f.startOthers()
				if strings.Contains(others, "same") {
					f.raiseTerm(term, f.b, f.c)
				}
				goal := map[string]uint64{"shorter": 0, "in an earlier term": 0, "longer": index + 3, "at the same index and term": index}
				kept := slices.Clone(f.shared)
				until, known := goal[others]
				for !known && appliedOf(f.Leader()) < index+5 || appliedOf(f.Leader()) < until {
					kept = append(kept, nodetest.Messages(fmt.Sprint("after", len(kept), "-"), 1)...)
					f.Leader().Send("t", kept[len(kept)-1])
				}
				if strings.HasPrefix(others, "compacted") {
					for _, n := range f.Reachable() {
						f.Eventually(func() error { return n.Running.Cluster().Checkpoint(f.Context()) })
					}
				}
				if f.a.Running == nil {
					f.a.Start()
				}
				f.a.Heal()
				f.expectSetAside(kept)
			})
		}
	}
}

func TestLongNodeThatWentBackInTimeGivesNoVote(t *testing.T) {
	f := newFork(t)
	f.c.Start()
	f.Leader().Send("t", nodetest.Messages("seen", 1)...)
	f.Verify()
	// Enough heartbeats for c to hear how far b has come.
	time.Sleep(time.Second)
	f.Elect(f.a)
	f.c.Stop()
	f.sendLost()
	f.a.Crash()
	f.b.Stop()
	f.revert()
	f.b.Start()
	f.c.Start()
	expectNoVote := func() {
		t.Helper()
		f.Eventually(func() error {
			if leadership := f.c.Running.Cluster().Leadership(); leadership.LeaderID != "" {
				t.Fatalf("a node that has forgotten helped to elect %+v", leadership)
			}
			if err := f.b.Running.Ready(); !strings.Contains(fmt.Sprint(err), "gone back in time") {
				return fmt.Errorf("its readiness is %w", err)
			}
			return nil
		})
	}
	expectNoVote()
	if status := f.c.Running.Cluster().Status(f.Context()); status.Nodes[1].Trouble != apipb.Trouble_TROUBLE_DIVERGED {
		t.Fatalf("the status is %v", status)
	}
	// It remembers, with nobody to tell it again.
	f.c.Isolate()
	f.b.Crash()
	f.b.Start()
	expectNoVote()
	f.c.Heal()
	for range 30 {
		time.Sleep(100 * time.Millisecond)
		expectNoVote()
	}

	id := idOf(f.b)
	f.a.Start()
	f.Eventually(f.b.Running.Ready)
	expectAllFrom(t, f.Cluster, f.b, "g", slices.Concat(f.shared, nodetest.Messages("seen", 1), f.lost))
	if idOf(f.b) != id || len(f.Logged("history has diverged")) > 0 {
		t.Fatal("a history was given up")
	}
}

func TestLongPairWithARevertedNodeElectsTheOther(t *testing.T) {
	c, sent := filled(t, 2)
	a, b := c.Nodes[0], c.Nodes[1]
	b.Stop()
	revert := copyOf(t, b)
	b.Start()
	c.Elect(a)
	later := nodetest.Messages("later", 3)
	a.Send("t", later...)
	c.Verify()
	time.Sleep(time.Second)
	b.Stop()
	a.Stop()
	revert()
	b.Start()
	a.Start()
	c.Eventually(b.Running.Ready)
	expectAllFrom(t, c, b, "g", slices.Concat(sent, later))
	if len(c.Logged("gone back in time")) == 0 {
		t.Fatal("nobody noticed")
	}
}

func TestLongRecoveredNodeForgetsHowFarItOnceCame(t *testing.T) {
	f := newFork(t)
	f.raiseTerm(termOf(f.a)+8, f.a, f.b)
	f.c.Start()
	f.Elect(f.a)
	f.sendLost()
	f.Verify()
	// Enough heartbeats for c to hear how far b has come.
	time.Sleep(time.Second)
	f.b.Crash()
	f.a.Crash()
	f.revert()
	f.b.Start()
	f.Eventually(func() error {
		if len(f.Logged("gone back in time")) == 0 {
			return errors.New("b has not been told")
		}
		return nil
	})
	f.b.Stop()
	f.c.Stop()
	_, err := recoverFolder(f.Cluster, f.b.Dir, false)
	check(t, err)
	f.b.Start()
	f.Elect(f.Join())
	time.Sleep(time.Second)
	if lines := f.Logged("gone back in time"); len(lines) != 1 {
		t.Fatalf("the lost history still counts: %q", lines)
	}
	expectAllFrom(t, f.Cluster, f.b, "g", f.shared)
}

func TestLongSettingAsideOutlivesACrash(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"marked", "moved"} {
		t.Run(step, func(t *testing.T) {
			f := newFork(t)
			f.sendLost()
			f.a.Crash()
			f.startOthers()
			dir, err := datadir.Open(f.a.Dir, datadir.Options{})
			check(t, err)
			check(t, dir.MarkDiverged("a test says so"))
			if step == "moved" {
				_, err = dir.Successor()
				check(t, err)
				identity, err := os.ReadFile(filepath.Join(f.a.Dir, "identity"))
				check(t, err)
				_, epoch := dir.Cluster()
				_, err = dir.Succeed(epoch, dir.Peers())
				check(t, err)
				for _, name := range []string{"identity", "identity.copy"} {
					check(t, os.WriteFile(filepath.Join(f.a.Dir, name), identity, 0o600))
				}
			}
			check(t, dir.Close())
			f.a.Start()
			awaitRepair(f.Cluster, f.a, "rejoin", 1)
			expectAllFrom(t, f.Cluster, f.a, "g", f.shared)
			f.readSetAside()
		})
	}
}

func TestLongDamagedHistoryThatHasDivergedIsKept(t *testing.T) {
	f := newFork(t)
	f.sendLost()
	f.a.Crash()
	f.startOthers()
	votes := filepath.Join("shard-0", "raft", "vote.db")
	check(t, os.Truncate(filepath.Join(f.a.Dir, votes), 100))
	f.a.Start()
	awaitRepair(f.Cluster, f.a, "rejoin", 1)
	kept, _ := filepath.Glob(filepath.Join(f.a.Dir, "set-aside", "*", votes))
	if found := f.a.Metric("ferry_divergences_total"); len(kept) != 1 || found != 1 {
		t.Fatalf("it counts %v divergences, and keeps %v", found, kept)
	}
}

func TestRemovedNodeThatHasDivergedSaysToKeepItsFolder(t *testing.T) {
	f := newFork(t)
	f.sendLost()
	f.a.Crash()
	f.startOthers()
	check(t, f.Leader().Running.Cluster().Remove(f.Context(), f.a.Name))
	dir, err := datadir.Open(f.a.Dir, datadir.Options{})
	check(t, err)
	check(t, errors.Join(dir.MarkDiverged("a test says so"), dir.Close()))
	f.a.Start()
	f.Eventually(func() error {
		if f.a.Failure() == nil {
			return errors.New("it has not given up")
		}
		return nil
	})
	if said := f.a.Failure().Error(); !strings.Contains(said, "only copy") {
		t.Fatalf("it says %q", said)
	}
	f.a.Stop()
}
