package fsm

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// countedOutage is the most of the time since a backup that the lease clock counts.
	// It lets usual leases run out, and keeps retention from emptying an old backup.
	countedOutage = time.Minute

	// The old history went on after the fork, and signed handles with the same key. The
	// new one skips far more of each number than that can have used, so that no such
	// handle names anything here.
	skippedPositions = 1 << 48
	skippedIDs       = 1 << 32
	skippedTokens    = 1 << 40
)

var errLostReceipt = fault.New(apipb.Code_INVALID_HANDLE,
	"the handle is from a history that was lost in a restore or a recovery, and names nothing; receive again")

// History is 0, or a number that tells this history from those that forks gave up.
func (f *FSM) History() uint64 { return f.cluster.Load().Fork.GetTokenFloor() }

// ForkConfig says where a new history starts.
type ForkConfig struct {
	Manifest []byte
	// RestoredAt is set if the checkpoint is from a backup. Its members are then dropped.
	RestoredAt time.Time
	// HoldTimers pauses firing in each topic that has a pending timer.
	HoldTimers bool
}

// Fork makes the first checkpoint of a new history, and returns its manifest. The old
// checkpoint stays whole until the next Open. No FSM may have the folder open.
//
// It is the one change of state that is no command. So the Raft log must hold no earlier
// entry, and every other replica must start from a snapshot.
func (d Folder) Fork(config ForkConfig) (_ []byte, err error) {
	// No record is appended, so no segment needs room.
	f, err := Open(Config{Dir: string(d), Manifest: config.Manifest, SegmentBytes: 1})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	// This node is the only member, and an older program would not heed the fork.
	f.raiseLevel(FeatureLevel)
	if !config.RestoredAt.IsZero() {
		f.setMembers(nil)
		f.root.StampMs = max(f.root.StampMs, config.RestoredAt.Add(-countedOutage).UnixMilli())
	}
	for id := range f.catalog.topicsByID {
		if config.HoldTimers {
			f.timers.Hold(id)
		}
	}
	// Random, since one backup may be restored twice.
	far := func(least uint64) uint64 { return least + rand.N(least) }
	f.root.LastId += far(skippedIDs)
	floor := f.queues.Fork(far(skippedTokens), f.root.Clock)
	f.root.Clock++ // So no time is on both sides of the fork.
	f.root.Fork = &statepb.Fork{Clock: f.root.Clock, TokenFloor: floor}
	if err := f.log.Load().Skip(far(skippedPositions)); err != nil {
		return nil, err
	}

	checkpoint, err := f.Checkpoint()
	if err != nil {
		return nil, err
	}
	defer checkpoint.Release()
	return checkpoint.Persist()
}
