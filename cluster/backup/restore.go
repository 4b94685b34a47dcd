package backup

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	firstTerm = 1
	// maxIndex leaves a restored history room to grow.
	maxIndex = 1 << 62
	// Beside the files' bytes, a restore needs a block for the end of each, and room for
	// its own checkpoint.
	blockBytes, forkBytes = 4 << 10, 8 << 20
)

// RestoreConfig is what Restore needs.
type RestoreConfig struct {
	// Backup is read to its end.
	Backup *archive.Reader
	// Dir is the path of the data folder to make.
	Dir string
	// HoldTimers pauses firing in each topic that has a pending timer or a schedule.
	HoldTimers bool
	Now        time.Time
}

// Restored describes a backup's content, and the cluster that was made of it.
type Restored struct {
	fsm.Summary
	ClusterID string
}

// Restore makes a data folder of a backup: a new one-node cluster, with which no node
// of the old cluster can mix. If Restore fails, it leaves nothing.
func Restore(config RestoreConfig) (restored Restored, err error) {
	header := config.Backup.Header
	files, err := listFiles(header)
	if err != nil {
		return Restored{}, err
	}
	dir, err := datadir.BeginRestore(config.Dir, member.FirstEpoch)
	if err != nil {
		return Restored{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, dir.Abandon())
		}
	}()
	needed := header.FilesBytes + int64(len(files))*blockBytes + forkBytes
	if free, err := dir.DiskFree(); err == nil && free < uint64(needed) {
		return Restored{}, fault.New(apipb.Code_DISK_FULL, "the backup needs %s of disk, and the volume of %s has %s; free space, or use another volume",
			diskguard.MiB(needed), dir.Path(), diskguard.MiB(int64(free)))
	}
	restored.ClusterID, _ = dir.Cluster()
	folder := layout.State(dir.Dir)
	if err := unpack(config.Backup, folder, func(snapshot.File) bool { return true }); err != nil {
		return Restored{}, err
	}
	if restored.Summary, err = fsm.Summarize(folder, header.Manifest, config.Now.UnixMilli()); err != nil {
		return Restored{}, err
	}
	first := &raftstore.Snapshot{Index: header.Index, Term: firstTerm, ConfigurationIndex: header.Index}
	if first.Manifest, err = fsm.Fork(folder, fsm.ForkConfig{Manifest: header.Manifest, RestoredAt: config.Now, HoldTimers: config.HoldTimers, Reserve: dir.Reserve()}); err != nil {
		return Restored{}, err
	}
	if err := raftstore.WriteSnapshot(layout.RaftPath(dir.Dir), first); err != nil {
		return Restored{}, err
	}
	return restored, dir.Finish()
}

// Seed makes Raft's files at the first start on a restored folder. Only then are the node's
// address and its kind of Raft log known. After a crash Seed is simply repeated.
func Seed(files raftstore.Layout, self *apipb.Member) error {
	first, err := raftstore.ReadSnapshot(files.Dir)
	if err != nil {
		return err
	}
	if first.Index == 0 {
		return fault.New(apipb.Code_DAMAGED, "%s has lost its snapshot file; restore the backup again, into an empty folder", files.Dir)
	}
	return replica.Seed(files, *first, self)
}

// Check reads a backup to its end, and writes nothing.
func Check(from *archive.Reader) error {
	return unpack(from, "", func(snapshot.File) bool { return false })
}

// PlanRestore is Check, and says what Restore would bring back. For that it copies the
// key-value store to a temporary folder, which it removes.
func PlanRestore(from *archive.Reader, now time.Time) (_ fsm.Summary, err error) {
	scratch, err := os.MkdirTemp("", "ferry-restore-")
	if err != nil {
		return fsm.Summary{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := unpack(from, snapshot.Folder(scratch), snapshot.File.InSummary); err != nil {
		return fsm.Summary{}, err
	}
	return fsm.Summarize(snapshot.Folder(scratch), from.Header.Manifest, now.UnixMilli())
}

// unpack checks all of a backup, and writes the files that are wanted.
func unpack(from *archive.Reader, folder snapshot.Folder, wanted func(snapshot.File) bool) error {
	files, err := listFiles(from.Header)
	if err != nil {
		return err
	}
	for _, file := range files {
		if wanted(file) {
			err = folder.Create(file, file.Checked(from))
		} else {
			_, err = io.Copy(io.Discard, file.Checked(from))
		}
		if errors.Is(err, disk.ErrDamaged) {
			return archive.Damaged("its file %s fails its checksum", file.Name)
		} else if err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, from)
	return err
}

// listFiles refuses a header that no node of this version could have written.
func listFiles(header *statepb.ArchiveHeader) ([]snapshot.File, error) {
	if header.FeatureLevel > fsm.FeatureLevel {
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the backup is at feature level %d, and this program knows %d; use Ferry %s or newer",
			header.FeatureLevel, fsm.FeatureLevel, fault.Quote(header.Version))
	}
	files, err := snapshot.Files(header.Manifest)
	if err != nil {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "the backup cannot be used: %v", err)
	}
	if index := snapshot.IndexOf(header.Manifest); index != header.Index || index == 0 || index > maxIndex {
		return nil, archive.Damaged("it claims to be of entry %d, and its files of entry %d", header.Index, index)
	}
	left, seen := header.FilesBytes, map[string]bool{}
	for _, file := range files {
		if seen[file.Name] {
			return nil, archive.Damaged("it lists %s twice", file.Name)
		}
		if seen[file.Name], left = true, left-file.Length; left < 0 {
			break
		}
	}
	if left != 0 {
		return nil, archive.Damaged("the lengths of its files do not add up to its %d bytes", header.FilesBytes)
	}
	return files, nil
}
