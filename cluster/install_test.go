package cluster_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// compacting keeps no more of the log than it must.
var compacting = cluster.Tuning{TrailingBytes: 1}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

// after returns a reader that calls then when it is first read, and goes on with rest.
func after(then func(), rest io.Reader) io.Reader {
	return io.MultiReader(readerFunc(func([]byte) (int, error) { then(); return 0, io.EOF }), rest)
}

func TestJoinerCatchesUpBySnapshot(t *testing.T) {
	r := newRig(t, 1, compacting)
	a := r.nodes[0]
	r.send(30, 100<<10)
	must(t, a.Checkpoint(r.ctx))
	r.send(3, 10)
	b := r.add("b")
	r.join(b)
	b.wantCorrections("snapshot", 1)
	r.audit(a, b)

	b.kill()
	b.start()
	r.transfer(b)
	r.audit(a, b)
}

// A leader is cut off with four entries that never commit, and returns after the
// others have compacted. Raft's own install would keep a tail that ends below the
// snapshot and later replicate it, and would loop on one that reaches the snapshot.
func TestStaleTailDoesNotSurviveAnInstall(t *testing.T) {
	t.Parallel()
	for name, sends := range map[string]int{"below the snapshot": 10, "past the snapshot": 0} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3, compacting)
			a := r.nodes[0]
			r.send(2, 10)
			restore := r.network.dropAppendsFrom(a)
			stale := r.fillLog(a, 4, 1<<20)
			r.network.isolate(a)
			restore()
			r.send(sends, 10)
			leader := r.leader()
			must(t, leader.Checkpoint(r.ctx))
			snapshot := leader.NewestSnapshot().Index
			if reaches := a.lastIndex() >= snapshot; reaches != (sends == 0) {
				t.Fatalf("the stale tail ends at %d and the snapshot is at %d", a.lastIndex(), snapshot)
			}
			r.network.heal()
			for _, outcome := range stale {
				wantFault(t, receive(r, outcome), apipb.Code_OUTCOME_UNKNOWN, "")
			}
			r.audit(r.nodes...)
			a.wantCorrections("snapshot", 1)
			if a.firstIndex() != snapshot+1 {
				t.Fatalf("the log starts at %d, after a snapshot at %d", a.firstIndex(), snapshot)
			}

			r.transfer(a)
			r.join(r.add("d"))
			r.audit(r.nodes...)
			if offset := r.propose(produce(1, "last")).Stored[0].GetOffset(); offset != uint64(2+sends) {
				t.Fatalf("the topic holds %d messages, want the %d that were acknowledged", offset, 2+sends)
			}
		})
	}
}

func TestCrashInTheMiddleOfAnInstall(t *testing.T) {
	r := newRig(t, 3, compacting)
	a, c := r.nodes[0], r.nodes[2]
	c.stop()
	r.send(10, 100<<10)
	must(t, a.Checkpoint(r.ctx))
	c.onLog.Store(new(func(deleting bool) error {
		if deleting {
			return errors.New("power cut")
		}
		return nil
	}))
	c.start()
	c.awaitFatal("reset the Raft log: power cut")
	c.stop()
	c.onLog.Store(nil)

	r.network.isolate(c)
	c.start()
	if snapshot := a.NewestSnapshot().Index; c.FSM().Applied() != snapshot || c.lastIndex() != 0 {
		t.Fatalf("started at entry %d with a log up to %d, want entry %d and no log", c.FSM().Applied(), c.lastIndex(), snapshot)
	}
	r.network.heal()
	r.audit(r.nodes...)
	c.wantCorrections("snapshot", 0)
}

