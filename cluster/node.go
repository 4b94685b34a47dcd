package cluster

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// Node is one member of a cluster, or a node that waits to become one.
type Node struct {
	dir       *datadir.Dir
	self      *apipb.Member
	transport Transport
	logger    hclog.Logger
	metrics   *metrics.Set
	fatal     func(error)
	reopen    func(error)
	tuning    Tuning
	opened    time.Time
	// complaints is the logger for what may go wrong several times a second.
	complaints hclog.Logger

	store     *raftstore.Store
	fsm       *fsm.FSM
	machine   *machine
	inFlight  *proposal.Table
	shelf     *shelf
	clock     *clock
	disk      *disk
	addresses addressBook
	contacts  *contacts
	progress  progress
	disputes  *disputes
	witness   *witness

	// The locks, in the order in which they are taken. Staging and membership
	// are never held together.
	staging    *staging
	membership semaphore
	// lifecycle covers starting and stopping Raft, and each checkpoint.
	lifecycle semaphore
	// rewriting keeps a checkpoint from being captured during a compaction, which
	// it would then wait for while keyed writes pile up in memory.
	rewriting sync.Mutex
	// publishing covers replacing the view, and is taken on Raft's goroutine.
	publishing sync.Mutex

	// instance is nil while Raft is not running.
	instance atomic.Pointer[instance]
	view     atomic.Pointer[view]
	failure  atomic.Pointer[error]
	stalled  atomic.Bool
	leaving  atomic.Bool
	// disowned says that a leader has denied that this node is a member.
	disowned atomic.Bool
	// These three are explained in succession.go.
	heard, stood atomic.Pointer[time.Time]
	gaveUp       atomic.Bool
	// damaged says that the node runs on with files that it knows to be damaged.
	damaged  atomic.Bool
	suspects suspects

	checkpointDue signal
	// ctx ends when Close has handed over leadership.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	close      func() error
}

// Open recovers the node's state and, if it has a cluster, rejoins it. If it fails
// for damaged files or a diverged history, NeedsRepair says so.
func Open(config Config) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	config.Metrics.SetAside.Set(float64(config.Dir.CountSetAside()))
	if config.Dir.IsSetAside() {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "it holds a history that was set aside; to read it, first run `ferry cluster recover` on it")
	}
	if reason, diverged := config.Dir.Diverged(); diverged {
		return nil, &divergedError{reason}
	}
	if err := examine(config.Dir, smallestFirst); err != nil {
		return nil, err
	}
	opened, err := open(config, opening{})
	if err != nil && !NeedsRepair(err) {
		// One wrong bit can pass for a newer format, or for anything else.
		if found, damaged := errors.AsType[*damageError](examine(config.Dir, everyFile)); damaged {
			err = found
		}
	}
	return opened, err
}

// opening is what Repair has to tell a node.
type opening struct {
	// unrepaired is the damaged files that it must live with for now.
	unrepaired []fsm.File
	// These say why the node's history has just been set aside.
	recovered, diverged bool
}

func open(config Config, how opening) (_ *Node, err error) {
	n := &Node{
		dir: config.Dir, self: config.member(), transport: config.Transport,
		logger: config.Logger, metrics: config.Metrics, fatal: config.Fatal, reopen: config.Reopen, tuning: config.Tuning,
		staging: &staging{lock: newSemaphore()}, membership: newSemaphore(), lifecycle: newSemaphore(),
		inFlight: proposal.NewTable(), checkpointDue: newSignal(), complaints: newQuietLogger(config.Logger),
	}
	n.contacts = newContacts(n.dir, n.complaints, n.tuning)
	n.disputes, n.witness = &disputes{node: n, raised: newSignal()}, &witness{node: n, asked: make(chan struct{})}
	n.suspects.raised = newSignal()
	n.setDamaged(len(how.unrepaired) > 0)
	n.hear()
	n.clock = newClock(n.self.Id, n.tuning.Clock)
	n.view.Store(newView(Leadership{}, nil))
	if n.disk, err = openDisk(n); err != nil {
		return nil, err
	}
	openStorage := n.openStorage
	if n.dir.Restored() {
		openStorage = n.openRestored
	}
	if err := openStorage(how); err != nil {
		return nil, errors.Join(err, n.disk.close())
	}
	n.noteRewrite(n.dir.Mend())
	n.opened = time.Now()
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.close = sync.OnceValue(n.shutDown)
	if n.clusterID() != "" {
		if err := n.startRaft(); err != nil {
			return nil, errors.Join(err, n.Close())
		}
	}
	n.background.Go(n.checkpointWhenDue)
	n.background.Go(n.keepUp)
	n.background.Go(n.watchDisk)
	n.background.Go(n.tendDisk)
	n.background.Go(n.watchClock)
	n.background.Go(n.announceWhenNeeded)
	n.background.Go(n.watchLeader)
	n.background.Go(n.scrubWhenDue)
	n.background.Go(func() { n.tendDamage(how.unrepaired) })
	n.background.Go(n.rejoin)
	n.background.Go(n.tendHistory)
	n.background.Go(n.disputes.settle)
	n.transport.Attach(service{n}, n.route)
	n.background.Go(n.witness.askPeers)
	return n, nil
}

