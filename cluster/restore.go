package cluster

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/archive"
	store "github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	firstTerm = 1
	// lastIndex leaves a restored history room to grow.
	lastIndex = 1 << 62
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
	// HoldTimers pauses firing in each topic that has a pending timer.
	HoldTimers bool
	Now        time.Time
}

// Restored describes a backup's content, and the cluster that was made of it.
type Restored struct {
	fsm.Summary
	ClusterID string
}

// Restore makes a data folder of a backup: a new one-node cluster, with which no node
// of the old one can mix. If it fails, it leaves nothing.
func Restore(config RestoreConfig) (restored Restored, err error) {
	header := config.Backup.Header
	files, err := listFiles(config.Backup)
	if err != nil {
		return Restored{}, err
	}
	dir, err := datadir.BeginRestore(config.Dir, firstEpoch)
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
			mebibytes(needed), dir.Path(), mebibytes(int64(free)))
	}
	restored.ClusterID, _ = dir.Cluster()
	folder := stateFolder(dir.Dir)
	if err := unpack(config.Backup, folder, everything); err != nil {
		return Restored{}, err
	}
	if restored.Summary, err = folder.Summarize(header.Manifest, config.Now.UnixMilli()); err != nil {
		return Restored{}, err
	}
	snapshot := &raftstore.Snapshot{Index: header.Index, Term: firstTerm, ConfigurationIndex: header.Index}
	if snapshot.Manifest, err = folder.Fork(fsm.ForkConfig{Manifest: header.Manifest, RestoredAt: config.Now, HoldTimers: config.HoldTimers}); err != nil {
		return Restored{}, err
	}
	if err := raftstore.WriteSnapshot(raftPath(dir.Dir), snapshot); err != nil {
		return Restored{}, err
	}
	return restored, dir.Finish()
}

// CheckBackup reads a backup to its end, and writes nothing.
func CheckBackup(backup *archive.Reader) error { return unpack(backup, "", nothing) }

// PlanRestore is CheckBackup, and says what Restore would bring back. For that it
// copies the keyed store to a temporary folder, which it removes.
func PlanRestore(backup *archive.Reader, now time.Time) (_ fsm.Summary, err error) {
	scratch, err := os.MkdirTemp("", "ferry-restore-")
	if err != nil {
		return fsm.Summary{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := unpack(backup, fsm.Folder(scratch), fsm.File.InSummary); err != nil {
		return fsm.Summary{}, err
	}
	return fsm.Folder(scratch).Summarize(backup.Header.Manifest, now.UnixMilli())
}

func everything(fsm.File) bool { return true }
func nothing(fsm.File) bool    { return false }

// unpack checks all of a backup, and writes the files that are wanted.
func unpack(backup *archive.Reader, folder fsm.Folder, wanted func(fsm.File) bool) error {
	files, err := listFiles(backup)
	if err != nil {
		return err
	}
	for _, file := range files {
		if wanted(file) {
			err = folder.Create(file, file.Checked(backup))
		} else {
			_, err = io.Copy(io.Discard, file.Checked(backup))
		}
		if errors.Is(err, store.ErrDamaged) {
			return archive.Damaged("its file %s fails its checksum", file.Name)
		} else if err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, backup)
	return err
}

// listFiles refuses a header that no node of this version could have written.
func listFiles(backup *archive.Reader) ([]fsm.File, error) {
	header := backup.Header
	if header.FeatureLevel > fsm.FeatureLevel {
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the backup is at feature level %d, and this program knows %d; use Ferry %s or newer",
			header.FeatureLevel, fsm.FeatureLevel, fault.Quote(header.Version))
	}
	files, err := fsm.Files(header.Manifest)
	if err != nil {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "the backup cannot be used: %v", err)
	}
	if index := fsm.IndexOf(header.Manifest); index != header.Index || index == 0 || index > lastIndex {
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

// openRestored is openStorage for the first start on a restored folder. Only now are the
// node's address and its kind of Raft log known. After a crash it is simply repeated.
func (n *Node) openRestored(how opening) error {
	snapshot, err := raftstore.ReadSnapshot(raftPath(n.dir))
	if err != nil {
		return err
	}
	if snapshot.Index == 0 {
		return fault.New(apipb.Code_DAMAGED, "%s has lost its snapshot file; restore the backup again, into an empty folder", raftPath(n.dir))
	}
	snapshot.Configuration = raft.Configuration{Servers: servers{serverFor(n.self, raft.Voter)}}
	if err := raftstore.Seed(raftLayout(n.dir, n.tuning), snapshot); err != nil {
		return err
	}
	if err := n.openStorage(how); err != nil {
		return err
	}
	// Like any snapshot from elsewhere, it takes the correction path.
	if err = n.fsm.Restore(snapshot.Manifest); err == nil {
		err = n.dir.Settle()
	}
	if err != nil {
		return errors.Join(err, n.fsm.Close(), n.store.Close())
	}
	return nil
}
