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
	repair.Inspection
	// Findings has an entry for each damaged file, identity files included.
	Findings []Finding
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
	if result.Inspection, err = repair.Inspect(ctx, dir, time.Now(), progress); err != nil {
		return Inspected{}, err
	}
	if result.NodeID = dir.NodeID(); result.NodeID != "" {
		result.Name, result.RaftLog, result.Restored = dir.Name(), dir.RaftLog(), dir.Restored()
		result.ClusterID, result.Epoch = dir.Cluster()
	}
	for _, peer := range dir.Peers() {
		result.Peers = append(result.Peers, peer.Name)
	}
	for _, file := range slices.Sorted(maps.Keys(identities)) {
		result.note(dir, file, identities[file], remedyRewrite)
	}
	for _, damage := range result.Damage {
		result.note(dir, damage.Path, damage.Cause, remedyFor(damage, len(result.Peers) == 0))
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
