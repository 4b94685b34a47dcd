package raftstore

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk"
)

// ReadSnapshot returns the newest snapshot of a store that is not open.
func ReadSnapshot(dir string) (*Snapshot, error) {
	snapshots, err := openSnapshots(filepath.Join(dir, snapshotFile), nil)
	if err != nil {
		return nil, err
	}
	return snapshots.Newest(), nil
}

// End is how far a history goes, committed or not.
type End struct {
	Index, Term uint64
	// At is when its leader wrote the last entry. It is zero if only a snapshot is left.
	At time.Time
}

// Inspect checks a store that is not open, and changes nothing.
func Inspect(layout Layout) (end End, err error) {
	snapshot, err := ReadSnapshot(layout.Dir)
	if err != nil {
		return End{}, err
	}
	votes, err := inspectVotes(layout.path(voteFile))
	if err != nil {
		return End{}, err
	}
	found, err := inspectLog(layout, snapshot, votes.term)
	if end = (End{Index: snapshot.Index, Term: snapshot.Term}); err == nil && !found.stale && !found.extent.empty() {
		end = End{Index: found.extent.next() - 1, Term: found.lastTerm, At: found.lastAt}
	}
	return end, err
}

func inspectLog(layout Layout, snapshot *Snapshot, term uint64) (found scan, err error) {
	path, lastIndexPath := layout.logPath(), layout.path(lastIndexName)
	reached, err := readLastIndex(lastIndexPath)
	if err != nil {
		return scan{}, damaged(lastIndexPath, err)
	}
	err = layout.inspectBackend(func(log raft.LogStore) (err error) {
		found, err = scanLog(log, snapshot, reached)
		return err
	})
	if err != nil {
		return scan{}, damaged(path, err)
	}
	if seen := max(found.lastTerm, snapshot.Term); term < seen {
		return scan{}, damaged(layout.path(voteFile), fmt.Errorf("it is at term %d, but the log has seen term %d", term, seen))
	}
	return found, nil
}

// End returns the last entry's index and term, or else the snapshot's.
func (s *Store) End() End {
	var last raft.Log
	if _, index := s.Log.Bounds(); index > 0 && s.Log.GetLog(index, &last) == nil {
		return End{Index: last.Index, Term: last.Term, At: last.AppendedAt}
	}
	snapshot := s.Snapshots.Newest()
	return End{Index: snapshot.Index, Term: snapshot.Term}
}

// Scrub reads the log and the vote back from disk. Damage goes to Config.Fail.
func (s *Store) Scrub(ctx context.Context) {
	s.Log.scrub(ctx)
	s.Votes.mu.Lock()
	defer s.Votes.mu.Unlock()
	err := checkBolt(s.Votes.path)
	if err == nil {
		_, err = readHardState(s.Votes.bolt)
	}
	if err != nil {
		_ = s.Votes.writer.halt(damaged(s.Votes.path, err))
	}
}

func (l *Log) scrub(ctx context.Context) {
	// A start needs every record of a segment, and not only the entries that live.
	if segments, ok := l.backend.(*segmentLog); ok {
		if err := segments.journal.Check(); err != nil {
			_ = l.writer.halt(damaged(l.path, err))
		}
		return
	}
	var entry raft.Log
	for index, last := l.Bounds(); index != 0 && index <= last && ctx.Err() == nil; index++ {
		_ = l.read(index, &entry, false) // Compaction may have taken it.
	}
}

// Mend writes the newest snapshot again if its file is damaged, and reports whether
// it was. It must not overlap Commit.
func (s *Snapshots) Mend() (bool, error) {
	newest := s.Newest()
	if newest.Index == 0 {
		return false, nil
	}
	framed, err := os.ReadFile(s.path)
	if err == nil {
		_, err = decodeSnapshot(framed)
	} else if !disk.IsDamage(err) {
		return false, err
	}
	if err == nil {
		return false, nil
	}
	return true, s.Commit(newest)
}

// MendLastIndex is Snapshots.Mend for the last-index file.
func (l *Log) MendLastIndex() (bool, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if _, err := readLastIndex(l.lastIndex.file.Name()); err == nil || l.writer.failure.Load() != nil {
		return false, nil
	}
	file, err := os.OpenFile(l.lastIndex.file.Name(), os.O_WRONLY|os.O_CREATE, disk.FileMode)
	if err != nil {
		return false, err
	}
	_ = l.lastIndex.file.Close() // What it holds is being replaced.
	l.lastIndex.file = file
	return true, l.lastIndex.lower(l.extent.next() - 1)
}
