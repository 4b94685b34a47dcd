package replica

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
)

// catchUpBytes is the most log that is kept for a follower that a snapshot is bringing up to
// date. Past that the follower needs another snapshot, of which it will lack only the newer files.
const catchUpBytes = 1 << 30

// Checkpointer persists the state and compacts the Raft log. It works on any replica,
// and a storage error in it stops the node.
type Checkpointer struct {
	*core
	applier   *applier
	snapshots *snapshotStore
	// lock covers each checkpoint and install, and starting and stopping Raft.
	lock *lifecycle.Lock
	// rewriting keeps a checkpoint from being captured while files are rewritten. The
	// checkpoint would wait for the rewrite, while writes piled up in memory.
	rewriting sync.Mutex
}

// Take checkpoints now, unless nothing has been applied since the last time.
func (k *Checkpointer) Take(ctx context.Context) error { return k.takeAndCompact(ctx, k.takeIfChanged) }

// Retake also replaces a checkpoint of the same index, whose files have been rewritten since.
func (k *Checkpointer) Retake(ctx context.Context) error { return k.takeAndCompact(ctx, k.take) }

// TakePinned is Take, and keeps the checkpoint's files until the pin is closed.
func (k *Checkpointer) TakePinned(ctx context.Context) (pin *Pin, err error) {
	err = k.takeAndCompact(ctx, func() error {
		if err := k.takeIfChanged(); err != nil {
			return err
		}
		pin = k.snapshots.acquire()
		return nil
	})
	if err != nil && pin != nil {
		return nil, errors.Join(err, pin.Close())
	}
	return pin, err
}

// WithFilesStable runs work while no checkpoint or install can replace a file.
func (k *Checkpointer) WithFilesStable(ctx context.Context, work func() error) error {
	if err := k.life.Acquire(ctx, k.lock); err != nil {
		return err
	}
	defer k.lock.Unlock()
	return work()
}

// WithoutCheckpoint runs work while no checkpoint is captured or persisted, and no other such work runs.
func (k *Checkpointer) WithoutCheckpoint(work func()) {
	k.rewriting.Lock()
	defer k.rewriting.Unlock()
	work()
}

func (k *Checkpointer) run(beforeCheckpoint func()) {
	ctx := k.life.Context()
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.applier.checkpointDue:
		}
		beforeCheckpoint()
		if k.applier.needsCheckpoint() || k.applier.position.Load().ConfigurationIndex != k.store.Snapshots.Newest().ConfigurationIndex {
			_ = k.Take(ctx) // It fails only if the node has stopped.
		}
	}
}

func (k *Checkpointer) takeAndCompact(ctx context.Context, take func() error) error {
	return k.WithFilesStable(ctx, func() error {
		if err := take(); err != nil {
			return err
		}
		return k.compactLog()
	})
}

// takeIfChanged and take need the lock.
func (k *Checkpointer) takeIfChanged() error {
	if k.machine.Applied() == k.store.Snapshots.Newest().Index {
		return nil
	}
	return k.take()
}

func (k *Checkpointer) take() error {
	if err := k.persist(); err != nil {
		err = fmt.Errorf("checkpoint: %w", err)
		k.life.Fail(err)
		return err
	}
	k.snapshots.sweep()
	return nil
}

func (k *Checkpointer) persist() error {
	k.rewriting.Lock()
	defer k.rewriting.Unlock()
	checkpoint, snapshot, err := k.applier.capture()
	if err != nil {
		return err
	}
	defer checkpoint.Release()
	if snapshot.Manifest, err = checkpoint.Persist(); err != nil {
		return err
	}
	return k.store.Snapshots.Commit(&snapshot)
}

func (k *Checkpointer) compactLog() error {
	log, covered := k.store.Log, k.store.Snapshots.Newest().Index
	// The snapshot's own entry stays. Raft has not been told of this snapshot, and
	// reads that entry's term to go on after sending it.
	keep := min(covered, log.Reach(covered, k.disk.Share(k.sizes.trailing())))
	if leader := k.elected(); leader != nil {
		if needed, ok := leader.followers.oldestNeeded(k.timeouts.RPC()); ok {
			keep = min(keep, max(needed, log.Reach(covered, k.disk.Share(catchUpBytes))))
		}
	}
	return log.Compact(keep)
}
