package raftstore

import (
	"math"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
)

// Findings is what Check found.
type Findings struct {
	// Snapshot is nil if its file failed.
	Snapshot *Snapshot
	// End is zero if any file did.
	End End
	// Failed has an error for each such file, by path.
	Failed map[string]error
}

// Check is Inspect, except that it goes on past a file that fails. A store that has
// yet to be seeded has only its snapshot.
func Check(layout Layout, seeded bool) Findings {
	found := Findings{Failed: map[string]error{}}
	note := func(path string, err error) {
		if err != nil {
			found.Failed[path] = err
		}
	}
	var err error
	found.Snapshot, err = ReadSnapshot(layout.Dir)
	if note(layout.path(snapshotFile), err); !seeded {
		if _, err := os.Stat(layout.path(snapshotFile)); err != nil {
			note(layout.path(snapshotFile), damaged(layout.path(snapshotFile), err))
		}
		return found
	}
	_, err = inspectVotes(layout.path(voteFile))
	note(layout.path(voteFile), err)
	_, lastIndexErr := readLastIndex(layout.path(lastIndexName))
	if lastIndexErr != nil {
		note(layout.path(lastIndexName), damaged(layout.path(lastIndexName), lastIndexErr))
	}
	if found.Snapshot == nil || lastIndexErr != nil {
		note(layout.logPath(), inspectEntries(layout))
	} else {
		_, err = inspectLog(layout, found.Snapshot, math.MaxUint64)
		note(layout.logPath(), err)
	}
	if len(found.Failed) == 0 {
		// All that is left to fail is a term from before the log's.
		found.End, err = Inspect(layout)
		note(layout.path(voteFile), err)
	}
	return found
}

// inspectEntries checks a log with nothing to say where it should start and end.
func inspectEntries(layout Layout) error {
	err := layout.inspectBackend(func(log raft.LogStore) error {
		first, err := log.FirstIndex()
		if err == nil {
			_, err = scanLog(log, &Snapshot{Index: first}, 0)
		}
		return err
	})
	if err != nil {
		return damaged(layout.logPath(), err)
	}
	return nil
}

// HasBolt reports whether a store keeps its log in raft-boltdb, for a caller that has
// lost its own record of that.
func HasBolt(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, logFile))
	return err == nil
}