func (n *Node) openStorage(how opening) (err error) {
	n.store, err = raftstore.Open(raftstore.Config{
		Layout:   raftLayout(n.dir, n.tuning),
		Fresh:    n.clusterID() == "",
		Fail:     n.fail,
		Conflict: func(from uint64) error { return n.machine.conflict(from) },
		Storing:  n.giveHeadStart,
		Synced:   func(took time.Duration) { n.metrics.FsyncDuration.Observe(took.Seconds()) },
		WrapLog:  n.tuning.wrapLog,
	})
	if err != nil {
		return err
	}
	snapshot := n.store.Snapshots.Newest()
	n.fsm, err = fsm.Open(fsm.Config{
		Dir: string(stateFolder(n.dir)), Manifest: snapshot.Manifest, InFlight: n.inFlight,
		Logger: n.logger, Metrics: n.metrics, SegmentBytes: n.tuning.SegmentBytes, Disk: n.tuning.Disk, KeyedWrite: n.tuning.KeyedWrite,
		Suspect: n.suspect, Salvage: filepath.Join(n.dir.DamagedShardPath(), stateName), Recovered: how.recovered, Diverged: how.diverged,
		MemoryBytes: n.tuning.MemoryBytes, Reserve: n.dir.Reserve(),
	})
	if err != nil {
		return errors.Join(err, n.store.Close())
	}
	n.machine = &machine{node: n}
	n.shelf = &shelf{node: n, loans: map[*loan]struct{}{}}
	if err := errors.Join(n.machine.resume(snapshot), inferCommitted(n.store)); err != nil {
		return errors.Join(err, n.fsm.Close(), n.store.Close())
	}
	return nil
}

const stateName = "state"

func raftPath(dir *datadir.Dir) string { return filepath.Join(dir.ShardPath(), "raft") }

func raftLayout(dir *datadir.Dir, tuning Tuning) raftstore.Layout {
	return raftstore.Layout{Dir: raftPath(dir), Bolt: dir.RaftLog() == datadir.BoltLog, SegmentBytes: max(tuning.SegmentBytes, 0), Reserve: dir.Reserve()}
}

func stateFolder(dir *datadir.Dir) fsm.Folder {
	return fsm.Folder(filepath.Join(dir.ShardPath(), stateName))
}

// Close hands over leadership if it can, and takes a final checkpoint so that the
// next start has nothing to replay.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() error {
	n.leaving.Store(true)
	n.resign()
	n.cancel()
	// Both stay held, so whatever arrives from now on ends with n.ctx.
	n.staging.lock.hold()
	n.lifecycle.hold()
	n.stopRaft()
	n.background.Wait()
	var err error
	if n.failed() == nil {
		n.notePeers()
		err = n.checkpoint()
	}
	closeErr := errors.Join(n.fsm.Close(), n.store.Close(), n.disk.close())
	if n.failed() != nil {
		// Fatal has had the cause, and these errors only repeat it.
		return err
	}
	return closeErr
}

// FSM returns the state machine, for reading. It is the same for the Node's life.
func (n *Node) FSM() *fsm.FSM { return n.fsm }

// Identity describes the node, member or not.
func (n *Node) Identity() *apipb.Identity {
	return &apipb.Identity{Member: n.self.CloneVT(), ClusterId: n.clusterID()}
}

func (n *Node) clusterID() string {
	id, _ := n.dir.Cluster()
	return id
}

// fail silences the node for good: once it returns, nothing more is sent, answered
// or applied. Any goroutine may call it, Raft's included.
func (n *Node) fail(cause error) {
	why, report := "after a storage failure", n.fatal
	if n.reopen != nil && NeedsRepair(cause) {
		why, report = "to repair itself", n.reopen
	}
	if HasDiverged(cause) {
		why = "to set its history aside"
	}
	failure := fault.New(apipb.Code_UNAVAILABLE, "node %q has stopped %s: %v", n.self.Name, why, cause)
	if !n.failure.CompareAndSwap(nil, &failure) {
		return
	}
	n.logger.Error("stopping "+why, "error", cause)
	n.publish()
	if running := n.instance.Load(); running != nil {
		running.interrupt()
	}
	report(cause)
}

func (n *Node) failed() error {
	if failure := n.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// running returns Raft's instance, or why there is none.
func (n *Node) running() (*instance, error) {
	if err := n.failed(); err != nil {
		return nil, err
	}
	if running := n.instance.Load(); running != nil {
		return running, nil
	}
	switch {
	case n.ctx.Err() != nil:
		return nil, n.errClosed()
	case n.clusterID() == "":
		return nil, fault.New(apipb.Code_UNAVAILABLE,
			"node %q is not part of a cluster yet; run `ferry cluster init` on it, or `ferry cluster join` on a member", n.self.Name)
	default:
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q is loading its state", n.self.Name)
	}
}

func (n *Node) errClosed() error {
	return fault.New(apipb.Code_UNAVAILABLE, "node %q is shutting down", n.self.Name)
}

const busyLifecycle = "a checkpoint"

// acquire takes one of the node's long-held locks, unless the node or ctx ends first.
func (n *Node) acquire(ctx context.Context, lock semaphore, holder string) error {
	select {
	case lock <- struct{}{}:
	case <-n.ctx.Done():
		return n.errClosed()
	case <-ctx.Done():
		return fault.New(apipb.Code_UNAVAILABLE, "node %q is still busy with %s; try again", n.self.Name, holder)
	}
	err := n.failed()
	if err == nil && n.ctx.Err() != nil {
		err = n.errClosed()
	}
	if err != nil {
		lock.release()
	}
	return err
}
