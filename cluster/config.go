package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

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
	// Self gives the node's Address, PeerAddress and Version.
	Self      *apipb.Member
	Transport Transport
	Logger    hclog.Logger
	Metrics   *metrics.Set
	// Fatal is called once, when storage fails. By default it ends the process,
	// which recovers by replay. If it returns, the node stays silent until it is
	// closed. It must not wait for Close.
	Fatal func(error)
	// Reopen, if set, is called in Fatal's place when the cause is one that Repair
	// deals with. The caller should close the node, and pass the cause to Repair.
	// It must not wait for Close. Without it, a node runs on with damage that it
	// can live with.
	Reopen func(cause error)
	Tuning Tuning
}

// Tuning holds what few need to change. Zero means the default. On a small or
// nearly full volume, the node lowers each size in bytes to what fits.
type Tuning struct {
	// ElectionTimeout is 250 ms. Followers replace a leader after one of these in
	// silence if its process is gone, and after three if it may only be slow. Most
	// other waits are multiples of it.
	ElectionTimeout time.Duration
	// CheckpointBytes is 64 MiB. A checkpoint starts once that much has been
	// applied, or is waiting to be persisted.
	CheckpointBytes int64
	// TrailingBytes is 64 MiB. That much of the log outlives a checkpoint, to
	// spare a follower that lags a snapshot.
	TrailingBytes int64
	// ScrubEvery is 24 hours. The node reads all its files back that often.
	ScrubEvery time.Duration
	// MemoryBytes is the node's memory budget. A small one shrinks caches and batches.
	MemoryBytes int64
	// SegmentBytes and Disk go to the commit log. The first also caps the Raft log's segments.
	SegmentBytes int64
	Disk         commitlog.Disk
	// KeyedWrite runs before each write to a file of the keyed store, and may fail it.
	KeyedWrite func(path string) error
	// DiskUsage stands in for the volume's figures in bytes, and the node then
	// keeps no reserve. A negative available is that much of a reserve spent.
	DiskUsage func() (used, available int64)
	// Clock is the wall clock.
	Clock func() time.Time
	// FeatureLevel has the node claim no more than this, as an older version would.
	FeatureLevel uint32

	wrapLog func(raft.LogStore) raft.LogStore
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
	if c.Fatal == nil {
		c.Fatal = func(error) { os.Exit(1) }
	}
	t := &c.Tuning
	t.ElectionTimeout = cmp.Or(t.ElectionTimeout, 250*time.Millisecond)
	t.CheckpointBytes = cmp.Or(t.CheckpointBytes, t.share(4, 8<<20, 64<<20))
	t.TrailingBytes = cmp.Or(t.TrailingBytes, 64<<20)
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

// member is the node as the cluster lists it.
func (c Config) member() *apipb.Member {
	self := c.Self.CloneVT()
	self.Id, self.Name, self.FeatureLevel = c.Dir.NodeID(), c.Dir.Name(), min(cmp.Or(c.Tuning.FeatureLevel, fsm.FeatureLevel), fsm.FeatureLevel)
	return self
}

// raftTimeout is the silence after which Raft acts by itself: a leader steps down,
// and a follower stands. See succession.go.
func (t Tuning) raftTimeout() time.Duration {
	return max(t.ElectionTimeout, min(4*t.ElectionTimeout, time.Second))
}

// answerTimeout bounds a call that a healthy peer answers at once.
func (t Tuning) answerTimeout() time.Duration { return max(4*t.ElectionTimeout, time.Second) }

// announcementLasts spans several rounds of announcements, even slow ones.
func (t Tuning) announcementLasts() time.Duration { return 8 * t.answerTimeout() }

// patience is how long a disk or a peer may make no progress before the node acts.
func (t Tuning) patience() time.Duration { return stallTicks * t.ElectionTimeout }
