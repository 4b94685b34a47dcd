package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var errDisk = errors.New("input/output error")

// faultyDisk is the commit log's disk. Apply allocates, and a checkpoint syncs.
type faultyDisk struct {
	commitlog.SystemDisk
	onAllocate, onSync atomic.Pointer[func() error]
}

func (d *faultyDisk) Allocate(file *os.File, size int64) error {
	if hook := d.onAllocate.Load(); hook != nil {
		if err := (*hook)(); err != nil {
			return err
		}
	}
	return d.SystemDisk.Allocate(file, size)
}

func (d *faultyDisk) Sync(path string, mapping []byte) error {
	if hook := d.onSync.Load(); hook != nil {
		return (*hook)()
	}
	return d.SystemDisk.Sync(path, mapping)
}

// hang blocks apply when it next needs a segment.
func (d *faultyDisk) hang(r *rig) (release func()) {
	released, release := testkit.Gate(r.t)
	d.onAllocate.Store(new(func() error { <-released; return nil }))
	return release
}

func TestRestartOfAllLosesNothing(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{CheckpointBytes: 300 << 10, TrailingBytes: 100 << 10})
	r.send(25, 20<<10)
	r.awaitApplied(r.nodes...)
	for _, n := range r.nodes {
		n.Kill()
	}
	for _, n := range r.nodes {
		n.stop()
		n.start()
		n.wantCorrections("crash", 1)
	}
	r.send(5, 10)
	r.audit(r.nodes...)

	for _, n := range r.nodes {
		n.stop()
	}
	for _, n := range r.nodes {
		n.start()
		n.wantCorrections("crash", 0)
	}
	r.audit(r.nodes...)
}

func TestLeaderServesOnlyOnceItHasReplayed(t *testing.T) {
	disk := &faultyDisk{}
	r := newRig(t, 1, cluster.Tuning{Disk: disk})
	a := r.nodes[0]
	r.send(3, 10)
	acknowledged := a.FSM().Applied()
	a.kill()
	release := disk.hang(r)
	a.start()
	r.eventually("it has proposed its barrier", func() bool { return a.lastIndex() >= acknowledged+2 })
	wantFault(t, a.Ready(), apipb.Code_UNAVAILABLE, "catching up")
	_, err := a.Propose(r.ctx, barrier())
	wantFault(t, err, apipb.Code_NOT_LEADER, "")
	release()
	if applied := r.leader().FSM().Applied(); applied <= acknowledged {
		t.Fatalf("it serves at entry %d, having acknowledged %d", applied, acknowledged)
	}
}

func TestStorageFailureSilencesTheNode(t *testing.T) {
	t.Parallel()
	fails := new(func() error { return errDisk })
	for name, provoke := range map[string]func(*rig, *node, *faultyDisk) error{
		"Raft log": func(r *rig, a *node, _ *faultyDisk) error {
			a.onLog.Store(new(func(bool) error { return errDisk }))
			return r.sendVia(r.ctx, a.Node, r.newID(), 10)
		},
		"apply": func(r *rig, a *node, disk *faultyDisk) error {
			disk.onAllocate.Store(fails)
			return r.sendVia(r.ctx, a.Node, r.newID(), 2<<20)
		},
		"checkpoint": func(r *rig, a *node, disk *faultyDisk) error {
			disk.onSync.Store(fails)
			return a.Checkpoint(r.ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := &faultyDisk{}
			r := newRig(t, 1, cluster.Tuning{Disk: disk})
			a := r.nodes[0]
			r.send(3, 10)
			if provoke(r, a, disk) == nil {
				t.Fatal("the failure was acknowledged as a success")
			}
			a.awaitFatal(errDisk.Error())
			// The disk's recovery must not bring the node back.
			a.onLog.Store(nil)
			disk.onAllocate.Store(nil)
			disk.onSync.Store(nil)
			wantFault(t, r.sendVia(r.ctx, a.Node, r.newID(), 10), apipb.Code_NOT_LEADER, "storage failure")
			wantFault(t, a.Ready(), apipb.Code_UNAVAILABLE, errDisk.Error())
			wantFault(t, a.Checkpoint(r.ctx), apipb.Code_UNAVAILABLE, "storage failure")
			a.stop()
			a.start()
			r.audit(a)
		})
	}
}

func TestFailedWriteOfTheKeyedStoreStopsTheNode(t *testing.T) {
	r := newRig(t, 1, cluster.Tuning{})
	a := r.nodes[0]
	r.send(3, 10)
	must(t, a.Checkpoint(r.ctx))
	must(t, os.RemoveAll(filepath.Join(a.path, "shard-0", "state", "keyed")))
	r.send(1, 10)
	if receive(r, background(func() error { return a.Checkpoint(r.ctx) })) == nil {
		t.Fatal("the checkpoint passed for a success")
	}
	a.awaitFatal("no such file")
	a.stop()
	a.start()
	r.audit(a)
}

