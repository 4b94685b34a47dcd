package fsm

import (
	"errors"
	"math/rand/v2"
	"time"
)

const (
	// countedOutage is the most of the time since a backup that the lease clock counts.
	// It lets usual leases run out, and keeps retention from emptying an old backup.
	countedOutage = time.Minute

	// The old cluster went on after the backup, and signed handles with the same key.
	// The new one skips far more of each number than that can have used, so that no such
	// handle names anything here.
	skippedPositions = 1 << 48
	skippedIDs       = 1 << 32
	skippedTokens    = 1 << 40
)

// Fork makes a checkpoint from a backup the first of a new cluster, and returns its
// manifest. No FSM may have the folder open. It is the one change of state that is no
// command: every later replica starts from a snapshot that follows it.
func (d Folder) Fork(manifest []byte, nowMillis int64, holdTimers bool) (forked []byte, err error) {
	// No record is appended, so no segment needs room.
	f, err := Open(Config{Dir: string(d), Manifest: manifest, SegmentBytes: 1})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	f.setMembers(nil)
	f.root.StampMs = max(f.root.StampMs, nowMillis-countedOutage.Milliseconds())
	for id := range f.catalog.topicsByID {
		if holdTimers && f.timers.Lane(id).Pending > 0 {
			f.timers.Pause(id, true)
		}
	}
	// Random, since one backup may be restored twice.
	far := func(least uint64) uint64 { return least + rand.N(least) }
	f.root.LastId += far(skippedIDs)
	f.queues.SkipTokens(far(skippedTokens))
	if err := f.log.Load().Skip(far(skippedPositions)); err != nil {
		return nil, err
	}

	checkpoint, err := f.Checkpoint()
	if err != nil {
		return nil, err
	}
	defer checkpoint.Release()
	if forked, err = checkpoint.Persist(); err != nil {
		return nil, err
	}
	return forked, f.Retain()
}
