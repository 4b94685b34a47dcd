// Package layout says where a shard's files are in a data folder: raft/ belongs to
// package raftstore, and state/ to package fsm.
package layout

import (
	"path/filepath"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk/datadir"
)

const stateName = "state"

// RaftPath is the folder of the Raft log, the vote and the newest snapshot.
func RaftPath(dir *datadir.Dir) string { return filepath.Join(dir.ShardPath(), "raft") }

// Raft adds the kind of log. A positive segmentBytes lowers the size of its segments.
func Raft(dir *datadir.Dir, segmentBytes int64) raftstore.Layout {
	return raftstore.Layout{Dir: RaftPath(dir), Bolt: dir.RaftLog() == datadir.BoltLog, SegmentBytes: max(segmentBytes, 0), Reserve: dir.Reserve()}
}

// State is the state machine's folder.
func State(dir *datadir.Dir) snapshot.Folder {
	return snapshot.Folder(filepath.Join(dir.ShardPath(), stateName))
}

// DamagedState is the state machine's folder from before the node rejoined.
func DamagedState(dir *datadir.Dir) string { return filepath.Join(dir.DamagedShardPath(), stateName) }

// TotalLength adds up the lengths of some files of the state.
func TotalLength(files []snapshot.File) (total int64) {
	for _, file := range files {
		total += file.Length
	}
	return total
}
