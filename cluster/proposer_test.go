package cluster_test

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// fillLog leaves a leader that cannot commit with count more entries in its log.
func (r *rig) fillLog(leader *node, count, bodyBytes int) (outcomes []<-chan error) {
	r.t.Helper()
	for range count {
		before := leader.lastIndex()
		outcomes = append(outcomes, r.sendInBackground(leader, bodyBytes))
		r.eventually("the entry is in the leader's log", func() bool { return leader.lastIndex() > before })
	}
	return outcomes
}

func TestThreeNodesReplicate(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(20, 100)
	r.audit(a, b, c)
	for _, n := range r.nodes {
		must(t, n.Ready())
		n.wantRoles("a:leader b:follower c:follower")
		if got := n.Leadership(); got.LeaderID != a.id() || got.LeaderAddress != a.address || got.Local != (n == a) {
			t.Fatalf("node %s sees %+v", n.name, got)
		}
	}
	_, err := b.Propose(r.ctx, barrier())
	wantFault(t, err, apipb.Code_NOT_LEADER, `"b"`)
	_, err = a.Propose(r.ctx, &statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "absent"}}})
	wantFault(t, err, apipb.Code_TOPIC_NOT_FOUND, "absent")
}

func TestWaitingRequestsShareAnEntry(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{})
	a := r.nodes[0]
	before, writing := a.lastIndex(), make(chan struct{}, 2)
	released, release := r.gate()
	a.onLog.Store(new(func(bool) error { writing <- struct{}{}; <-released; return nil }))
	outcomes := []<-chan error{r.sendInBackground(a, 10)}
	receive(r, writing)
	for range 100 {
		outcomes = append(outcomes, r.sendInBackground(a, 10))
	}
	abandoned, abandon := context.WithCancel(r.ctx)
	gaveUp := background(func() error { return r.sendVia(abandoned, a.Node, "abandoned", 10) })
	r.eventually("all are queued", func() bool { return a.Queued() == 101 })
	abandon()
	wantFault(t, receive(r, gaveUp), apipb.Code_OUTCOME_UNKNOWN, "")
	a.onLog.Store(nil)
	release()
	for _, outcome := range outcomes {
		must(t, receive(r, outcome))
	}
	if entries := a.lastIndex() - before; entries != 2 {
		t.Fatalf("101 requests took %d entries, want 2", entries)
	}
	if r.propose(produce(10, "abandoned")).Stored[0].Duplicate {
		t.Fatal("a request was proposed after its caller had given up")
	}
}

func TestLeaderRefusesMoreThanItsBudget(t *testing.T) {
	r := newLoneRig(t, 1, cluster.Tuning{})
	a := r.nodes[0]
	wantFault(t, r.sendVia(r.ctx, a.Node, "huge", 10<<20), apipb.Code_REQUEST_TOO_LARGE, "limit")

	// Eight of these leave less than 4 KiB of the 64 MiB.
	const bodyBytes = 8<<20 - 1000
	release := a.hangLog()
	outcomes := make(chan error, 9)
	for range 9 {
		go func() { outcomes <- r.sendVia(r.ctx, a.Node, "same", bodyBytes) }()
	}
	wantFault(t, receive(r, outcomes), apipb.Code_OVERLOADED, "nothing was done")
	other := background(func() error {
		_, err := a.Propose(r.ctx, &statepb.Command{RequestId: make([]byte, 8<<10), Kind: barrier().Kind})
		return err
	})
	r.eventually("a command that is no send gets in", func() bool { return a.HeldBytes() > 64<<20 || len(other) > 0 })
	release()
	must(t, receive(r, other))
	for range 8 {
		must(t, receive(r, outcomes))
	}
	must(t, r.sendVia(r.ctx, a.Node, "same", bodyBytes))
}

func TestAppendsAreBoundedInBytes(t *testing.T) {
	r := newLoneRig(t, 3, cluster.Tuning{})
	c := r.nodes[2]
	var oversized atomic.Int64
	r.network.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		if len(request.Entries) > 1 && request.SizeVT() > 4<<20 {
			oversized.Add(1)
		}
		return send()
	})
	c.stop()
	r.send(3, 10)
	r.send(2, limits.RequestBytes)
	r.send(5, 1<<20)
	c.start()
	r.audit(r.nodes...)
	c.wantCorrections("snapshot", 0)
	if oversized.Load() > 0 {
		t.Fatalf("%d appends carried several entries and over 4 MiB", oversized.Load())
	}
}

