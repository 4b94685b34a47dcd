package cluster

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/proposal"
)

// machine is the state machine as Raft sees it. It knows how far apply has really
// come: Raft's own applied index only means queued.
type machine struct {
	node *Node
	// applying keeps a checkpoint's capture between two batches.
	applying sync.Mutex
	activity raftstore.Activity
	// position is the snapshot, less its manifest, that could be taken once the
	// batch in hand is applied.
	position atomic.Pointer[raftstore.Snapshot]
}

var errNotRaftsJob = errors.New("snapshots are taken and installed outside Raft")

// resume moves to a snapshot that the FSM has loaded. Raft would trust the index
// unchecked, and skip or repeat entries if the two disagreed.
func (m *machine) resume(snapshot *raftstore.Snapshot) error {
	if applied := m.node.fsm.Applied(); applied != snapshot.Index {
		return fmt.Errorf("the snapshot is of entry %d, but the state that it names is at entry %d", snapshot.Index, applied)
	}
	position := *snapshot
	position.Manifest = nil
	m.position.Store(&position)
	return nil
}

func (m *machine) applied() uint64 { return m.node.fsm.Applied() }

// ApplyBatch implements raft.BatchingFSM. Its responses say nothing: only the FSM
// itself can acknowledge a request, so no failure here can pass for success.
func (m *machine) ApplyBatch(batch []*raft.Log) []any {
	if m.node.failed() == nil {
		if err := m.apply(batch); err != nil {
			m.node.fail(fmt.Errorf("apply entries %d to %d: %w", batch[0].Index, batch[len(batch)-1].Index, err))
		}
	}
	return make([]any, len(batch))
}

func (m *machine) apply(batch []*raft.Log) error {
	m.applying.Lock()
	defer m.applying.Unlock()
	before := m.position.Load()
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
	// First, since a caller that Apply releases may look at once.
	m.position.Store(&after)
	m.activity.Begin()
	// Nothing is acknowledged that a restart would take for uncommitted.
	err := m.node.store.Progress.Commit(after.Index)
	if err == nil {
		err = m.node.fsm.Apply(entries)
	}
	m.activity.End()
	if err != nil {
		return err
	}

	// After a crash, a node with no leader knows only the members in its checkpoint.
	membersChanged := after.ConfigurationIndex != before.ConfigurationIndex && before.ConfigurationIndex != 0
	if membersChanged || m.node.needsCheckpoint() {
		m.node.checkpointDue.raise()
	}
	return nil
}

// capture returns a checkpoint of what has been applied, and its place in the log.
func (m *machine) capture() (*fsm.Checkpoint, raftstore.Snapshot, error) {
	m.applying.Lock()
	defer m.applying.Unlock()
	checkpoint, err := m.node.fsm.Checkpoint()
	return checkpoint, *m.position.Load(), err
}

// conflict runs on Raft's main goroutine, before the log's suffix is cut. It is the last
// guard: disputes.vetAppend keeps such a leader from Raft.
func (m *machine) conflict(from uint64) error {
	if applied := m.node.store.Progress.Committed(); from <= applied {
		return fmt.Errorf("a leader would overwrite entry %d, but entries up to %d are applied: the histories have diverged", from, applied)
	}
	m.node.fsm.Truncated(from)
	return nil
}

// Apply implements raft.FSM.
func (m *machine) Apply(entry *raft.Log) any { return m.ApplyBatch([]*raft.Log{entry})[0] }

// Snapshot implements raft.FSM.
func (*machine) Snapshot() (raft.FSMSnapshot, error) { return nil, errNotRaftsJob }

// Restore implements raft.FSM.
func (*machine) Restore(io.ReadCloser) error { return errNotRaftsJob }
