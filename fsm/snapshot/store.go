// Package snapshot keeps the files of a replica's state: it makes checkpoints durable, stages
// the files of a snapshot from another node, and cuts the folder back to either. It knows
// nothing of what the files mean.
//
// A checkpoint, which is Raft's snapshot, is a manifest of files:
//
//	0        4         8        12
//	+--------+---------+--------+------------------+
//	| "FMAN" | version | crc32c | statepb.Manifest |
//	+--------+---------+--------+------------------+
//
// Fixed-size integers are little-endian. The files are in these folders:
//
//	commitlog/      segments; a record's payload is a statepb.Record
//	index/          topic indexes
//	checkpoints/    the KV store as of a checkpoint, a folder for each
//	keyed/          the KV store's working copy, made anew at each start
//	lookup/         the index of ids and keys, which is local and in no checkpoint
//	staging/        files of a snapshot that is being fetched
//
// Beside them is an empty file, "running", which only a clean stop removes.
package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// RunningMarker exists from MarkRunning until MarkStopped.
const RunningMarker = "running"

// pinnedBytes of obsolete KV files are worth a checkpoint to free.
const pinnedBytes = 8 << 20

// Store is the files of an open state. Its lock guards the set of files, and is taken
// before the state's. Lacks and Stage lock for themselves; the caller locks for the rest.
type Store struct {
	sync.Mutex
	folder     Folder
	reserve    *disk.Reserve
	salvageDir string
	// last is the newest checkpoint. Changing it takes both locks, so either suffices to read it.
	last     *statepb.Manifest
	stagedAt atomic.Pointer[time.Time]
	// checkedAt is the applied index at the last call of PinsKVFiles.
	checkedAt uint64
}

// NewStore takes a reserve, which may be nil. Unless salvageDir is empty, it is the folder of
// an earlier, damaged state. A snapshot takes intact files from there, and may change them.
func NewStore(folder Folder, reserve *disk.Reserve, salvageDir string) *Store {
	s := &Store{folder: folder, reserve: reserve, salvageDir: salvageDir}
	s.touchStaging()
	return s
}

// Last is the manifest of the newest checkpoint.
func (s *Store) Last() *statepb.Manifest { return s.last }

// SetLast records that a checkpoint is durable, or that the state was loaded from it.
func (s *Store) SetLast(manifest *statepb.Manifest) { s.last = manifest }

// MarkRunning makes the folder if need be, and reports whether the last stop was unclean.
func (s *Store) MarkRunning() (crashed bool, err error) {
	if err := s.reserve.MkdirDurable(string(s.folder)); err != nil {
		return false, err
	}
	if _, err := os.Stat(s.folder.Path(RunningMarker)); err == nil {
		return true, nil
	}
	return false, s.reserve.WriteFileAtomic(s.folder.Path(RunningMarker), nil)
}

// MarkStopped records that the files hold nothing past the last checkpoint.
func (s *Store) MarkStopped() error { return os.Remove(s.folder.Path(RunningMarker)) }

// CutTo moves a manifest's staged files into place, and cuts the indexes and saved KV stores
// to what it names. It is idempotent, so it can be repeated after a crash.
func (s *Store) CutTo(manifest *statepb.Manifest) error {
	if err := s.AdoptStaged(manifest); err != nil {
		return err
	}
	return s.folder.cut(manifest)
}

// Retain deletes the files that neither the log, the last checkpoint nor these manifests need.
func (s *Store) Retain(log *commitlog.Log, manifests []*statepb.Manifest) error {
	named := namesIn(append(manifests, s.last)...)
	return errors.Join(s.folder.removeUnnamed(named), s.dropAbandonedStaging(),
		log.Sweep(func(name string) bool { return named[path.Join(CommitLogDir, name)] }))
}

// PinsKVFiles reports whether the last checkpoint alone keeps many obsolete KV files on disk.
// Under writes the threshold is higher, because a checkpoint's flush starts Pebble's next
// compaction, which would call for the next checkpoint.
func (s *Store) PinsKVFiles(applied uint64) bool {
	var pinned, total int64
	for name, file := range FilesIn(s.last, s.last.KeyedDir) {
		if _, err := os.Stat(s.folder.Path(KVDir, name)); err != nil {
			pinned += file.Length
		}
		total += file.Length
	}
	idle := s.checkedAt == applied
	s.checkedAt = applied
	return pinned >= pinnedBytes && (idle || pinned >= 8*pinnedBytes && pinned >= total/2)
}

// NewManifest starts the manifest of a checkpoint at a log index.
func NewManifest(index uint64) *statepb.Manifest {
	// The folder's name travels with a snapshot, so no two nodes may pick the same.
	return &statepb.Manifest{Index: index, KeyedDir: fmt.Sprintf("%s/%d-%s", CheckpointsDir, index, rand.Text()[:10])}
}

// AddSegment lists a segment of the commit log, with its estimated garbage.
func AddSegment(manifest *statepb.Manifest, extent commitlog.Extent, garbage *statepb.Garbage) {
	listed := SegmentFile(extent).listed
	listed.Garbage, manifest.Files = garbage, append(manifest.Files, listed)
}

func addFile(manifest *statepb.Manifest, name string, length int64, checksum uint32) {
	manifest.Files = append(manifest.Files, &statepb.Manifest_File{Name: name, Length: length, Crc32C: checksum})
}

// SaveKV makes the KV store's held content durable, and lists its files in the manifest.
func (s *Store) SaveKV(manifest *statepb.Manifest, store *kv.Store) error {
	dir := manifest.KeyedDir
	if err := s.reserve.MkdirDurable(s.folder.Path(CheckpointsDir)); err != nil {
		return err
	}
	if err := store.Save(s.folder.Path(dir)); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.folder.Path(dir))
	if err != nil {
		return err
	}
	known := FilesIn(s.last, s.last.KeyedDir)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if file := known[entry.Name()]; file != nil && kv.Immutable(name) {
			addFile(manifest, name, file.Length, file.Crc32C)
			continue
		}
		length, checksum, err := store.ChecksumSaved(s.folder.Path(name))
		if err != nil {
			return err
		}
		addFile(manifest, name, length, checksum)
	}
	return disk.SyncDir(s.folder.Path(CheckpointsDir))
}

// SaveLogs makes the append-only files durable, and lists the indexes in the manifest. Their
// checksums are extended, not recomputed, so the cost follows what was added.
func (s *Store) SaveLogs(manifest *statepb.Manifest, log *commitlog.Log, indexes []queue.Reader) error {
	if err := errors.Join(log.Sync(), s.reserve.MkdirDurable(s.folder.Path(IndexDir))); err != nil {
		return err
	}
	files := FilesIn(s.last, IndexDir)
	var writes []disk.Write
	for _, index := range indexes {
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
			addFile(manifest, path.Join(IndexDir, name), files[name].GetLength(), files[name].GetCrc32C())
		}
	}
	return s.reserve.WriteAllDurable(s.folder.Path(IndexDir), writes)
}
