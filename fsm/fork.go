package fsm

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// countedOutage is how much of the time since a backup the lease clock counts, at most.
	// That lets usual leases run out, and keeps retention from emptying an old backup.
	countedOutage = time.Minute

	// The old history went on after the fork, and signed handles with the same key. The new
	// one skips far more of each counter than the old can have used, so that no such handle
	// names anything here.
	skippedPositions = 1 << 48
	skippedIDs       = 1 << 32
	skippedTokens    = 1 << 40
)

// ForkConfig says where a new history starts.
type ForkConfig struct {
	Manifest []byte
	// RestoredAt is set if the checkpoint is from a backup. Its members and classic consumers are then dropped.
	RestoredAt time.Time
	// HoldTimers pauses firing in each topic that has a pending timer or a schedule.
	HoldTimers bool
	// Standalone makes a shard of a split cluster a whole cluster, with the names that it has.
	Standalone bool
	// Reserve, if set, gives space to a write that finds the disk full.
	Reserve *disk.Reserve
}

// Fork makes the first checkpoint of a new history, and returns its manifest. The old
// checkpoint stays whole until the next Open. No FSM may have the folder open.
//
// A fork is the one change of state that is not a command. So the Raft log must hold no
// earlier entry, and every other replica must start from a snapshot.
func Fork(folder snapshot.Folder, config ForkConfig) ([]byte, error) {
	return rewrite(folder, config.Manifest, config.Reserve, func(f *FSM) error { return f.fork(config) })
}

// PlaceOn is the last step of a restored catalog's fork: it gives every shard's only replica to one
// node. A shard that did not serve yet has no topic, and is dropped.
func PlaceOn(node string, folder snapshot.Folder, manifest []byte, reserve *disk.Reserve) ([]byte, error) {
	return rewrite(folder, manifest, reserve, func(f *FSM) error {
		shards := f.state.ServingShards()
		f.state.ChangeSharding(func(sharding *statepb.Sharding) {
			old := sharding.Layout
			sharding.Placements, sharding.Layout = nil, &statepb.Layout{Version: old.GetVersion(), Replicas: old.GetReplicas(), MoveRate: old.GetMoveRate()}
			for _, shard := range shards {
				sharding.Placements = append(sharding.Placements, &statepb.ShardPlacement{Shard: shard, Replicas: []string{node}, Goal: []string{node}, Serving: true})
			}
		})
		return nil
	})
}

// rewrite changes a checkpoint outside apply, and returns the manifest of a new one.
func rewrite(folder snapshot.Folder, manifest []byte, reserve *disk.Reserve, change func(*FSM) error) (_ []byte, err error) {
	// No record is appended, so no segment needs room.
	f, err := Open(Config{Dir: string(folder), Manifest: manifest, SegmentBytes: 1, Reserve: reserve})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := change(f); err != nil {
		return nil, err
	}
	checkpoint, err := f.Checkpoint()
	if err != nil {
		return nil, err
	}
	defer checkpoint.Release()
	return checkpoint.Persist()
}

func (f *FSM) fork(config ForkConfig) error {
	s, root := f.state, f.state.Root

	// This node is the only member, and an older program would ignore the fork.
	f.handlers.cluster.raiseLevel(FeatureLevel)
	stamp := root.StampMs
	if !config.RestoredAt.IsZero() {
		f.handlers.cluster.setMembers(nil)
		s.Roster.Clear()
		root.StampMs = max(root.StampMs, config.RestoredAt.Add(-countedOutage).UnixMilli())
	}
	if config.HoldTimers {
		for id := range s.Catalog.TopicsByID {
			if s.WillFire(id) {
				s.Timers.Hold(id)
			}
		}
	}
	f.handlers.split.fork(time.Now())
	f.handlers.placement.fork()
	// The gaps are random, since one backup may be restored twice.
	far := func(least uint64) uint64 { return least + rand.N(least) }
	root.LastId += far(skippedIDs)
	floor, err := s.Queues.Fork(far(skippedTokens), root.Clock)
	if err != nil {
		return err
	}
	if config.Standalone {
		root.Sharding = nil
	}
	root.Clock++ // So no time is on both sides of the fork.
	root.Fork = &statepb.Fork{Clock: root.Clock, TokenFloor: floor, JumpClocks: root.Fork.GetJumpClocks()}
	if root.StampMs != stamp {
		root.Fork.JumpClocks = append(root.Fork.JumpClocks, root.Clock)
	}
	return s.Log().Skip(far(skippedPositions))
}
