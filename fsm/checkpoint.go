package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var errSuperseded = errors.New("the checkpoint was superseded")

// Checkpoint is the state as of one log index, until Persist makes it durable.
type Checkpoint struct {
	files   *snapshot.Store
	guard   *state.Guard
	state   *state.State
	metrics *metrics.Set

	generation uint64
	manifest   *statepb.Manifest
	indexes    []queue.Reader
	// unsavedBytes is the state's at the capture.
	unsavedBytes int64
	released     bool
}

// Checkpoint captures the state, with no write to disk. Apply goes on while the checkpoint
// is persisted. The caller must Release it before asking for another.
func (f *FSM) Checkpoint() (*Checkpoint, error) {
	s := f.state
	f.guard.Lock()
	defer f.guard.Unlock()
	if f.guard.Err() == nil && s.KV.Held() {
		return nil, errors.New("another checkpoint is under way")
	}
	if f.guard.Err() == nil {
		s.Queues.ChooseFiles()
		s.Flush()
		s.Dedup.Trim()
		f.guard.Fail(s.KV.Hold())
	}
	if err := f.guard.Err(); err != nil {
		return nil, err
	}
	manifest := snapshot.NewManifest(f.Applied())
	manifest.DedupFrom, manifest.UnplacedGarbage = s.Dedup.From(), f.picker.Unplaced()
	for _, segment := range s.Log().Extents() {
		snapshot.AddSegment(manifest, segment, f.picker.Garbage(segment.Start).CloneVT())
	}
	return &Checkpoint{
		files: f.files, guard: f.guard, state: s, metrics: f.config.Metrics,
		generation: s.Generation, manifest: manifest, indexes: s.Queues.Snapshots(nil), unsavedBytes: s.UnsavedBytes,
	}, nil
}

// Persist makes every file of the checkpoint durable, and returns its manifest. It fails,
// harmlessly, if the state was replaced or closed after the capture. After any other error
// the process must end.
func (c *Checkpoint) Persist() (manifest []byte, err error) {
	started := time.Now()
	c.files.Lock()
	defer c.files.Unlock()
	if err := c.ifCurrent(func() {}); err != nil {
		return nil, err
	}
	err = c.files.SaveKV(c.manifest, c.state.KV)
	c.Release()
	if err == nil {
		err = c.files.SaveLogs(c.manifest, c.state.Log(), c.indexes)
	}
	if err == nil {
		manifest, err = snapshot.EncodeManifest(c.manifest)
	}
	stale := c.ifCurrent(func() {
		if err != nil {
			err = fmt.Errorf("write a checkpoint: %w", err)
			c.guard.Fail(err)
			return
		}
		c.files.SetLast(c.manifest)
		c.state.Queues.Saved(c.indexes)
		c.state.UnsavedBytes -= c.unsavedBytes
		c.state.PublishDirty()
	})
	if err = cmp.Or(err, stale); err != nil {
		return nil, err
	}
	c.metrics.CheckpointDuration.Observe(time.Since(started).Seconds())
	return manifest, nil
}

// ifCurrent runs a change under the state's lock, unless the state was replaced or has failed.
func (c *Checkpoint) ifCurrent(change func()) error {
	c.guard.Lock()
	defer c.guard.Unlock()
	if c.generation != c.state.Generation || errors.Is(c.guard.Err(), state.ErrClosed) {
		return errSuperseded
	}
	if c.guard.Err() == nil {
		change()
	}
	return c.guard.Err()
}

// Release lets later writes reach the KV store. It is idempotent.
func (c *Checkpoint) Release() {
	c.guard.Lock()
	defer c.guard.Unlock()
	if !c.released && c.generation == c.state.Generation {
		c.state.KV.Release()
	}
	c.released = true
}
