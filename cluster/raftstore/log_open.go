package raftstore

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/raft"
)

// survey is what reading the whole log at start found.
type survey struct {
	extent  extent
	lineage Lineage
	// stale says that the log does not lead to the snapshot: an install stopped
	// between committing the one and emptying the other.
	stale    bool
	lastTerm uint64
	lastAt   time.Time
}

func openLog(config Config, snapshot *Snapshot, term uint64, writer *writer) (*Log, error) {
	path, markPath := config.logPath(), config.path(markFile)
	found, err := inspectLog(config.Layout, snapshot, term)
	if err != nil {
		return nil, err
	}

	remembered, err := readLineage(config.path(lineageFile))
	if err != nil {
		return nil, err
	}
	opened, err := config.openBackend()
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	file, err := os.OpenFile(markPath, os.O_WRONLY, 0)
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	log := &Log{path: path, config: config, backend: opened, unwrapped: opened, mark: mark{file}, writer: writer, extent: found.extent}
	log.remembered = remembered
	if config.WrapLog != nil {
		log.backend = config.WrapLog(opened)
	}
	if found.stale {
		if err := log.reset(snapshot.Index); err != nil {
			return nil, errors.Join(fmt.Errorf("reset %s: %w", path, err), log.close())
		}
	}
	if found.stale || found.extent.empty() || found.extent.first > snapshot.Index {
		log.lineage = remembered.Through(snapshot.Index).Then(At(snapshot.Index, snapshot.Term))
	} else {
		log.lineage = remembered.Through(found.extent.first - 1)
	}
	if !found.stale {
		log.lineage = log.lineage.Then(found.lineage)
	}
	return log, nil
}

func surveyLog(backend raft.LogStore, snapshot *Snapshot, reached uint64) (survey, error) {
	first, err := backend.FirstIndex()
	if err != nil {
		return survey{}, err
	}
	last, err := backend.LastIndex()
	if err != nil {
		return survey{}, err
	}
	switch end := max(last, snapshot.Index); {
	case end < reached:
		return survey{}, fmt.Errorf("it ends at entry %d, but it once reached %d", end, reached)
	case last == 0:
		return survey{extent: emptyExtent(snapshot.Index + 1)}, nil
	case first > last:
		return survey{}, fmt.Errorf("it runs from entry %d back to %d", first, last)
	case first > snapshot.Index+1:
		return survey{}, fmt.Errorf("it starts at entry %d, but the snapshot covers only up to %d", first, snapshot.Index)
	}
	found := survey{extent: emptyExtent(first), stale: last < snapshot.Index}
	for index := first; index <= last; index++ {
		entry := new(raft.Log)
		if err := readEntry(backend, index, entry); err != nil {
			return survey{}, err
		}
		if index == snapshot.Index && entry.Term != snapshot.Term {
			found.stale = true
		}
		found.extent.push(entry)
		found.lineage.Add(SpanOf(entry))
		found.lastTerm, found.lastAt = entry.Term, entry.AppendedAt
	}
	return found, nil
}
