package fsm

import (
	"errors"
	"fmt"
	"os"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// cause is why the correction path runs. Its text is a metric's label.
type cause string

const (
	// A new leader overwrote this node's uncommitted Raft entries. Nothing
	// applied changes, so no file here is cut.
	causeConflict cause = "conflict"
	// The last stop was unclean. Everything is cut back to the last checkpoint.
	causeCrash cause = "crash"
	// A snapshot was installed, or a backup restored. All that its manifest does not
	// match is cut.
	causeSnapshot cause = "snapshot"
	// The cluster was recovered from another node's history. This node's has been
	// set aside whole, since no checkpoint ends where the two part.
	causeRecovery cause = "recovery"
	// This node had applied entries that its leader lacks. Its history has been set
	// aside in the same way.
	causeDivergence cause = "divergence"
)

// correct is the one path that every truncation takes. It cuts the files to a
// manifest, if it is given one, calls the timer store's correction hook, and
// releases the in-flight requests of the batches up to stale. The caller holds mu, and files
// too if there is a manifest.
func (f *FSM) correct(why cause, to *statepb.Manifest, stale uint64) error {
	if to != nil {
		if err := f.rewind(to); err != nil {
			return err
		}
	}
	cut := f.log.Load().End()
	timers := f.correctTimers(cut)
	released := f.inFlight.Release(stale, fmt.Errorf("this node's log was corrected after a %s", why))
	f.changed(0, 0)

	f.metrics.StaleRequests.Add(float64(released))
	f.metrics.Corrections.WithLabelValues(string(why)).Inc()
	f.logger.Info("corrected after a truncation", "cause", why, "applied", f.Applied(), "commit_log_end", cut,
		"timers_purged", timers.Purged, "timers_rearmed", timers.Rearmed, "requests_released", released)
	return nil
}

// Truncated reports that the Raft log was cut from an index on. It returns at
// once, because Raft calls it on a goroutine that must not wait for apply.
func (f *FSM) Truncated(from uint64) {
	// Later batches belong to a later term, which the cut does not touch.
	stale, applied := f.inFlight.Newest(), f.Applied()
	go func() {
		f.mu.Lock()
		defer f.unlockAndNotify()
		if from <= applied {
			f.fail(fmt.Errorf("the Raft log was cut from index %d, and entries up to %d were applied", from, applied))
		}
		if f.err == nil {
			f.fail(f.correct(causeConflict, nil, stale))
		}
	}()
}

// Restore replaces the state with a snapshot whose files are all staged. After
// an error the process must end; Open then finishes the install.
func (f *FSM) Restore(manifest []byte) error {
	to, err := decodeManifest(manifest)
	f.files.Lock()
	defer f.files.Unlock()
	f.mu.Lock()
	defer f.unlockAndNotify()
	if err == nil && f.err == nil {
		err = f.correct(causeSnapshot, to, f.inFlight.Newest())
	}
	if err == nil && f.err == nil {
		err = os.RemoveAll(f.path(stagingDir))
	}
	f.fail(err)
	return f.err
}

// rewind makes the files, and all that is built from them, match a manifest. It
// can be repeated after a crash at any point.
func (f *FSM) rewind(to *statepb.Manifest) error {
	f.generation++
	f.checkpoint = nil
	if err := f.closeFiles(); err != nil {
		return err
	}
	if err := f.adoptStaged(to); err != nil {
		return err
	}
	if err := f.cutFiles(to); err != nil {
		return err
	}
	log, err := commitlog.Open(commitlog.Config{
		Dir: f.path(commitLogDir), Synced: segmentsOf(to), SegmentBytes: f.config.SegmentBytes, Disk: f.config.Disk, Reserve: f.config.Reserve, ResidentBytes: f.config.MemoryBytes / 16,
	})
	if err != nil {
		return err
	}
	f.log.Store(log)
	f.garbage = loadGarbage(to, log)

	saved := ""
	if to.KeyedDir != "" {
		saved = f.path(to.KeyedDir)
	}
	if err := f.keyed.Load(saved); err != nil {
		return err
	}
	if err := f.loadKeyed(); err != nil {
		return err
	}
	f.dedup, err = loadDedup(log, to.DedupFrom)

	f.manifest, f.unsavedBytes = to, 0
	f.applied.Store(to.Index)
	f.publishDirty()
	return errors.Join(err, f.keyed.Err())
}

// loadKeyed builds all that is kept in memory from the keyed store.
func (f *FSM) loadKeyed() error {
	if err := f.loadRoot(); err != nil {
		return err
	}
	f.catalog.load(f.keyed)
	f.loadBroadcasts()
	f.queues = queue.Load(f.path(indexDir), f.keyed)
	f.lites = lite.Load(lite.Config{Keyed: f.keyed})
	f.queues.TokenFloor, f.lites.ForkClock = f.root.Fork.GetTokenFloor(), f.root.Fork.GetClock()
	f.liteTopics = lite.LoadTopics(lite.Config{Keyed: f.keyed})
	f.queues.OnLiteChange, f.queues.Level = f.liteChanged, f.root.FeatureLevel
	f.transactions, f.recent = txn.Load(f.keyed), kv.LoadRecent(f.keyed)
	f.timers.Load()
	return f.keyed.Err()
}
