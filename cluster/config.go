package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/throttle"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config is what Open needs. Dir, Self and Transport are required, and stay the
// caller's to close, after the Node.
type Config struct {
	Dir *datadir.Dir
	// ShardID is the Raft group, which may be shardid.Catalog.
	ShardID uint32
	// Self gives the node's Address, PeerAddress and Version.
	Self *apipb.Member
	// Console is the URL of the node's console, or empty.
	Console   string
	Transport rpc.Transport
	Logger    hclog.Logger
	// Metrics is the node's. The replica takes its own from that.
	Metrics *metrics.Set
	// Budgets, if set, is shared with the node's other replicas.
	Budgets *Budgets
	// Fatal is called once, when storage fails. By default it ends the process,
	// which recovers by replay. If it returns, the node stays silent until it is
	// closed. It must not wait for Close.
	Fatal func(error)
	// Reopen, if set, is called in Fatal's place when repair.Needed is true of the cause.
	// The caller should close the node, and pass the cause to Repair. Reopen must not wait
	// for Close. Without Reopen, a node runs on with damage that it can live with.
	Reopen func(cause error)
	// ShardZero gives the catalog the node's open replica of shard 0, or nil. The catalog is filled from that.
	ShardZero func() *Node
	// PeerAddressOf, if set, says where the catalog has a node, or "". A shard finds nodes that have moved by it.
	PeerAddressOf func(name string) string

	Forming Forming
	Tuning  Tuning
}

// Tuning holds what few need to change. Zero means the default. On a small or
// nearly full volume, the node lowers each size in bytes to what fits.
type Tuning struct {
	// ElectionTimeout is 250 ms. Followers replace a silent leader after one of these if its
	// process is gone, and after three if it may only be slow. Most other timeouts are
	// multiples of it.
	ElectionTimeout time.Duration
	// CheckpointBytes is 64 MiB. A checkpoint starts once that much has been
	// applied, or is waiting to be persisted.
	CheckpointBytes int64
	// TrailingBytes is 64 MiB. That much of the log outlives a checkpoint, so that
	// a follower that lags needs no snapshot.
	TrailingBytes int64
	// ScrubEvery is 24 hours. The node reads all its files back that often.
	ScrubEvery time.Duration
	// MemoryBytes is the node's memory budget. A small one shrinks caches and batches.
	MemoryBytes int64
	// SegmentBytes and Disk go to the commit log. The first also caps the Raft log's segments.
	SegmentBytes int64
	Disk         commitlog.Disk
	// BeforeKVWrite runs before each write to a file of the key-value store, and may fail it.
	BeforeKVWrite func(path string) error
	// DiskUsage stands in for the volume's figures in bytes, and the node then
	// keeps no reserve. A negative available is that much of a reserve spent.
	DiskUsage func() (used, available int64)
	// Clock is the wall clock.
	Clock func() time.Time
	// FeatureLevel has the node claim no more than this, as an older version would.
	FeatureLevel uint32

	beforeLogWrite func(deleting bool) error
}

const shortestElectionTimeout = 10 * time.Millisecond

func (c Config) withDefaults() (Config, error) {
	if c.Dir == nil || c.Transport == nil || c.Self.GetPeerAddress() == "" {
		return c, errors.New("cluster.Config needs Dir, Transport and Self.PeerAddress")
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	if c.Metrics == nil {
		c.Metrics = metrics.New()
	}
	c.Metrics = c.Metrics.ForShard(c.ShardID)
	if c.Budgets == nil {
		c.Budgets = NewBudgets(c.Tuning.MemoryBytes)
	}
	if c.Fatal == nil {
		c.Fatal = func(error) { os.Exit(1) }
	}
	t := &c.Tuning
	t.ElectionTimeout = cmp.Or(t.ElectionTimeout, 250*time.Millisecond)
	t.ScrubEvery = cmp.Or(t.ScrubEvery, 24*time.Hour)
	if t.Clock == nil {
		t.Clock = time.Now
	}
	if t.ElectionTimeout < shortestElectionTimeout {
		return c, fmt.Errorf("the election timeout is %s; the shortest is %s", t.ElectionTimeout, shortestElectionTimeout)
	}
	if t.ScrubEvery < 0 {
		return c, fmt.Errorf("the time between scrubs is %s; it must be positive", t.ScrubEvery)
	}
	if t.CheckpointBytes < 0 || t.TrailingBytes < 0 {
		return c, fmt.Errorf("checkpoint bytes (%d) and trailing bytes (%d) must not be negative", t.CheckpointBytes, t.TrailingBytes)
	}
	return c, nil
}

// record is the node as the cluster lists it.
func (c Config) record() *apipb.Member {
	self := c.Self.CloneVT()
	self.Id, self.Name, self.FeatureLevel = c.Dir.NodeID(), c.Dir.Name(), min(cmp.Or(c.Tuning.FeatureLevel, fsm.FeatureLevel), fsm.FeatureLevel)
	return self
}

func (c Config) timeouts() timeouts.Set { return timeouts.Set{Election: c.Tuning.ElectionTimeout} }

func (c Config) raftFiles() raftstore.Layout { return layout.Raft(c.Dir, c.Tuning.SegmentBytes) }

func (c Config) forRepair() repair.Config {
	return repair.Config{
		Dir: c.Dir, Self: c.record(), Transport: c.Transport, PeerAddressOf: c.PeerAddressOf, Timeouts: c.timeouts(), Clock: c.Tuning.Clock,
		SegmentBytes: c.Tuning.SegmentBytes, NoReserve: c.Tuning.DiskUsage != nil,
		Logger: c.Logger, Throttled: throttle.Logger(c.Logger), Metrics: c.Metrics,
	}
}

// lifecycle sends a failure to Reopen if a repair can deal with it, and otherwise to Fatal.
func (c Config) lifecycle() *lifecycle.State {
	repairs := func(cause error) bool { return c.Reopen != nil && repair.Needed(cause) }
	return lifecycle.New(lifecycle.Config{
		Name: c.Dir.Name(), Logger: c.Logger,
		Explain: func(cause error) string {
			switch {
			case repair.IsDiverged(cause):
				return "to set its history aside"
			case repairs(cause):
				return "to repair itself"
			}
			return "after a storage failure"
		},
		Report: func(cause error) {
			if repairs(cause) {
				c.Reopen(cause)
			} else {
				c.Fatal(cause)
			}
		},
	})
}
