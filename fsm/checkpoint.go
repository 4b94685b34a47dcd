package fsm

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var errSuperseded = errors.New("the checkpoint was superseded")

// Checkpoint is the state as of one log index, until Persist makes it durable.
type Checkpoint struct {
	f          *FSM
	generation uint64
	manifest   *statepb.Manifest
	indexes    []queue.Reader
	bytes      int64
}

// Checkpoint captures the state, with no write to disk. Apply goes on while it
// is persisted. The caller must Release it before it asks for another.
func (f *FSM) Checkpoint() (*Checkpoint, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.checkpoint != nil {
		return nil, errors.New("another checkpoint is under way")
	}
	if f.err == nil {
		f.flush()
		f.trimDedup()
		f.fail(f.keyed.Hold())
	}
	if f.err != nil {
		return nil, f.err
	}
	f.checkpoint = &Checkpoint{
		f: f, generation: f.generation, bytes: f.unsavedBytes,
		indexes: f.queues.Snapshots(nil),
		manifest: &statepb.Manifest{
			Index: f.Applied(), DedupFrom: f.dedupFrom(), UnplacedGarbage: f.garbage.unplaced,
			// The folder's name travels with a snapshot, so no two nodes may pick the same.
			KeyedDir: fmt.Sprintf("%s/%d-%s", checkpointsDir, f.Applied(), rand.Text()[:10]),
		},
	}
	for _, segment := range f.log.Load().Extents() {
		f.checkpoint.add(path.Join(commitLogDir, segment.Name), segment.Length, segment.Checksum).Garbage = f.garbage.of(segment.Start).CloneVT()
	}
	return f.checkpoint, nil
}

// Persist makes every file of the checkpoint durable, and returns its manifest.
// It fails, with no harm, if the state was replaced or closed after the capture.
// After any other error the process must end.
func (c *Checkpoint) Persist() (manifest []byte, err error) {
	f, started := c.f, time.Now()
	f.files.Lock()
	defer f.files.Unlock()
	if err := c.whileCurrent(func() {}); err != nil {
		return nil, err
	}
	err = c.saveKeyed()
	c.Release()
	if err == nil {
		err = c.saveLogs()
	}
	if err == nil {
		manifest, err = encodeManifest(c.manifest)
	}
	stale := c.whileCurrent(func() {
		if err != nil {
			err = fmt.Errorf("write a checkpoint: %w", err)
			f.fail(err)
			return
		}
		f.manifest = c.manifest
		f.queues.Saved(c.indexes)
		f.unsavedBytes -= c.bytes
		f.publishDirty()
	})
	if err = cmp.Or(err, stale); err != nil {
		return nil, err
	}
	f.metrics.CheckpointDuration.Observe(time.Since(started).Seconds())
	return manifest, nil
}

func (c *Checkpoint) whileCurrent(change func()) error {
	c.f.mu.Lock()
	defer c.f.mu.Unlock()
	if c.generation != c.f.generation || errors.Is(c.f.err, errClosed) {
		return errSuperseded
	}
	if c.f.err == nil {
		change()
	}
	return c.f.err
}

// Release lets the keyed store move on. It may be called more than once.
func (c *Checkpoint) Release() {
	c.f.mu.Lock()
	defer c.f.mu.Unlock()
	if c.f.checkpoint == c {
		c.f.checkpoint = nil
		c.f.keyed.Release()
	}
}

func (c *Checkpoint) add(name string, length int64, checksum uint32) *statepb.Manifest_File {
	file := &statepb.Manifest_File{Name: name, Length: length, Crc32C: checksum}
	c.manifest.Files = append(c.manifest.Files, file)
	return file
}

func (c *Checkpoint) saveKeyed() error {
	f, dir := c.f, c.manifest.KeyedDir
	if err := f.config.Reserve.MkdirDurable(f.path(checkpointsDir)); err != nil {
		return err
	}
	if err := f.keyed.Save(f.path(dir)); err != nil {
		return err
	}
	entries, err := os.ReadDir(f.path(dir))
	if err != nil {
		return err
	}
	known := filesIn(f.manifest, f.manifest.KeyedDir)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if file := known[entry.Name()]; file != nil && kv.Immutable(name) {
			c.add(name, file.Length, file.Crc32C)
			continue
		}
		length, checksum, err := f.keyed.ChecksumSaved(f.path(name))
		if err != nil {
			return err
		}
		c.add(name, length, checksum)
	}
	return disk.SyncDir(f.path(checkpointsDir))
}

// saveLogs does the files that only grow. Their checksums grow with them, so
// its cost follows what was added.
func (c *Checkpoint) saveLogs() error {
	f := c.f
	if err := errors.Join(f.log.Load().Sync(), f.config.Reserve.MkdirDurable(f.path(indexDir))); err != nil {
		return err
	}
	files := filesIn(f.manifest, indexDir)
	var writes []disk.Write
	slices.SortFunc(c.indexes, func(a, b queue.Reader) int { return cmp.Compare(a.Topic, b.Topic) })
	for _, index := range c.indexes {
		for _, write := range index.Unsaved() {
			before := files[write.Name]
			if before.GetLength() != write.Start {
				return fmt.Errorf("index file %s has %d bytes, and new entries start at %d", write.Name, before.GetLength(), write.Start)
			}
			writes = append(writes, disk.Write{Name: write.Name, Offset: write.Start, Data: write.Data})
			files[write.Name] = &statepb.Manifest_File{
				Length: write.Start + int64(len(write.Data)), Crc32C: disk.Checksum(before.GetCrc32C(), write.Data),
			}
		}
		for _, name := range index.Files() {
			c.add(path.Join(indexDir, name), files[name].GetLength(), files[name].GetCrc32C())
		}
	}
	return f.config.Reserve.WriteAllDurable(f.path(indexDir), writes)
}

// Retain deletes the files that neither these manifests nor the state need.
func (f *FSM) Retain(manifests ...[]byte) error {
	f.files.Lock()
	defer f.files.Unlock()
	keep := []*statepb.Manifest{f.manifest}
	for _, encoded := range manifests {
		manifest, err := decodeManifest(encoded)
		if err != nil {
			return err
		}
		keep = append(keep, manifest)
	}
	f.mu.Lock()
	stopped := f.err != nil
	for _, job := range f.hashes {
		if job.running() {
			keep = append(keep, job.reads)
		}
	}
	f.mu.Unlock()
	if stopped {
		return nil
	}
	named := namesIn(keep...)
	return errors.Join(f.removeUnnamed(named), f.dropAbandonedStaging(),
		f.log.Load().Sweep(func(name string) bool { return named[path.Join(commitLogDir, name)] }))
}
