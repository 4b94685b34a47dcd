package raftstore

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/raft"
)

// scan is what reading the whole log at start found.
type scan struct {
	extent  extent
	lineage Lineage
	// stale says that the log does not lead to the snapshot: an install stopped
	// between committing the snapshot and emptying the log.
	stale    bool
	lastTerm uint64
	lastAt   time.Time
}

func openLog(config Config, snapshot *Snapshot, term uint64, writer *writer) (*Log, error) {
	path, lastIndexPath := config.logPath(), config.path(lastIndexName)
	found, err := inspectLog(config.Layout, snapshot, term)
	if err != nil {
		return nil, err
	}

	saved, err := readLineage(config.path(lineageFile))
	if err != nil {
		return nil, err
	}
	opened, err := config.openBackend()
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	file, err := os.OpenFile(lastIndexPath, os.O_WRONLY, 0)
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	log := &Log{path: path, config: config, backend: opened, lastIndex: lastIndexFile{file}, writer: writer, extent: found.extent}
	log.saved = saved
	if found.stale {
		if err := log.reset(snapshot.Index); err != nil {
			return nil, errors.Join(fmt.Errorf("reset %s: %w", path, err), log.close())
		}
	}
	if found.stale || found.extent.empty() || found.extent.first > snapshot.Index {
		log.lineage = saved.Through(snapshot.Index).Then(At(snapshot.Index, snapshot.Term))
	} else {
		log.lineage = saved.Through(found.extent.first - 1)
	}
	if !found.stale {
		log.lineage = log.lineage.Then(found.lineage)
	}
	return log, nil
}

func scanLog(backend raft.LogStore, snapshot *Snapshot, reached uint64) (scan, error) {
	first, err := backend.FirstIndex()
	if err != nil {
		return scan{}, err
	}
	last, err := backend.LastIndex()
	if err != nil {
		return scan{}, err
	}
	switch end := max(last, snapshot.Index); {
	case end < reached:
		return scan{}, fmt.Errorf("it ends at entry %d, but it once reached %d", end, reached)
	case last == 0:
		return scan{extent: emptyExtent(snapshot.Index + 1)}, nil
	case first > last:
		return scan{}, fmt.Errorf("it runs from entry %d back to %d", first, last)
	case first > snapshot.Index+1:
		return scan{}, fmt.Errorf("it starts at entry %d, but the snapshot covers only up to %d", first, snapshot.Index)
	}
	found := scan{extent: emptyExtent(first), stale: last < snapshot.Index}
	for index := first; index <= last; index++ {
		entry := new(raft.Log)
		if err := readEntry(backend, index, entry); err != nil {
			return scan{}, err
		}
		if index == snapshot.Index && entry.Term != snapshot.Term {
			found.stale = true
		}
		found.extent.push(entry, RecentBytes)
		found.lineage.Add(SpanOf(entry))
		found.lastTerm, found.lastAt = entry.Term, entry.AppendedAt
	}
	return found, nil
}
