package replica

import (
	"cmp"
	"io"
	"math/rand/v2"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/clock"
	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// StateMachine is what a replica applies committed entries to.
type StateMachine interface {
	// Apply applies entries in order, and completes their requests in the proposal.Table.
	// After an error the state is undefined, and the replica stops.
	Apply([]proposal.Entry) error
	// Applied is the index of the last entry that was applied.
	Applied() uint64
	// Truncated is the correction path: the Raft log is being cut from an index on, so the
	// requests in flight may never be applied. Truncated must not wait for Apply.
	Truncated(from uint64)
	// Checkpoint captures the state between two calls of Apply.
	Checkpoint() (Checkpoint, error)
	// DirtyBytes is about how much the next checkpoint will write.
	DirtyBytes() int64
	// Restore replaces the state with a snapshot whose files are all staged.
	Restore(manifest []byte) error
	Close() error
	SnapshotFiles
}

// Checkpoint is the state as of one index. Apply goes on while it is persisted.
type Checkpoint interface {
	// Persist makes the checkpoint's files durable, and returns a manifest that names them.
	Persist() (manifest []byte, err error)
	Release()
}

// SnapshotFiles is the part of a state machine that moves a snapshot between replicas.
type SnapshotFiles interface {
	// Missing lists the files of another replica's snapshot that are not staged here yet.
	Missing(manifest []byte) ([]MissingFile, error)
	// FreeSpace deletes what it can, after Missing has listed more than fits.
	FreeSpace() error
	// OpenFile reads a file of a retained snapshot, from an offset.
	OpenFile(manifest []byte, name string, offset int64) (io.ReadCloser, error)
	// Suspect hears of a file that could not be sent, and so may be damaged.
	Suspect(name string)
	// Retain deletes the files that neither these snapshots nor the state need.
	Retain(manifests ...[]byte) error
}

// MissingFile is a file that a follower needs before it can install a snapshot.
type MissingFile struct {
	Name string
	// Staged is how much of Length is here already.
	Length, Staged int64
	// Stage stores the rest.
	Stage func(rest io.Reader) error
}

// Config is what Open needs. All of it is required, except Sizes and BeforeLogWrite.
type Config struct {
	// Self gives the node's Id, Name and PeerAddress.
	Self   *apipb.Member
	Layout raftstore.Layout
	// HasCluster reports false while the node waits for Bootstrap or Enter.
	HasCluster func() bool
	// OpenMachine opens the state at a snapshot, or empty if manifest is nil.
	OpenMachine func(manifest []byte, inFlight *proposal.Table) (StateMachine, error)
	// Barrier is a command that changes nothing. A new leader serves once that is applied.
	Barrier []byte
	// WatermarkPercent is how full a quorum's disks may get before sends are refused.
	WatermarkPercent func() uint32
	Hooks            Hooks

	// Life is this replica's, and Close ends it. The host runs its work for the replica under it.
	Life     *lifecycle.State
	Peers    *rpc.Client
	Clock    *clock.Clock
	Disk     *diskguard.Guard
	Logger   hclog.Logger
	Metrics  *metrics.Set
	Timeouts timeouts.Set
	Sizes    Sizes
	// BeforeLogWrite lets a test block or fail a write to the Raft log.
	BeforeLogWrite func(deleting bool) error
}

// Hooks is how a replica tells its host what has happened.
type Hooks struct {
	// OnLead runs once a new leader's state is current, just before that leader serves.
	OnLead func(*Leader)
	// OnAppend runs after each append from the current leader.
	OnAppend func(leader *peerpb.Sender)
	// BeforeCheckpoint runs when a checkpoint is due, and before the last one.
	BeforeCheckpoint func()
}

// Sizes are in bytes. Zero means the default.
type Sizes struct {
	// Checkpoint is how much is applied, or dirty, before a checkpoint starts.
	Checkpoint int64
	// Trailing is how much of the log outlives a checkpoint, for a follower that lags.
	Trailing int64
	// Memory is the node's memory budget.
	Memory int64
	// Shards, if set, counts the shards whose replicas share that budget now.
	Shards func() int64
}

// maxAppendEntries is how many entries Raft loads for one follower at a time. Raft cannot
// count bytes, so this is what bounds the memory of a catch-up.
const maxAppendEntries = 16

// nextCheckpoint varies by default. Replicas that all flushed at one moment would leave no quick quorum.
func (s Sizes) nextCheckpoint() int64 {
	most := s.ofMemory(4, 8<<20, 64<<20)
	return cmp.Or(s.Checkpoint, most-rand.N(most/4))
}

func (s Sizes) trailing() int64 { return cmp.Or(s.Trailing, 64<<20) }

// appendEntries is lowered if that many of the largest commands would take a quarter of the budget.
func (s Sizes) appendEntries() int {
	return int(s.ofMemory(4*limits.CommandBytes, 2, maxAppendEntries))
}

// applyBacklog bounds what a follower has queued for apply.
func (s Sizes) applyBacklog() int64 { return s.ofMemory(8, limits.CommandBytes, unappliedBytes) }

// proposals bounds the sends that a leader has accepted and not yet applied.
func (s Sizes) proposals() int {
	if s.shards() == 1 {
		return unappliedBytes
	}
	return int(s.ofMemory(2, 2*limits.CommandBytes, unappliedBytes))
}

// logCache is how much of the log's end stays in memory.
func (s Sizes) logCache() int64 {
	return s.ofMemory(16, raftstore.RecentBytes/s.shards(), raftstore.RecentBytes)
}

func (s Sizes) shards() int64 {
	if s.Shards == nil {
		return 1
	}
	return s.Shards()
}

// ofMemory divides this replica's part of the memory budget, within bounds.
func (s Sizes) ofMemory(divisor, least, most int64) int64 {
	if s.Memory == 0 {
		return most
	}
	return min(max(s.Memory/s.shards()/divisor, least), most)
}
