package replica

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestAppendsAreBoundedInBytes(t *testing.T) {
	r := newLoneRig(t, 3, options{})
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
	c.wantInstalls(0)
	if oversized.Load() > 0 {
		t.Fatalf("%d appends carried several entries and over 4 MiB", oversized.Load())
	}
}

func TestALearnersReplayOfTheLogIsCountedAndPaced(t *testing.T) {
	const backlog = 8 << 16
	r := newRig(t, 1, options{})
	var paced atomic.Int64
	r.nodes[0].SetPace(func(_ context.Context, bytes int) error {
		paced.Add(int64(bytes))
		return nil
	})
	r.send(8, backlog/8)
	learner := r.add("b")
	must(t, learner.Enter(r.ctx, "cluster", learner.bind))
	r.onLeader(func(leader *Leader) error { return leader.AddLearner(r.ctx, member.Learner(learner.self)) })
	r.eventually("the backlog has been paced", func() bool { return paced.Load() >= backlog })
	r.onLeader(func(leader *Leader) error {
		if copied := leader.Copied(learner.self.Id); copied < backlog {
			t.Errorf("%d bytes count as copied", copied)
		}
		return nil
	})
	r.send(2, appendBytes)
	r.awaitApplied(learner)
	if learner.wantInstalls(0); paced.Load() > 2*backlog {
		t.Fatalf("%d bytes were paced, so new entries were too", paced.Load())
	}
}

func TestDownFollowerPinsNothing(t *testing.T) {
	r := newRig(t, 3, options{sizes: Sizes{Checkpoint: 256 << 10, Trailing: 64 << 10}})
	a, c := r.nodes[0], r.nodes[2]
	var attempts atomic.Int64
	r.network.tapAppends(func(to string, _ *peerpb.AppendRequest, send func() error) error {
		err := send()
		if to == c.self.PeerAddress && err != nil {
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
	r.audit(r.nodes[:2]...)
	c.start()
	r.audit(r.nodes...)
	c.wantInstalls(1)
}

func TestSnapshotThatTheFollowerHoldsIsOnlyAcknowledged(t *testing.T) {
	r := newRig(t, 2, options{})
	a, b := r.nodes[0], r.nodes[1]
	offer := func(snapshot *peerpb.Snapshot, term uint64) *peerpb.InstallResponse {
		t.Helper()
		applied, last := b.machine.Applied(), b.lastIndex()
		answer, err := b.Handler().Install(r.ctx, &peerpb.InstallRequest{
			Leader: &peerpb.Sender{Id: a.self.Id, PeerAddress: a.self.PeerAddress}, Term: term, Snapshot: snapshot,
		})
		must(t, err)
		if len(answer.Lacks) > 0 || b.machine.Applied() != applied || b.lastIndex() != last {
			t.Fatalf("the offer got %v, and left entry %d applied of %d", answer, b.machine.Applied(), b.lastIndex())
		}
		return answer
	}
	// The follower stores what follows, but never learns that it is committed.
	r.awaitApplied(b)
	r.network.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		request.CommitIndex = 0
		return send()
	})
	r.send(3, 10)
	must(t, a.Checkpoints().Take(r.ctx))
	r.send(3, 10)
	snapshot, term := a.newestSnapshot(), a.Leadership().Term
	if !offer(snapshot, term).Success {
		t.Fatal("a snapshot whose entry is in the log was refused")
	}

	r.network.onAppend.Store(nil)
	b.stop()
	b.tuning = compacting
	b.start()
	r.awaitApplied(b)
	must(t, b.Checkpoints().Take(r.ctx))
	term = r.leader().Leadership().Term
	if b.firstIndex() <= snapshot.Index || !offer(snapshot, term).Success {
		t.Fatal("a snapshot older than the follower's own was refused")
	}
	b.wantInstalls(0)
	r.audit(a, b)
}

func TestFollowerThatCannotWriteAcknowledgesNothing(t *testing.T) {
	r := newRig(t, 2, options{})
	a, b := r.nodes[0], r.nodes[1]
	b.onLog.Store(new(func(bool) error { return errDisk }))
	outcome := r.sendInBackground(a, 10)
	b.awaitFatal(errDisk.Error())
	r.eventually("the leader has lost its majority", func() bool { return !a.Leadership().Local })
	if len(outcome) > 0 {
		t.Fatalf("the send returned %v with one copy of two", <-outcome)
	}
	b.stop()
	b.onLog.Store(nil)
	b.start()
	must(t, receive(r, outcome))
	r.audit(a, b)
}

func TestSlowFollowerDoesNotCostTheLeaderItsLease(t *testing.T) {
	r := newRig(t, 2, options{})
	a, b := r.nodes[0], r.nodes[1]
	changed := a.Leadership().Changed
	release := b.hangLog()
	outcome := r.sendInBackground(a, 10)
	select {
	case <-changed:
		t.Fatal("the leader stepped down")
	case <-time.After(3 * steady):
	}
	release()
	must(t, receive(r, outcome))
}
