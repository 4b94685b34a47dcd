package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Node is one member of a Raft group, or a replica that waits to become one. Until a cluster is split
// it is one group, and each process one Node.
type Node struct {
	*Shard

	host       *host
	membership *membership
	health     *health
	former     *former
	backups    *backup.Source
	close      func() error
}

// Open recovers the node's state and, if the node has a cluster, rejoins that. If Open fails
// for damaged files or a diverged history, repair.Needed says so.
func Open(config Config) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	config.Metrics.SetAside.Set(float64(config.Dir.CountSetAside()))
	if config.Dir.IsSetAside() {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "it holds a history that was set aside; to read it, first run `ferry cluster recover` on it")
	}
	if reason, diverged := config.Dir.Diverged(); diverged {
		return nil, &repair.DivergedError{Reason: reason}
	}
	if err := repair.CheckSome(config.Dir); err != nil {
		return nil, err
	}
	opened, err := open(config, repair.Outcome{})
	if err != nil && !repair.Needed(err) {
		// One wrong bit can pass for a newer format, or for anything else.
		if found, damaged := errors.AsType[*repair.DamageError](repair.CheckAll(config.Dir)); damaged {
			err = found
		}
	}
	return opened, err
}

// Repair opens a node that Open refused, or that Config.Reopen reported, for a cause.
// See repair.Run for the ways.
func Repair(ctx context.Context, config Config, cause error) (opened *Node, err error) {
	if config, err = config.withDefaults(); err != nil {
		return nil, err
	}
	err = repair.Run(ctx, config.forRepair(), cause, func(outcome repair.Outcome) (err error) {
		opened, err = open(config, outcome)
		return err
	})
	return opened, err
}

func open(config Config, outcome repair.Outcome) (*Node, error) {
	// The host needs these two, and they need the host. They are filled in before anything runs.
	shard, local := &Shard{}, &service{}
	h, err := openHost(config, func() []*apipb.Member { return shard.fsm.Members() }, local)
	if err != nil {
		return nil, err
	}
	if err := shard.open(h, config, outcome); err != nil {
		return nil, errors.Join(err, h.disk.Close())
	}
	former := newFormer(h, shard, config)
	n := &Node{
		Shard: shard, host: h, former: former,
		membership: &membership{host: h, shard: shard, lock: lifecycle.NewLock("another change of members or leader")},
		health:     &health{host: h, shard: shard, former: former, wall: config.Tuning.Clock, opened: time.Now()},
		backups: &backup.Source{
			Dir: h.dir, Self: h.self, Life: h.life, Replica: shard.replica, State: shard.fsm, Logger: h.logger, Suspect: h.suspects.Add,
		},
	}
	n.close = sync.OnceValue(n.shutDown)
	*local = service{Handler: shard.replica.Handler(), host: h, shard: shard, membership: n.membership, health: n.health, former: former}

	repairs := config.forRepair()
	monitor := repair.NewMonitor(repairs, repair.Running{
		Life: h.life, Replica: shard.replica, State: shard.fsm, Peers: h.peers, Directory: h.directory, Suspects: h.suspects,
		ScrubEvery: config.Tuning.ScrubEvery, CanReopen: config.Reopen != nil,
		Transfer: func() error {
			_, err := n.membership.transfer(h.life.Context(), "")
			return err
		},
	}, outcome.Unrepaired)
	repairs.NoteRewrite(h.dir.Mend())

	if err := shard.replica.Start(func() { config.Transport.Attach(local, rpc.Route(h.dir)) }); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	monitor.Start()
	h.life.Go(former.run)
	h.life.Go(shard.compactWhenDue)
	h.life.Go(shard.splitTimerChunks)
	h.life.Go(shard.buildKeyIndex)
	h.life.Go(announcer{h, shard, former}.run)
	h.life.Go(func() { h.disk.Run(shard.fsm, shard.replica.UnappliedBytes, n.membership.transferIfShortOfSpace) })
	h.life.Go(n.health.watchClock)
	h.life.Go(n.health.countSetAside)
	if h.shardID == shardid.Catalog {
		h.life.Go(n.membership.keepVoters)
	}
	return n, nil
}

// Close transfers leadership if it can, and takes a last checkpoint so that the
// next start has nothing to replay.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() error {
	err := n.replica.Close()
	if diskErr := n.host.disk.Close(); n.host.life.Failed() == nil {
		return errors.Join(err, diskErr)
	}
	return err
}

// Identity describes the node, member or not.
func (n *Node) Identity() *apipb.Identity {
	return &apipb.Identity{Member: n.host.self.CloneVT(), ClusterId: n.host.clusterID(), JoinsItself: n.former.hasList()}
}

// Ready returns nil while the node is a member that has caught up and knows a
// leader. Otherwise it says which of these is lacking.
func (n *Node) Ready() error { return n.health.ready() }

// CatchingUp reports whether this is a voter that is behind its leader, or has only just opened and
// may be about to hear from one.
func (n *Node) CatchingUp() bool {
	if !n.replica.Servers().Voters().Has(n.host.self.Id) || n.replica.Removed() || n.replica.Ready() == nil {
		return false
	}
	return n.Leadership().LeaderID != "" || time.Since(n.health.opened) < 2*n.host.timeouts.RPC()
}

// StandBy keeps the replica from becoming leader, unless no other can. It still votes.
func (n *Node) StandBy(standBy bool) { n.replica.SetStandby(standBy) }

// Init makes a waiting node a one-node cluster, and returns once the node serves. On a
// node that has a cluster it changes nothing, and returns once that cluster has a leader.
// A node with a join list may be counted on by the others, so it only says what it waits for.
func (n *Node) Init(ctx context.Context) error {
	if err := n.former.errWaiting(); err != nil {
		return err
	}
	self, clusterID := n.host.self, datadir.NewID()
	if err := member.Check(self); err != nil {
		return err
	}
	if err := n.replica.Bootstrap(ctx, clusterID, []*apipb.Member{self}, func() error { return n.host.dir.Bind(clusterID, member.FirstEpoch) }); err != nil {
		return err
	}
	if _, led := n.replica.AwaitLeadership(ctx, func(l Leadership) bool { return l.Local || l.LeaderID != "" && l.LeaderID != self.Id }); !led {
		return n.Ready()
	}
	return nil
}

// Join adds a waiting node, as its Identity describes it, and returns once that node
// votes. Until it has caught up it is a learner, which no commit waits for, and in a catalog
// that has all its voters it stays one. Only the leader can do this. Repeating the call resumes it.
func (n *Node) Join(ctx context.Context, joiner *apipb.Member) error {
	return n.membership.join(ctx, joiner, false)
}

// Remove takes a node out of the cluster and frees its name. Only the leader can do this; to
// remove itself it first transfers leadership. Repeating the call finishes a removal that was
// interrupted, and gives NOT_FOUND after one that was not.
func (n *Node) Remove(ctx context.Context, name string) error { return n.membership.remove(ctx, name) }

// Transfer hands leadership to the named voter, or to the best placed one if name
// is empty, and returns the new leader's name. Only the leader can do this. Requests
// in flight finish first, and those that arrive meanwhile get NOT_LEADER.
func (n *Node) Transfer(ctx context.Context, name string) (newLeader string, err error) {
	return n.membership.transfer(ctx, name)
}

// Backup returns an archive of a new checkpoint. It works on any node. See backup.Source.Open.
func (n *Node) Backup(ctx context.Context, timeout time.Duration, barrier func(context.Context) (uint64, error)) (*archive.Stream, error) {
	return n.backups.Open(ctx, timeout, barrier)
}