func TestOverwrittenEntriesAreCorrected(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a := r.nodes[0]
	r.send(3, 10)
	r.network.dropAppendsFrom(a)
	inLog := r.fillLog(a, 1, 10)[0]
	queued := r.sendInBackground(a, 10)
	r.eventually("the second request is queued", func() bool { return a.Queued() == 1 })
	changed := a.Leadership().Changed
	r.network.isolate(a)
	wantFault(t, receive(r, queued), apipb.Code_NOT_LEADER, "")
	receive(r, changed)
	r.send(3, 10)
	if len(inLog) > 0 {
		t.Fatalf("the caller was released before its entry's fate was known: %v", <-inLog)
	}
	r.network.onAppend.Store(nil)
	r.network.heal()
	wantFault(t, receive(r, inLog), apipb.Code_OUTCOME_UNKNOWN, "conflict")
	r.audit(r.nodes...)
	a.wantCorrections("conflict", 1)

	// Nothing of the old term may hold up the new one.
	r.transfer(a)
	must(t, r.sendVia(r.ctx, a.Node, r.newID(), 10))
	if offset := r.propose(produce(1, "last")).Stored[0].GetOffset(); offset != 7 {
		t.Fatalf("the topic holds %d messages, want the 7 that were acknowledged", offset)
	}
}

func TestDeposedLeaderReportsTheTrueResult(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	leaderID := a.id()
	r.network.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		if err := send(); err != nil || request.Leader.Id != leaderID {
			return err
		}
		return errDropped
	})
	outcome := r.fillLog(a, 1, 10)[0]
	r.eventually("the followers have the entry", func() bool { return min(b.lastIndex(), c.lastIndex()) == a.lastIndex() })
	r.network.isolate(a)
	r.send(1, 10)
	r.network.heal()
	must(t, receive(r, outcome))
	r.audit(a, b, c)
	a.wantCorrections("conflict", 0)
}

func TestStoppingReleasesRequestsInFlight(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a := r.nodes[0]
	r.network.dropAppendsFrom(a)
	outcome := r.fillLog(a, 1, 10)[0]
	a.Kill()
	wantFault(t, receive(r, outcome), apipb.Code_OUTCOME_UNKNOWN, "")
}

func TestDownFollowerPinsNothing(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{CheckpointBytes: 256 << 10, TrailingBytes: 64 << 10})
	a, c := r.nodes[0], r.nodes[2]
	var attempts atomic.Int64
	r.network.tapAppends(func(to string, _ *peerpb.AppendRequest, send func() error) error {
		err := send()
		if to == c.address && err != nil {
			attempts.Add(1)
		}
		return err
	})
	had := c.lastIndex()
	c.kill()
	r.network.awaitAppends(r, 12)
	if attempts.Load() > 2 {
		t.Fatalf("one outage counted as %d failures, each of which doubles Raft's pause", attempts.Load())
	}
	r.send(60, 16<<10)
	r.eventually("the leader compacts by itself", func() bool { return a.firstIndex() > had+20 })
	a.wantRoles("a:leader b:follower c:down")
	r.audit(r.nodes[:2]...)
	c.start()
	r.audit(r.nodes...)
	c.wantCorrections("snapshot", 1)
}

func TestIdleClusterWritesNothing(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	r.send(1, 10)
	r.awaitApplied(r.nodes...)
	modified := func() map[string]time.Time {
		times := map[string]time.Time{}
		for _, n := range r.nodes {
			must(t, filepath.Walk(filepath.Join(n.path, "shard-0", "raft"), func(path string, info fs.FileInfo, err error) error {
				if err == nil {
					times[path] = info.ModTime()
				}
				return err
			}))
		}
		return times
	}
	for _, n := range r.nodes {
		for _, other := range r.nodes {
			r.eventually("the heartbeats have told of the last entry", func() bool { return n.HasNoted(other.id()) })
		}
		must(t, n.Checkpoint(r.ctx))
	}
	before := modified()
	r.network.awaitAppends(r, 16)
	for _, n := range r.nodes {
		must(t, n.Checkpoint(r.ctx))
	}
	if after := modified(); !maps.Equal(before, after) {
		t.Fatalf("files changed from\n%v\nto\n%v", before, after)
	}
}
