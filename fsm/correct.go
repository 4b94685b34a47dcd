package fsm

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/keyindex"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// cause is why the correction path runs. Its text is a metric's label.
type cause string

const (
	// A new leader overwrote this node's uncommitted Raft entries. Nothing applied changes,
	// so no file here is cut.
	causeConflict cause = "conflict"
	// The last stop was unclean. Everything is cut back to the last checkpoint.
	causeCrash cause = "crash"
	// A snapshot was installed, or a backup restored. All that its manifest does not match is cut.
	causeSnapshot cause = "snapshot"
	// The cluster was recovered from another node's history. This node's has been set aside
	// whole, since no checkpoint ends where the two diverge.
	causeRecovery cause = "recovery"
	// This node had applied entries that its leader lacks. Its history has been set aside too.
	causeDivergence cause = "divergence"
)

// replayTime is about how long the Raft log since a checkpoint takes to apply.
const replayTime = 3 * time.Second

// correct is the one path that every truncation takes. It:
//
//  1. cuts the files back to a manifest, if it is given one;
//  2. calls the timer store's correction hook;
//  3. releases the in-flight requests of the batches up to stale, whose outcome is now unknown.
//
// The caller holds the state's lock, and that of the files too if there is a manifest.
func (f *FSM) correct(why cause, to *statepb.Manifest, stale uint64) error {
	if to != nil {
		if err := f.rewind(to); err != nil {
			return err
		}
	}
	cut := f.state.Log().End()
	timers := f.correctTimers(cut)
	released := f.inFlight.Release(stale, fmt.Errorf("this node's log was corrected after a %s", why))
	f.state.Changes.AddEverything()

	f.config.Metrics.StaleRequests.Add(float64(released))
	f.config.Metrics.Corrections.WithLabelValues(string(why)).Inc()
	f.config.Logger.Info("corrected after a truncation", "cause", why, "applied", f.Applied(), "commit_log_end", cut,
		"timers_purged", timers.Purged, "timers_rearmed", timers.Rearmed, "requests_released", released)
	return f.state.KV.Err() // The hook reads the KV store, which keeps its first error.
}

// Truncated reports that the Raft log is about to be cut from an index on. It returns at once, because
// Raft calls it on a goroutine that must not wait for apply.
func (f *FSM) Truncated(from uint64) {
	// Later batches belong to a later term, which the cut does not touch.
	stale, applied := f.inFlight.Newest(), f.Applied()
	go func() {
		f.guard.Lock()
		defer f.unlockAndNotify()
		if from <= applied {
			f.guard.Fail(fmt.Errorf("the Raft log was cut from index %d, and entries up to %d were applied", from, applied))
		}
		if f.guard.Err() == nil {
			f.guard.Fail(f.correct(causeConflict, nil, stale))
		}
	}()
}

// Restore replaces the state with a snapshot whose files are all staged. After an error the
// process must end, and the next Open finishes the install.
func (f *FSM) Restore(manifest []byte) error {
	to, err := snapshot.DecodeManifest(manifest)
	f.files.Lock()
	defer f.files.Unlock()
	f.guard.Lock()
	defer f.unlockAndNotify()
	if err == nil && f.guard.Err() == nil {
		if err = f.correct(causeSnapshot, to, f.inFlight.Newest()); err == nil {
			err = f.files.DropStaged()
		}
	}
	f.guard.Fail(err)
	return f.guard.Err()
}

// rewind makes the files, and all that is built from them, match a manifest. It is
// idempotent, so it can be repeated after a crash at any point.
func (f *FSM) rewind(to *statepb.Manifest) error {
	s := f.state
	s.Generation++
	if err := f.closeFiles(); err != nil {
		return err
	}
	if err := f.files.CutTo(to); err != nil {
		return err
	}
	log, err := commitlog.Open(commitlog.Config{
		Dir: f.folder.Path(snapshot.CommitLogDir), Synced: snapshot.Segments(to), SegmentBytes: f.config.SegmentBytes,
		Disk: f.config.Disk, Reserve: f.config.Reserve, ResidentBytes: f.config.MemoryBytes / 16, Logs: f.config.Shards,
	})
	if err != nil {
		return err
	}
	s.SetLog(log)
	f.keyIndex.Store(keyindex.Open(keyindex.Config{
		Dir: f.folder.Path(snapshot.LookupDir), Log: log, Logger: f.config.Logger, TailBytes: f.config.SegmentBytes / 128,
	}))
	f.picker.Load(log.Extents(), snapshot.FilesIn(to, snapshot.CommitLogDir), to.UnplacedGarbage)

	saved := ""
	if to.KeyedDir != "" {
		saved = f.folder.Path(to.KeyedDir)
	}
	if err := s.KV.Load(saved); err != nil {
		return err
	}
	// Pebble would resume its compactions at once, and take half the processor from the start.
	s.KV.DelayCompactions(time.Hour)
	defer s.KV.DelayCompactions(replayTime)
	if err := s.Load(); err != nil {
		return err
	}
	err = s.Dedup.Load(s.Root, log, to.DedupFrom)

	f.files.SetLast(to)
	s.UnsavedBytes = 0
	s.SetApplied(to.Index)
	s.PublishDirty()
	return err
}
