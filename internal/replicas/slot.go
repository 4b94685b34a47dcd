package replicas

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

const (
	// A replica that stops more than maxRepairs times in repairPeriod has a fault that repairs do not cure.
	maxRepairs   = 10
	repairPeriod = time.Minute
	// firstPause doubles, up to repairPeriod, while a shard's replica keeps failing.
	firstPause = time.Second
	// handOverPause spaces the tries to give up a leadership that no service can use.
	handOverPause = 250 * time.Millisecond
)

var errStopped = fault.New(apipb.Code_UNAVAILABLE, "it has been closed")

// slot keeps one group's replica running.
type slot struct {
	set    *Set
	dir    *datadir.Dir
	cancel context.CancelFunc
	// ended is closed once the replica is, with closeErr.
	ended    chan struct{}
	closeErr error
	// failed gets the cause for which the newest opening of the replica has stopped.
	failed chan error
	// stops is when the replica has lately stopped.
	stops []time.Time

	// These belong to Set.mu.
	node   *cluster.Node
	err    error
	detach func()
}

func (s *Set) newSlot(dir *datadir.Dir) *slot {
	return &slot{set: s, dir: dir, ended: make(chan struct{})}
}

// config is for one opening of the replica, or one repair.
func (s *slot) config() cluster.Config {
	config, failed := s.set.configFor(s.dir), make(chan error, 1)
	s.failed = failed
	config.Reopen = func(cause error) {
		select {
		case failed <- cause:
		default:
		}
	}
	config.Fatal = func(cause error) {
		if s.isRoot() {
			s.set.config.Replica.Fatal(cause)
		} else {
			config.Reopen(cause)
		}
	}
	return config
}

func (s *slot) isRoot() bool {
	root := s.set.view.Load().root.Dir
	return root == s.dir || root == nil && s.dir == s.set.config.Replica.Dir
}

func (s *slot) open() (*cluster.Node, error) {
	config := s.config()
	node, err := cluster.Open(config)
	if repair.Needed(err) && !repair.IsDiverged(err) && len(s.dir.Peers()) > 0 {
		config.Logger.Error("found damage", "error", err)
	}
	return node, err
}

// openRoot fails unless the replica is open, or waits for its peers.
func (s *slot) openRoot() error {
	s.node, s.err = s.open()
	if repair.Needed(s.err) && len(s.dir.Peers()) > 0 {
		return nil
	}
	if repair.Needed(s.err) {
		// With no peer to wait for, the repair is quick, so the start can report its result.
		s.node, s.err = cluster.Repair(context.Background(), s.config(), s.err)
	}
	return s.err
}

// start needs Set.mu.
func (s *slot) start() {
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	go func(node *cluster.Node, cause error) {
		defer close(s.ended)
		s.closeErr = s.supervise(ctx, node, cause)
	}(s.node, s.err)
}

// stop may be repeated.
func (s *slot) stop() error {
	s.cancel()
	<-s.ended
	return s.closeErr
}

// supervise brings the replica back whenever it stops. It closes the replica when ctx ends.
func (s *slot) supervise(ctx context.Context, node *cluster.Node, cause error) error {
	for {
		if node == nil {
			if node = s.revive(ctx, cause); node == nil {
				return nil
			}
			s.set.opened(s, node)
		}
		if cause = s.watch(ctx, node); cause == nil {
			s.set.stopped(s, errStopped)
			return node.Close()
		}
		s.set.stopped(s, cause)
		node, cause = nil, cmp.Or(s.closeFailed(node, cause), cause)
	}
}

// closeFailed ends the process if the replica will not close, as on a disk that hangs. Nothing else frees its files.
func (s *slot) closeFailed(node *cluster.Node, cause error) error {
	defer time.AfterFunc(repairPeriod, func() {
		s.set.configFor(s.dir).Logger.Error("stopping, since a replica that has failed does not close", "error", cause)
		s.set.config.Replica.Fatal(cause)
	}).Stop()
	return node.Close()
}

// watch returns why the replica has stopped, or nil once ctx has ended. While the root is being repaired
// the node can serve no call, so the other replicas vote and do not lead.
func (s *slot) watch(ctx context.Context, node *cluster.Node) (cause error) {
	for {
		var again <-chan time.Time
		now, leadership := s.set.view.Load(), node.Leadership()
		// The catalog must be led before it can become the root.
		idle := now.root.Node == nil && s.dir.Shard() != shardid.Catalog
		if node.StandBy(idle); idle && leadership.Local {
			_, _ = node.Transfer(ctx, "") // There may be no other voter.
			again = time.After(handOverPause)
		}
		select {
		case <-ctx.Done():
			return nil
		case cause := <-s.failed:
			return cause
		case <-now.changed:
		case <-leadership.Changed:
		case <-again:
		}
	}
}

// revive repairs the replica or, after a storage failure, opens it again, which replays its log as a
// restart of the process would. It returns nil if ctx ends first, or the root is beyond repair.
func (s *slot) revive(ctx context.Context, cause error) *cluster.Node {
	logger := s.set.configFor(s.dir).Logger
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, repairPeriod) {
		s.stops = append(slices.DeleteFunc(s.stops, func(at time.Time) bool { return time.Since(at) > repairPeriod }), time.Now())
		var node *cluster.Node
		err := cause
		if len(s.stops) > maxRepairs {
			err, pause = fmt.Errorf("%w; %d repairs in %s have not cured it", cause, maxRepairs, repairPeriod), repairPeriod
		} else if repair.Needed(cause) {
			node, err = cluster.Repair(ctx, s.config(), cause)
		}
		if node != nil || ctx.Err() != nil {
			return node
		}
		if s.isRoot() && !s.set.split.isUnderWay(ctx) {
			logger.Error("this node cannot be repaired", "error", err)
			s.set.config.Replica.Fatal(err)
			return nil
		}
		logger.Error("this replica has stopped, and the node goes on without it", "error", err, "next_try_in", pause.String())
		s.set.stopped(s, err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		if !repair.Needed(cause) {
			if node, cause = s.open(); node != nil {
				return node
			}
		}
	}
	return nil
}
