package cluster

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

func TestClockEstimates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClock("a", time.Now)
		c.setVoters(servers{{ID: "a"}, {ID: "b"}, {ID: "c"}})
		hear := func(offsetMillis int64, delay time.Duration, ids ...string) {
			asked, read := time.Now(), time.Now().UnixMilli()+offsetMillis
			time.Sleep(delay)
			for _, id := range ids {
				c.sample(id, read, asked)
			}
		}
		want := func(why string, offsetMillis int64, settled bool) {
			t.Helper()
			if got := c.asLeader() - time.Now().UnixMilli(); got != offsetMillis || c.settled() != settled {
				t.Fatalf("%s: off by %d ms, settled %v", why, got, c.settled())
			}
		}
		want("alone", 0, false)
		hear(-5000, 0, "learner", "b")
		want("two that disagree", -5000, false)
		hear(250, 0, "b", "c")
		want("within the tolerance", 0, true)
		hear(251, 0, "b", "c")
		want("past the tolerance", 251, true)
		hear(0, 0, "b", "c")
		want("put right", 0, true)
		hear(0, 3*time.Second, "b", "c")
		want("slow answers", 0, true)
		hear(9000, 0, "b", "c")
		time.Sleep(sampleLife)
		want("old readings", 0, false)
	})
}

func TestProgressAllowsLagButNotFallingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p progress
		for i, step := range []struct {
			after           time.Duration
			applied, leader uint64
			caughtUp        bool
		}{
			{0, 5, 0, false},
			{0, 5, 100, false},
			{time.Second, 50, 150, false},
			{time.Second, 100, 200, false},
			{time.Second / 2, 200, 210, true},
			{time.Second / 2, 205, 220, true},
			{time.Second, 205, 230, false},
			{0, 230, 230, true},
			{time.Minute, 230, 900, false},
		} {
			time.Sleep(step.after)
			if p.compare(step.applied, step.leader, time.Second); p.caughtUp() != step.caughtUp {
				t.Fatalf("step %d: caught up is %v", i, p.caughtUp())
			}
		}
	})
}

func TestRepeatedComplaintsAreHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output bytes.Buffer
		logger := newQuietLogger(hclog.New(&hclog.LoggerOptions{Output: &output}))
		for range 150 {
			logger.Error("peer is down")
			time.Sleep(time.Second)
		}
		if lines := strings.Count(output.String(), "\n"); lines != 3 {
			t.Fatalf("150 seconds of complaints made %d lines, want 3", lines)
		}
	})
}

type stuckMachine struct {
	raft.MockFSM
	entered, release chan struct{}
}

func (m *stuckMachine) Apply(*raft.Log) any {
	close(m.entered)
	<-m.release
	return nil
}

// This also shows when a new version of Raft drops the field that await sets.
func TestFuturesAreReleasedWhenTheInstanceStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := raft.DefaultConfig()
		config.LocalID, config.Logger = "a", hclog.NewNullLogger()
		stores, machine := raft.NewInmemStore(), &stuckMachine{entered: make(chan struct{}), release: make(chan struct{})}
		address, transport := raft.NewInmemTransport("")
		r, err := raft.NewRaft(config, machine, stores, stores, raft.NewInmemSnapshotStore(), transport)
		if err == nil {
			err = r.BootstrapCluster(raft.Configuration{Servers: servers{{ID: "a", Address: address}}}).Error()
		}
		if err != nil {
			t.Fatal(err)
		}
		<-r.LeaderCh()
		future := r.Apply(nil, 0)
		<-machine.entered
		stopped := &instance{stopping: make(chan struct{})}
		close(stopped.stopping)
		shutdown := r.Shutdown()
		if err := stopped.await(future); !errors.Is(err, raft.ErrRaftShutdown) {
			t.Errorf("got %v", err)
		}
		close(machine.release)
		_ = shutdown.Error()
	})
}
