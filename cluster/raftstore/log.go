package raftstore

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// compactionStep is how much one transaction deletes. Appends wait for it.
const compactionStep = 2 << 20

// Log is a raft.LogStore that checksums its entries, has no gaps, and notices when it
// comes back shorter. Raft must be set never to compact it: then every deletion
// that Raft asks for is a conflict.
type Log struct {
	path      string
	config    Config
	backend   backend
	lastIndex lastIndexFile
	writer    *writer

	// writing orders changes. Readers never take it.
	writing sync.Mutex
	// saved is what the lineage's file holds.
	saved Lineage

	mu      sync.RWMutex
	extent  extent
	lineage Lineage
	// truncations tells a reader that an entry went missing for a good reason.
	truncations uint64
}

// FirstIndex implements raft.LogStore.
func (l *Log) FirstIndex() (uint64, error) {
	first, _ := l.Bounds()
	return first, nil
}

// LastIndex implements raft.LogStore.
func (l *Log) LastIndex() (uint64, error) {
	_, last := l.Bounds()
	return last, nil
}

// Bounds returns the oldest and newest index, or zeros if the log is empty.
func (l *Log) Bounds() (first, last uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.extent.empty() {
		return 0, 0
	}
	return l.extent.first, l.extent.next() - 1
}

// Bytes returns the weight of the entries after one index, up to and with another.
func (l *Log) Bytes(after, through uint64) int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return max(l.extent.totalBefore(through+1)-l.extent.totalBefore(after+1), 0)
}

// Reach returns the oldest index from which the entries up to and with through
// weigh no more than bytes.
func (l *Log) Reach(through uint64, bytes int64) uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.extent.reaching(l.extent.totalBefore(through+1) - bytes)
}

// Holds reports whether the log has the entry with this index and term.
func (l *Log) Holds(index, term uint64) bool {
	var entry raft.Log
	return l.GetLog(index, &entry) == nil && entry.Term == term
}

// GetLog implements raft.LogStore.
func (l *Log) GetLog(index uint64, entry *raft.Log) error { return l.read(index, entry, true) }

func (l *Log) read(index uint64, entry *raft.Log, useCache bool) error {
	l.mu.RLock()
	exists, cached, truncations := l.extent.has(index), l.extent.cached(index), l.truncations
	l.mu.RUnlock()
	if !exists {
		return raft.ErrLogNotFound
	}
	if cached != nil && useCache {
		*entry = *cached
		return nil
	}
	err := readEntry(l.backend, index, entry)
	if err == nil {
		return nil
	}
	l.mu.RLock()
	deleted := !l.extent.has(index) || l.truncations != truncations
	l.mu.RUnlock()
	if deleted && errors.Is(err, raft.ErrLogNotFound) {
		return raft.ErrLogNotFound
	}
	// Raft would panic on the error. The node is silent from here on, so the
	// placeholder is never sent or applied.
	_ = l.writer.halt(damaged(l.path, err))
	*entry = raft.Log{Index: index, Type: raft.LogNoop}
	return nil
}

func readEntry(backend raft.LogStore, index uint64, entry *raft.Log) error {
	// The decoder would write into slices that a cached entry shares.
	*entry = raft.Log{}
	err := guarded(func() error { return backend.GetLog(index, entry) })
	if err == nil {
		err = VerifyChecksum(entry)
	}
	if err == nil && entry.Index != index {
		err = fmt.Errorf("entry %d is in its place", entry.Index)
	}
	if err != nil {
		return fmt.Errorf("entry %d: %w", index, err)
	}
	return nil
}

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.writer.do("append to the Raft log", func() error {
		next := l.extent.next()
		stored := make([]*raft.Log, len(entries))
		for i, entry := range entries {
			if entry.Index != next {
				return fmt.Errorf("got entry %d where %d is due", entry.Index, next)
			}
			next++
			// A copy, because the leader's entry is part of a future.
			stored[i] = new(*entry)
			if len(entry.Extensions) == 0 {
				SetChecksum(stored[i])
			}
		}
		if l.config.Storing != nil {
			l.config.Storing(stored)
		}
		start := time.Now()
		if err := l.write(false, func() error { return l.backend.StoreLogs(stored) }); err != nil {
			return err
		}
		l.config.Synced(time.Since(start))
		l.mu.Lock()
		for _, entry := range stored {
			l.extent.push(entry, l.config.cacheBytes())
			l.lineage.Add(SpanOf(entry))
		}
		l.mu.Unlock()
		return l.lastIndex.raise(next - 1)
	})
}

// DeleteRange implements raft.LogStore, for a suffix that a new leader overwrites.
func (l *Log) DeleteRange(from, through uint64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.writer.do("cut the Raft log", func() error {
		if !l.extent.has(from) || through != l.extent.next()-1 {
			return fmt.Errorf("entries %d to %d are not a suffix of %d to %d", from, through, l.extent.first, l.extent.next()-1)
		}
		if err := l.config.Conflict(from); err != nil {
			return err
		}
		if err := l.lastIndex.lower(from - 1); err != nil {
			return err
		}
		l.mu.Lock()
		l.extent.dropFrom(from)
		l.lineage = l.lineage.Through(from - 1)
		l.truncations++
		l.mu.Unlock()
		return l.delete(from, through)
	})
}

// Compact deletes the entries before an index, oldest first and in steps, so that
// appends go on meanwhile. It always leaves the newest entry.
func (l *Log) Compact(before uint64) error {
	for {
		if done, err := l.compactStep(before); done || err != nil {
			return err
		}
	}
}

func (l *Log) compactStep(before uint64) (done bool, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	first := l.extent.first
	before = min(before, l.extent.next()-1, l.extent.reaching(l.extent.totalBefore(first)+compactionStep))
	if before <= first {
		return true, nil
	}
	// The first entry that stays shows where the last saved term continues.
	if known := l.lineage.Through(before); known.End().Term != l.saved.End().Term {
		if err := l.saveLineage(known); err != nil {
			return false, err
		}
	}
	return false, l.writer.do("compact the Raft log", func() error {
		l.mu.Lock()
		l.extent.dropBefore(before)
		l.mu.Unlock()
		return l.delete(first, before-1)
	})
}

// Reset empties the log, to go on after an installed snapshot. Raft must not be
// running, since it caches the last entry.
func (l *Log) Reset(snapshotIndex uint64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.writer.do("reset the Raft log", func() error { return l.reset(snapshotIndex) })
}

func (l *Log) reset(snapshotIndex uint64) error {
	if err := l.lastIndex.lower(snapshotIndex); err != nil {
		return err
	}
	l.mu.Lock()
	l.extent, l.lineage = emptyExtent(snapshotIndex+1), l.saved.Through(snapshotIndex)
	l.truncations++
	l.mu.Unlock()
	// In one transaction: a stale remainder that began just after the snapshot would
	// pass for a good log at the next start.
	return l.delete(0, math.MaxUint64)
}

// delete needs room too, since bbolt writes each changed page to a new place.
func (l *Log) delete(from, through uint64) error {
	return l.write(true, func() error { return l.backend.DeleteRange(from, through) })
}

func (l *Log) write(deleting bool, change func() error) error {
	if l.config.BeforeWrite != nil {
		if err := l.config.BeforeWrite(deleting); err != nil {
			return err
		}
	}
	return l.config.Reserve.WithRoom(change)
}

func (l *Log) close() error {
	var err error
	if l.writer.failure.Load() == nil {
		err = l.lastIndex.file.Sync()
	}
	return errors.Join(err, l.lastIndex.file.Close(), l.backend.Close())
}
