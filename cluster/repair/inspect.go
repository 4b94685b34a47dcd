package repair

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk/datadir"
)

// Inspection is what the files of a node hold, and which of them are damaged.
type Inspection struct {
	// LastIndex and LastTerm are of the log's last entry, and LastEntry is when that was written.
	// They are zero if Raft's files are damaged.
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
	// Raft says that the file is one of Raft's own, so the node may have forgotten a vote or an entry.
	Raft bool
}

// Inspect checks every file of a node that is not open, goes on past damage, and changes nothing.
// Progress hears how many of the bytes have been read.
func Inspect(ctx context.Context, dir *datadir.Dir, now time.Time, progress func(done, total int64)) (found Inspection, err error) {
	files := layout.Raft(dir, 0)
	if clusterID, _ := dir.Cluster(); dir.NodeID() == "" {
		files.Bolt = raftstore.HasBolt(files.Dir)
	} else if clusterID == "" {
		return found, nil // The node's next start makes Raft's files anew.
	}
	checked := raftstore.Check(files, !dir.Restored())
	for _, path := range slices.Sorted(maps.Keys(checked.Failed)) {
		if err := found.note(Damage{Path: path, Cause: checked.Failed[path], Raft: true}); err != nil {
			return found, err
		}
	}
	found.LastIndex, found.LastTerm, found.LastEntry = checked.End.Index, checked.End.Term, checked.End.At
	if checked.Snapshot == nil || checked.Snapshot.Index == 0 {
		return found, nil
	}
	found.CheckpointIndex = checked.Snapshot.Index
	err = found.checkState(ctx, layout.State(dir), checked.Snapshot.Manifest, now, progress)
	return found, err
}

// note returns a cause that says nothing of the file's content, such as a wrong permission.
func (i *Inspection) note(damage Damage) error {
	if !Needed(damage.Cause) {
		return damage.Cause
	}
	i.Damage = append(i.Damage, damage)
	return nil
}

func (i *Inspection) checkState(ctx context.Context, folder snapshot.Folder, manifest []byte, now time.Time, progress func(done, total int64)) error {
	files, err := snapshot.Files(manifest)
	if err != nil {
		return err
	}
	i.Files, i.Bytes = len(files), layout.TotalLength(files)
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
		*i.Summary, err = fsm.Summarize(folder, manifest, now.UnixMilli())
	}
	return err
}
