package backup

import (
	"errors"
	"io"
	"os"
	"slices"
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
	"github.com/ferrymq/ferry/internal/shardid"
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
	from := config.Backup
	if err := checkLevel(from.Header); err != nil {
		return Restored{}, err
	}
	folder, err := datadir.BeginRestore(config.Dir, member.FirstEpoch)
	if err != nil {
		return Restored{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, folder.Abandon())
		}
	}()
	if from.Split() {
		if err := checkRoom(folder.Dir, from.Header.FilesBytes+int64(len(from.Header.Parts))*forkBytes); err != nil {
			return Restored{}, err
		}
	}
	restored.ClusterID, _ = folder.Cluster()
	restored.Summary, err = summarize(from, func(shard uint32, group *archive.Reader) (fsm.Summary, error) {
		dir := folder.Dir
		if from.Split() {
			dir = folder.Replica(shard)
		}
		return restoreGroup(group, dir, config.HoldTimers, config.Now)
	})
	if err != nil {
		return Restored{}, err
	}
	return restored, folder.Finish()
}

// RestoreShard fills an empty replica with its part of a split cluster's backup, which it reads to
// the end. It ignores RestoreConfig.Dir. The caller then calls EnterRestored.
func RestoreShard(config RestoreConfig, dir *datadir.Dir) (summary fsm.Summary, err error) {
	if err := checkLevel(config.Backup.Header); err != nil {
		return fsm.Summary{}, err
	}
	err = config.Backup.EachGroup(func(shard uint32, group *archive.Reader) (err error) {
		if shard == dir.Shard() {
			summary, err = restoreGroup(group, dir, config.HoldTimers, config.Now)
		}
		return err
	})
	return summary, err
}

func restoreGroup(from *archive.Reader, dir *datadir.Dir, holdTimers bool, now time.Time) (fsm.Summary, error) {
	header, folder := from.Header, layout.State(dir)
	files, err := listFiles(header)
	if err == nil {
		err = checkRoom(dir, header.FilesBytes+int64(len(files))*blockBytes+forkBytes)
	}
	if err == nil {
		err = unpack(from, folder, func(snapshot.File) bool { return true })
	}
	if err != nil {
		return fsm.Summary{}, err
	}
	summary, err := fsm.Summarize(folder, header.Manifest, now.UnixMilli())
	if err != nil {
		return fsm.Summary{}, err
	}
	first := &raftstore.Snapshot{Index: header.Index, Term: firstTerm, ConfigurationIndex: header.Index}
	if first.Manifest, err = fsm.Fork(folder, fsm.ForkConfig{Manifest: header.Manifest, RestoredAt: now, HoldTimers: holdTimers, Reserve: dir.Reserve()}); err != nil {
		return fsm.Summary{}, err
	}
	return summary, raftstore.WriteSnapshot(layout.RaftPath(dir), first)
}

func checkRoom(dir *datadir.Dir, needed int64) error {
	if free, err := dir.DiskFree(); err == nil && free < uint64(needed) {
		return fault.New(apipb.Code_DISK_FULL, "the backup needs %s of disk, and the volume of %s has %s; free space, or use another volume",
			diskguard.MiB(needed), dir.Path(), diskguard.MiB(int64(free)))
	}
	return nil
}

// summarize adds up what read finds in each group, and checks that the catalog has the backup's shards.
func summarize(from *archive.Reader, read func(shard uint32, group *archive.Reader) (fsm.Summary, error)) (whole fsm.Summary, err error) {
	var shards []uint32
	err = from.EachGroup(func(shard uint32, group *archive.Reader) error {
		summary, err := read(shard, group)
		if !from.Split() {
			whole = summary
		} else if whole.Add(shard, summary); shard != shardid.Catalog {
			shards = append(shards, shard)
		}
		return err
	})
	if err == nil && (!slices.Equal(shards, whole.Shards) || from.Split() && !slices.Contains(shards, 0)) {
		err = archive.Damaged("it has the shards %v, and its catalog lists %v", shards, whole.Shards)
	}
	return whole, err
}

// Seed makes Raft's files at the first start on a restored replica. Only then are the node's name,
// its address and its kind of Raft log known. After a crash Seed is simply repeated.
func Seed(dir *datadir.Dir, files raftstore.Layout, self *apipb.Member) error {
	first, err := raftstore.ReadSnapshot(files.Dir)
	if err != nil {
		return err
	}
	if first.Index == 0 {
		return fault.New(apipb.Code_DAMAGED, "%s has lost its snapshot file; restore the backup again, into an empty folder", files.Dir)
	}
	if dir.Shard() == shardid.Catalog {
		if first.Manifest, err = fsm.PlaceOn(self.Name, layout.State(dir), first.Manifest, dir.Reserve()); err != nil {
			return err
		}
	}
	return replica.Seed(files, *first, self)
}

// Check reads a backup to its end, and writes nothing.
func Check(from *archive.Reader) error {
	return from.EachGroup(func(_ uint32, group *archive.Reader) error {
		return unpack(group, "", func(snapshot.File) bool { return false })
	})
}

// PlanRestore is Check, and says what Restore would bring back. For that it copies each
// key-value store to a temporary folder, which it removes.
func PlanRestore(from *archive.Reader, now time.Time) (fsm.Summary, error) {
	return summarize(from, func(_ uint32, group *archive.Reader) (_ fsm.Summary, err error) {
		scratch, err := os.MkdirTemp("", "ferry-restore-")
		if err != nil {
			return fsm.Summary{}, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
		if err := unpack(group, snapshot.Folder(scratch), snapshot.File.InSummary); err != nil {
			return fsm.Summary{}, err
		}
		return fsm.Summarize(snapshot.Folder(scratch), group.Header.Manifest, now.UnixMilli())
	})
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

func checkLevel(header *statepb.ArchiveHeader) error {
	if header.FeatureLevel > fsm.FeatureLevel {
		return fault.New(apipb.Code_UNSUPPORTED, "the backup is at feature level %d, and this program knows %d; use Ferry %s or newer",
			header.FeatureLevel, fsm.FeatureLevel, fault.Quote(header.Version))
	}
	return nil
}

// listFiles refuses a group's header that no node of this version could have written.
func listFiles(header *statepb.ArchiveHeader) ([]snapshot.File, error) {
	if err := checkLevel(header); err != nil {
		return nil, err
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
