package fsm

import (
	"errors"

	"github.com/ferrymq/ferry/fsm/compact"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Compact rewrites at most one mostly dead segment of the commit log, and writes the pending
// log lines of apply. It says whether to call it again, and whether a checkpoint would free
// disk. An error leaves the state intact. Persist waits for it, so capture no checkpoint meanwhile.
func (f *FSM) Compact() (again, wantsCheckpoint bool, err error) {
	f.files.Lock()
	defer f.files.Unlock()
	job, live, wantsCheckpoint, err := f.pickCompaction()
	if job == nil {
		return false, err == nil && (wantsCheckpoint || f.files.PinsKVFiles(f.Applied())), err
	}
	packed, err := job.Run(f.state.Log(), live)
	err = errors.Join(err, live.Rows.Close())
	f.guard.Lock()
	f.picker.Finish(job, err)
	f.guard.Unlock()
	if packed != nil {
		f.KeyIndex().Compacted(packed.Start, packed.End)
		f.config.Metrics.Compactions.Inc()
		f.config.Logger.Debug("compacted the commit log", "from", packed.Start, "to", packed.End, "bytes_before", job.Bytes(), "bytes_after", packed.Length)
	}
	if disk.IsDamage(err) {
		f.config.Suspect("")
	}
	return err == nil, err == nil || wantsCheckpoint, err
}

func (f *FSM) pickCompaction() (job *compact.Job, live compact.Live, wantsCheckpoint bool, err error) {
	s := f.state
	f.guard.Lock()
	defer f.guard.Unlock()
	if err := f.guard.Err(); err != nil {
		return nil, live, false, refusal.StateUnreadable(err)
	}
	f.events.flush()
	s.Dedup.Trim()
	f.picker.Forgotten(s.Timers.Cancels().Oldest(), s.Recent.Oldest())
	job, wantsCheckpoint = f.picker.Pick(s.Log().Extents(), snapshot.FilesIn(f.files.Last(), snapshot.CommitLogDir), s.Dedup.From())
	// A running hash reads records that may have died since its index.
	if job == nil || len(f.hashes.Reading()) > 0 {
		return nil, live, wantsCheckpoint, nil
	}
	live.Indexes = make(map[uint64]queue.Reader)
	for _, index := range s.Queues.Snapshots(nil) {
		live.Indexes[index.Topic] = index
	}
	if live.Rows, err = s.KV.View(); err != nil {
		return nil, live, false, err
	}
	live.Removed, live.Clock = s.Removed(live.Rows), s.Root.Clock
	return job, live, wantsCheckpoint, nil
}
