package cluster

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
)

// Inspection is what the files of a node hold, and which of them are damaged.
type Inspection struct {
	// LastIndex, LastTerm and LastEntry are as in a Recovery, or zero if Raft's files
	// are damaged.
	LastIndex, LastTerm uint64
	LastEntry           time.Time
	// CheckpointIndex is the last entry that the checkpoint holds. Files and Bytes
	// count the files of the checkpoint, which were all read.
	CheckpointIndex uint64
	Files           int
	Bytes           int64
	// Summary is of the checkpoint. It is nil if there is none, or it cannot be read.
	Summary *fsm.Summary
	Damage  []Damage
}

// Damage is one file that no longer holds what was written.
type Damage struct {
	Path  string
	Cause error
	// Raft says that it is one of Raft's own, so the node may have forgotten a vote or an entry.
	Raft bool
}

// Inspect makes the checks of PlanRecovery, goes on past damage, and changes nothing.
// The node must not be open. Progress hears how many of the bytes have been read.
func Inspect(ctx context.Context, dir *datadir.Dir, now time.Time, progress func(done, total int64)) (found Inspection, err error) {
	layout := raftLayout(dir, Tuning{})
	if clusterID, _ := dir.Cluster(); dir.NodeID() == "" {
		layout.Bolt = raftstore.HasBolt(layout.Dir)
	} else if clusterID == "" {
		return found, nil // Its next start makes Raft's files anew.
	}
	raft := raftstore.Check(layout, !dir.Restored())
	for _, path := range slices.Sorted(maps.Keys(raft.Failed)) {
		if err := found.note(Damage{Path: path, Cause: raft.Failed[path], Raft: true}); err != nil {
			return found, err
		}
	}
	found.LastIndex, found.LastTerm, found.LastEntry = raft.End.Index, raft.End.Term, raft.End.At
	if raft.Snapshot == nil || raft.Snapshot.Index == 0 {
		return found, nil
	}
	found.CheckpointIndex = raft.Snapshot.Index
	err = found.checkState(ctx, stateFolder(dir), raft.Snapshot.Manifest, now, progress)
	return found, err
}

// note returns a cause that says nothing of the file's content, such as a wrong permission.
func (i *Inspection) note(damage Damage) error {
	if !NeedsRepair(damage.Cause) {
		return damage.Cause
	}
	i.Damage = append(i.Damage, damage)
	return nil
}

func (i *Inspection) checkState(ctx context.Context, folder fsm.Folder, manifest []byte, now time.Time, progress func(done, total int64)) error {
	files, err := fsm.Files(manifest)
	if err != nil {
		return err
	}
	i.Files, i.Bytes = len(files), totalLength(files)
	readable, done := true, int64(0)
	for _, file := range files {
		failure := folder.Check(file)
		readable = readable && (failure == nil || !file.InSummary())
		// A crash may have stopped an install before it moved its files into place.
		if failure != nil && folder.CheckStaged(file) != nil {
			err = i.note(Damage{Path: filepath.Join(string(folder), file.Name), Cause: failure})
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		done += file.Length
		progress(done, i.Bytes)
	}
	if readable {
		i.Summary = &fsm.Summary{}
		*i.Summary, err = folder.Summarize(manifest, now.UnixMilli())
	}
	return err
}

func totalLength(files []fsm.File) (total int64) {
	for _, file := range files {
		total += file.Length
	}
	return total
}