func TestInterruptedTransferResumes(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{TrailingBytes: 1, SegmentBytes: 4 << 20})
	a := r.nodes[0]
	r.send(3, 1<<20)
	must(t, a.Checkpoint(r.ctx))
	b := r.add("b")
	const cutAt = 2 << 20
	staged := func() bool {
		parts, _ := filepath.Glob(filepath.Join(b.path, "shard-0", "state", "staging", "*.part"))
		for _, part := range parts {
			if info, err := os.Stat(part); err == nil && info.Size() == cutAt {
				return true
			}
		}
		return false
	}
	reached, reach := testkit.Gate(r.t)
	broken, breakLink := testkit.Gate(r.t)
	var resumedAt atomic.Int64
	var first sync.Once
	r.network.onStage.Store(new(func(header *peerpb.StageRequest, rest io.Reader) io.Reader {
		if strings.HasPrefix(header.File.Name, "commitlog/") {
			resumedAt.Store(header.File.Offset)
			first.Do(func() {
				rest = io.MultiReader(io.LimitReader(rest, cutAt), after(func() { reach(); <-broken }, iotest.ErrReader(errDropped)))
			})
		}
		return rest
	}))
	joining := b.Identity().Member
	joined := background(func() error { return a.Join(r.ctx, joining) })
	receive(r, reached)
	r.eventually("the first part is on disk", staged)
	a.wantRoles("a:leader b:learner")
	wantFault(t, b.Ready(), apipb.Code_UNAVAILABLE, "")
	r.send(1, 10)
	b.kill()
	breakLink()
	b.start()
	must(t, receive(r, joined))
	if resumedAt.Load() != cutAt {
		t.Fatalf("the transfer resumed at byte %d, want %d", resumedAt.Load(), cutAt)
	}
	r.audit(a, b)
}

func TestFileDamagedOnTheWayIsSentAgain(t *testing.T) {
	r := newRig(t, 1, compacting)
	r.send(3, 1000)
	must(t, r.nodes[0].Checkpoint(r.ctx))
	var transfers atomic.Int64
	r.network.onStage.Store(new(func(header *peerpb.StageRequest, rest io.Reader) io.Reader {
		if !strings.HasPrefix(header.File.Name, "commitlog/") || transfers.Add(1) > 1 {
			return rest
		}
		return readerFunc(func(buffer []byte) (int, error) {
			length, err := rest.Read(buffer)
			buffer[length/2] ^= 1
			return length, err
		})
	}))
	r.join(r.add("b"))
	r.audit(r.nodes...)
	if transfers.Load() != 2 {
		t.Fatalf("the segment was sent %d times, want 2", transfers.Load())
	}
}

func TestCompactionDoesNotOvertakeASlowInstall(t *testing.T) {
	r := newRig(t, 1, compacting)
	a := r.nodes[0]
	r.send(5, 10)
	must(t, a.Checkpoint(r.ctx))
	b := r.add("b")
	reached, reach := testkit.Gate(r.t)
	resumed, resume := testkit.Gate(r.t)
	r.network.onStage.Store(new(func(_ *peerpb.StageRequest, rest io.Reader) io.Reader {
		return after(func() { reach(); <-resumed }, rest)
	}))
	checkpoints := func() int {
		folders, err := os.ReadDir(filepath.Join(a.path, "shard-0", "state", "checkpoints"))
		must(t, err)
		return len(folders)
	}

	joined := background(func() error { return a.Join(r.ctx, b.Identity().Member) })
	receive(r, reached)
	for range 3 {
		r.send(20, 10)
		must(t, a.Checkpoint(r.ctx))
	}
	if got := checkpoints(); got != 2 {
		t.Fatalf("the leader keeps %d checkpoints, want the newest and the one on its way", got)
	}
	resume()
	must(t, receive(r, joined))
	r.audit(a, b)
	b.wantCorrections("snapshot", 1)

	must(t, a.Checkpoint(r.ctx))
	if a.firstIndex() != a.NewestSnapshot().Index || checkpoints() != 1 {
		t.Fatalf("after the catch-up the log starts at %d and %d checkpoints are kept", a.firstIndex(), checkpoints())
	}
}
