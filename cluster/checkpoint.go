package cluster

import (
	"context"
	"fmt"
)

// catchUpBytes is the most log that is held back for a follower that a snapshot
// is bringing up to date. Past it the follower needs another snapshot, of which it
// will lack only the newer files.
const catchUpBytes = 1 << 30

// Checkpoint persists the state and compacts the log now. It works on any node.
func (n *Node) Checkpoint(ctx context.Context) error {
	if err := n.acquire(ctx, n.lifecycle, busyLifecycle); err != nil {
		return err
	}
	defer n.lifecycle.release()
	if err := n.checkpoint(); err != nil {
		return err
	}
	return n.compact()
}

func (n *Node) needsCheckpoint() bool {
	toReplay := n.store.Log.Bytes(n.store.Snapshots.Newest().Index, n.machine.applied())
	return max(toReplay, n.fsm.DirtyBytes()) >= n.disk.share(n.tuning.CheckpointBytes)
}

func (n *Node) checkpointWhenDue() {
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.checkpointDue:
		}
		n.notePeers()
		if n.needsCheckpoint() || n.machine.position.Load().ConfigurationIndex != n.store.Snapshots.Newest().ConfigurationIndex {
			_ = n.Checkpoint(n.ctx) // It fails only if the node has stopped.
		}
	}
}

// checkpoint needs the lifecycle lock, so it never overlaps another or an install.
func (n *Node) checkpoint() error {
	if n.machine.applied() == n.store.Snapshots.Newest().Index {
		return nil
	}
	return n.checkpointAnyway()
}

// checkpointAnyway also replaces a snapshot of the same index, whose files may
// have been rewritten since.
func (n *Node) checkpointAnyway() error {
	if err := n.persist(); err != nil {
		err = fmt.Errorf("checkpoint: %w", err)
		n.fail(err)
		return err
	}
	n.shelf.sweep()
	return nil
}

func (n *Node) persist() error {
	n.rewriting.Lock()
	defer n.rewriting.Unlock()
	checkpoint, snapshot, err := n.machine.capture()
	if err != nil {
		return err
	}
	defer checkpoint.Release()
	if snapshot.Manifest, err = checkpoint.Persist(); err != nil {
		return err
	}
	return n.store.Snapshots.Commit(&snapshot)
}

func (n *Node) compact() error {
	log, covered := n.store.Log, n.store.Snapshots.Newest().Index
	// The snapshot's own entry stays. Raft has not been told of this snapshot, and
	// reads that entry's term to go on after sending it.
	keep := min(covered, log.Reach(covered, n.disk.share(n.tuning.TrailingBytes)))
	if leading := n.view.Load().tenure; leading != nil {
		if needed, ok := leading.followers.oldestNeeded(n.tuning.answerTimeout()); ok {
			keep = min(keep, max(needed, log.Reach(covered, n.disk.share(catchUpBytes))))
		}
	}
	return log.Compact(keep)
}