func TestDamagedNodeRefusesToStart(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	logOf := func(n *node) string {
		segments, err := filepath.Glob(filepath.Join(n.path, "shard-0", "raft", "log", "*.seg"))
		must(t, err)
		return segments[len(segments)-1]
	}
	c.stop()
	shorter, err := os.ReadFile(logOf(c))
	must(t, err)
	c.start()
	r.propose(produce(10, "needle"))
	r.awaitApplied(c)
	c.kill()
	whole, err := os.ReadFile(logOf(c))
	must(t, err)

	must(t, os.WriteFile(logOf(c), bytes.ReplaceAll(whole, []byte("needle"), []byte("noodle")), 0o600))
	wantFault(t, c.tryStart(), apipb.Code_DAMAGED, "raft/log is damaged")
	must(t, os.WriteFile(logOf(c), shorter, 0o600))
	wantFault(t, c.tryStart(), apipb.Code_DAMAGED, "once reached")
	must(t, os.RemoveAll(filepath.Join(c.path, "shard-0")))
	wantFault(t, c.tryStart(), apipb.Code_DAMAGED, "may have lost what it acknowledged")
	r.audit(a, b)
}

func TestVerifyFindsADamagedReplica(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	r.send(1, 1000)
	r.audit(a, b)
	segments, err := filepath.Glob(filepath.Join(b.path, "shard-0", "state", "commitlog", "*"))
	must(t, err)
	file, err := os.OpenFile(segments[0], os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte{'y'}, 500)
	must(t, errors.Join(err, file.Close()))
	verdict, err := a.Verify(r.ctx)
	must(t, err)
	if verdict.Ok || verdict.Replicas[0].Hash == "" || verdict.Replicas[1].Error == "" {
		t.Fatalf("got %v", verdict)
	}
}

// The seed picks the faults, but the timing is the machine's, so runs differ.
func TestLongRandomFaultsLoseNothing(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{ElectionTimeout: 250 * time.Millisecond, CheckpointBytes: 64 << 10, TrailingBytes: 8 << 10})
	ctx, stopSending := context.WithCancel(r.ctx)
	var targets [3]atomic.Pointer[cluster.Node]
	var senders sync.WaitGroup
	var acknowledged atomic.Int64
	defer senders.Wait()
	defer stopSending()
	for i, n := range r.nodes {
		targets[i].Store(n.Node)
		for range 2 {
			senders.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
					if err := r.sendVia(ctx, targets[i].Load(), r.newID(), 2<<10); err == nil {
						acknowledged.Add(1)
					} else if !fault.Transient(err) {
						t.Errorf("a send failed with %v", err)
					}
				}
			})
		}
	}
	progress := func() {
		goal := acknowledged.Load() + 40
		r.eventually("sends are acknowledged", func() bool { return acknowledged.Load() >= goal })
	}
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for range 10 {
		victim := r.nodes[random.IntN(3)]
		if random.IntN(2) == 0 {
			victim = r.leader()
		}
		switch random.IntN(4) {
		case 0:
			victim.kill()
		case 1:
			victim.stop()
		case 2:
			r.network.isolate(victim)
		case 3:
			_, _ = r.leader().Transfer(r.ctx, victim.name) // It may be refused.
		}
		progress()
		r.network.heal()
		for i, n := range r.nodes {
			if n.Node == nil {
				n.start()
				targets[i].Store(n.Node)
			}
		}
	}
	stopSending()
	senders.Wait()
	r.audit(r.nodes...)
}

// appendAlone kills the leader of a two-node cluster, and returns an append of one entry for the
// follower, from another leader.
func appendAlone(r *rig, entry func(last, term uint64) raft.Log) (*node, *peerpb.AppendRequest) {
	b := r.nodes[1]
	r.awaitApplied(b)
	term, last := b.Leadership().Term, b.lastIndex()
	r.nodes[0].kill()
	next := entry(last, term)
	raftstore.SetChecksum(&next)
	return b, &peerpb.AppendRequest{
		Leader: &peerpb.Sender{Id: datadir.NewID(), PeerAddress: "other:1"}, History: &peerpb.History{},
		Term: next.Term, PreviousIndex: next.Index - 1, PreviousTerm: term, CommitIndex: next.Index,
		Entries: []*peerpb.Entry{{Index: next.Index, Term: next.Term, Data: next.Data, Seal: next.Extensions}},
	}
}

func TestUnknownCommandIsFatal(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	b, request := appendAlone(r, func(last, term uint64) raft.Log {
		return raft.Log{Index: last + 1, Term: term + 1, Data: []byte{0xff, 0xff}}
	})
	_, _ = b.Service().Append(r.ctx, request) // The answer races with apply.
	b.awaitFatal("apply entr")
}

func TestANodeThatRefusesALeaderReportsDivergence(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	b, request := appendAlone(r, func(last, term uint64) raft.Log { return raft.Log{Index: last, Term: term + 1} })
	_, err := b.Service().Append(r.ctx, request)
	wantFault(t, err, apipb.Code_UNAVAILABLE, "another history")
	// The old leader's last append may still be on its way, so the refused one calls again.
	r.eventually("the node reports it", func() bool {
		_, _ = b.Service().Heartbeat(r.ctx, &peerpb.HeartbeatRequest{Leader: request.Leader, Term: request.Term})
		return b.Status(r.ctx).Nodes[1].Trouble == apipb.Trouble_TROUBLE_DIVERGED
	})
}
