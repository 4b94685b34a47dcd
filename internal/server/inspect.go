package server

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
)

// Inspected is what a stopped node's folder holds.
type Inspected struct {
	// These are empty if both identity files are damaged.
	Name, NodeID, ClusterID, RaftLog string
	Epoch                            uint64
	Peers                            []string
	// Restored is true if a restore created the folder and no node has run on it.
	Restored bool
	// Inspection is of the root group. In a split cluster its Summary adds up all of Replicas.
	repair.Inspection
	// Replicas has each Raft group, if the cluster is split.
	Replicas []InspectedReplica
	// Findings has an entry for each damaged file, identity files included.
	Findings []Finding
}

// InspectedReplica is one Raft group's part of a folder.
type InspectedReplica struct {
	Shard uint32
	Epoch uint64
	Peers []string
	repair.Inspection
}

// Finding is a damaged file, by its path inside the folder.
type Finding struct{ File, Problem, Remedy string }

const (
	remedyRewrite = "Start the node: it writes the file again from the other identity file."
	remedyFetch   = "Start the node while the others run: it repairs itself from them."
	remedyRejoin  = "Start the node while a majority of the others runs: it rejoins under a new identity. Do not recover a cluster from this folder."
	remedyReplace = "If the cluster has other nodes, remove this one from it and join it again with an empty folder. If not, restore a backup."
	remedyRestore = "No other node has a copy: restore a backup into a new folder."
	remedySalvage = remedyRestore + " Until then the node serves what is sound, if it can start."
)

// Inspect reads every file that the node needs to start, and changes nothing. Damage is
// reported in the result, not as an error. progress is called with the number of bytes
// read.
func Inspect(ctx context.Context, path string, progress func(done, total int64)) (result Inspected, err error) {
	if err := checkUsed(path); err != nil {
		return Inspected{}, err
	}
	dir, identities, err := datadir.Examine(path)
	if err != nil {
		return Inspected{}, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if result.NodeID = dir.NodeID(); result.NodeID != "" {
		result.Name, result.RaftLog, result.Restored = dir.Name(), dir.RaftLog(), dir.Restored()
		result.ClusterID, result.Epoch = dir.Cluster()
	}
	for _, file := range slices.Sorted(maps.Keys(identities)) {
		result.note(dir, file, identities[file], remedyRewrite)
	}
	var read int64
	var whole fsm.Summary
	for _, group := range dir.Groups() {
		found := InspectedReplica{Shard: group.Shard()}
		if found.Inspection, err = repair.Inspect(ctx, group, time.Now(), func(done, total int64) { progress(read+done, read+total) }); err != nil {
			return Inspected{}, err
		}
		_, found.Epoch = group.Cluster()
		for _, peer := range group.Peers() {
			found.Peers = append(found.Peers, peer.Name)
		}
		for _, damage := range found.Damage {
			result.note(dir, damage.Path, damage.Cause, remedyFor(damage, len(found.Peers) == 0))
		}
		if read += found.Bytes; found.Summary != nil {
			whole.Add(found.Shard, *found.Summary)
		}
		if group == dir {
			result.Inspection, result.Peers = found.Inspection, found.Peers
		}
		if dir.HadCatalog() {
			result.Replicas = append(result.Replicas, found)
		}
	}
	if dir.Split() && result.Summary != nil {
		result.Summary = &whole
	}
	return result, nil
}

func remedyFor(damage repair.Damage, alone bool) string {
	switch {
	case alone && damage.Raft:
		return remedyRestore
	case alone:
		return remedySalvage
	case damage.Raft:
		return remedyRejoin
	}
	return remedyFetch
}

func (i *Inspected) note(dir *datadir.Dir, path string, cause error, remedy string) {
	if i.NodeID == "" {
		remedy = remedyReplace
	}
	inside := strings.NewReplacer(path+" is damaged: ", "", dir.Path()+string(filepath.Separator), "")
	i.Findings = append(i.Findings, Finding{File: inside.Replace(path), Problem: inside.Replace(cause.Error()), Remedy: remedy})
}
