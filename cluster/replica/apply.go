package replica

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/proposal"
)

// applier is the state machine as Raft sees it. Use StateMachine.Applied for how far apply
// has come: Raft's own applied index only means queued.
type applier struct {
	*core
	// mu keeps a checkpoint's capture between two batches.
	mu       sync.Mutex
	activity raftstore.Activity
	// position is the snapshot, less its manifest, that could be taken once the
	// current batch is applied.
	position      atomic.Pointer[raftstore.Snapshot]
	checkpointDue lifecycle.Signal
	// checkpointBytes is how much brings on the next checkpoint.
	checkpointBytes atomic.Int64
}

var errNotRaftsJob = errors.New("snapshots are taken and installed outside Raft")

func newApplier(c *core) *applier {
	a := &applier{core: c, checkpointDue: lifecycle.NewSignal()}
	a.checkpointBytes.Store(c.sizes.nextCheckpoint())
	return a
}

// resume moves to a snapshot that the state machine has loaded. Raft would trust the index
// unchecked, and skip or repeat entries if the two disagreed.
func (a *applier) resume(snapshot *raftstore.Snapshot) error {
	if applied := a.machine.Applied(); applied != snapshot.Index {
		return fmt.Errorf("the snapshot is of entry %d, but the state that it names is at entry %d", snapshot.Index, applied)
	}
	position := *snapshot
	position.Manifest = nil
	a.position.Store(&position)
	return nil
}

// ApplyBatch implements raft.BatchingFSM. Its responses are empty: only the state machine
// completes a request, so no failure here can pass for success.
func (a *applier) ApplyBatch(batch []*raft.Log) []any {
	if a.life.Failed() == nil {
		if err := a.apply(batch); err != nil {
			a.life.Fail(fmt.Errorf("apply entries %d to %d: %w", batch[0].Index, batch[len(batch)-1].Index, err))
		}
	}
	return make([]any, len(batch))
}

func (a *applier) apply(batch []*raft.Log) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.position.Load()
	after := *before
	entries := make([]proposal.Entry, len(batch))
	for i, entry := range batch {
		entries[i] = proposal.Entry{Index: entry.Index, Term: entry.Term, Data: entry.Data}
		after.Index, after.Term = entry.Index, entry.Term
		if entry.Type == raft.LogConfiguration {
			entries[i].Data = nil
			after.Configuration, after.ConfigurationIndex = raft.DecodeConfiguration(entry.Data), entry.Index
		}
	}
	// Stored first, since a caller whose request completes may read the position at once.
	a.position.Store(&after)
	a.activity.Begin()
	// Nothing is acknowledged that a restart would take for uncommitted.
	err := a.store.Progress.Commit(after.Index)
	if err == nil {
		err = a.machine.Apply(entries)
	}
	a.activity.End()
	if err != nil {
		return err
	}

	// After a crash, a node with no leader knows only the members in its checkpoint.
	membersChanged := after.ConfigurationIndex != before.ConfigurationIndex && before.ConfigurationIndex != 0
	if membersChanged || a.needsCheckpoint() {
		a.checkpointDue.Raise()
	}
	return nil
}

func (a *applier) needsCheckpoint() bool {
	toReplay := a.store.Log.Bytes(a.store.Snapshots.Newest().Index, a.machine.Applied())
	return max(toReplay, a.machine.DirtyBytes()) >= a.disk.Share(a.checkpointBytes.Load())
}

// capture returns a checkpoint of what has been applied, and its place in the log.
func (a *applier) capture() (Checkpoint, raftstore.Snapshot, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.checkpointBytes.Store(a.sizes.nextCheckpoint())
	checkpoint, err := a.machine.Checkpoint()
	return checkpoint, *a.position.Load(), err
}

// truncate starts the correction path. It runs on Raft's main goroutine, before a new leader's
// entries overwrite the log's suffix. Its check is the last guard: divergenceGuard.checkAppend
// keeps from Raft any leader that would overwrite an applied entry.
func (a *applier) truncate(from uint64) error {
	if applied := a.store.Progress.Committed(); from <= applied {
		return fmt.Errorf("a leader would overwrite entry %d, but entries up to %d are applied: the histories have diverged", from, applied)
	}
	a.machine.Truncated(from)
	return nil
}

// Apply implements raft.FSM.
func (a *applier) Apply(entry *raft.Log) any { return a.ApplyBatch([]*raft.Log{entry})[0] }

// Snapshot implements raft.FSM.
func (*applier) Snapshot() (raft.FSMSnapshot, error) { return nil, errNotRaftsJob }

// Restore implements raft.FSM.
func (*applier) Restore(io.ReadCloser) error { return errNotRaftsJob }
