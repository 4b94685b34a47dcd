package replica

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/throttle"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// Replica is one member of a Raft group, or a node that waits to become one.
type Replica struct {
	core  *core
	hooks Hooks

	applier     *applier
	rollback    *rollbackGuard
	divergence  *divergenceGuard
	elections   *elections
	readiness   *readiness
	roles       *roles
	runner      *runner
	checkpoints *Checkpointer
	installer   *installer
	handler     *Handler
}

// Open opens Raft's files and the state machine. Raft runs only after Start.
func Open(config Config) (*Replica, error) {
	c := &core{
		self: config.Self, hasCluster: config.HasCluster, life: config.Life, peers: config.Peers, clock: config.Clock, disk: config.Disk,
		metrics: config.Metrics, timeouts: config.Timeouts, sizes: config.Sizes,
		logger: config.Logger, throttled: throttle.Logger(config.Logger), inFlight: proposal.NewTable(),
	}
	c.view.Store(newView(Leadership{}, nil))
	r := &Replica{core: c, hooks: config.Hooks, applier: newApplier(c), rollback: newRollbackGuard(c)}
	r.divergence = newDivergenceGuard(c, r.rollback, func() { r.roles.publish() })
	r.elections = newElections(c, r.rollback, r.divergence)
	r.readiness = &readiness{core: c, rollback: r.rollback, divergence: r.divergence}
	r.roles = &roles{
		core: c, applier: r.applier, rollback: r.rollback, divergence: r.divergence,
		barrier: config.Barrier, watermarkPercent: config.WatermarkPercent, onLead: config.Hooks.OnLead,
	}
	snapshots := newSnapshotStore(c)
	r.runner = &runner{core: c, applier: r.applier, snapshots: snapshots, roles: r.roles, elections: r.elections}
	r.checkpoints = &Checkpointer{core: c, applier: r.applier, snapshots: snapshots, lock: lifecycle.NewLock("a checkpoint")}
	r.installer = &installer{core: c, applier: r.applier, runner: r.runner, checkpoints: r.checkpoints, lock: lifecycle.NewLock("another snapshot")}
	r.handler = &Handler{
		core: c, rollback: r.rollback, divergence: r.divergence, elections: r.elections, readiness: r.readiness, installer: r.installer,
		onAppend: config.Hooks.OnAppend,
	}
	if err := r.openStorage(config); err != nil {
		return nil, err
	}
	c.life.OnFailure(r.runner.silence)
	return r, nil
}

func (r *Replica) openStorage(config Config) (err error) {
	c := r.core
	c.store, err = raftstore.Open(raftstore.Config{
		Layout:   config.Layout,
		Fresh:    !config.HasCluster(),
		Fail:     c.life.Fail,
		Conflict: r.applier.truncate,
		Storing: func(entries []*raft.Log) {
			if leader := c.elected(); leader != nil {
				leader.appendInParallel(entries[0])
			}
		},
		Synced:      func(took time.Duration) { c.metrics.FsyncDuration.Observe(took.Seconds()) },
		BeforeWrite: config.BeforeLogWrite,
		CacheBytes:  c.sizes.logCache,
	})
	if err != nil {
		return err
	}
	snapshot := c.store.Snapshots.Newest()
	if c.machine, err = config.OpenMachine(snapshot.Manifest, c.inFlight); err != nil {
		return errors.Join(err, c.store.Close())
	}
	if err := errors.Join(r.applier.resume(snapshot), inferCommitted(c.store)); err != nil {
		return errors.Join(err, c.machine.Close(), c.store.Close())
	}
	return nil
}

// Start runs Raft, if the node has a cluster, and the replica's loops. It calls attach when
// calls from peers may begin. Whether or not it fails, the caller must Close the replica.
func (r *Replica) Start(attach func()) error {
	c := r.core
	if c.hasCluster() {
		if err := r.runner.start(); err != nil {
			return err
		}
	}
	c.life.Go(func() { r.checkpoints.run(r.hooks.BeforeCheckpoint) })
	c.life.Go(func() { watchDisk(c, &r.applier.activity, r.roles.publish) })
	c.life.Go(r.elections.watchLeader)
	c.life.Go(c.flushProgress)
	attach()
	c.life.Go(func() { r.rollback.askPeers(r.divergence.checkPeer) })
	return nil
}

// Close transfers leadership if it can, ends Config.Life and waits for its tasks. A last
// checkpoint leaves the next start nothing to replay. Close must be called only once.
func (r *Replica) Close() (err error) {
	c := r.core
	c.life.BeginStop()
	if leader, err := r.Leader(); err == nil {
		leader.resign()
	}
	c.life.Cancel()
	// Both stay locked, so whatever arrives from now on ends with the context.
	r.installer.lock.Lock()
	r.checkpoints.lock.Lock()
	r.runner.stop()
	c.life.Wait()
	if c.life.Failed() == nil {
		r.hooks.BeforeCheckpoint()
		err = r.checkpoints.takeIfChanged()
	}
	closeErr := errors.Join(c.machine.Close(), c.store.Close())
	if c.life.Failed() != nil {
		// The failure has been reported, and these errors only repeat it.
		return err
	}
	return closeErr
}

// Leader returns this replica's leader state while it serves, and NOT_LEADER otherwise.
func (r *Replica) Leader() (*Leader, error) {
	if current := r.core.view.Load(); current.Local {
		return current.leader, nil
	}
	return nil, r.core.errNotLeader()
}

// Leadership is cheap enough to call for every request.
func (r *Replica) Leadership() Leadership { return r.core.leadership() }

// AwaitLeadership returns the first Leadership that satisfies wanted. It reports false if
// ctx ends or the replica stops first.
func (r *Replica) AwaitLeadership(ctx context.Context, wanted func(Leadership) bool) (Leadership, bool) {
	return r.core.awaitLeadership(ctx, wanted)
}

// Now returns cluster time in Unix milliseconds: what would be stamped on an entry now.
func (r *Replica) Now() int64 {
	if r.core.elected() != nil {
		return r.core.clock.AsLeader()
	}
	return r.core.clock.AsFollower()
}

// ClockSkew is how far this node's clock is ahead of the voters'.
func (r *Replica) ClockSkew() time.Duration { return r.core.clock.Skew(r.core.elected() != nil) }

// RunningServers returns the newest configuration in the log, which may not be committed, or
// why Raft is not running.
func (r *Replica) RunningServers() (member.Servers, error) {
	running, err := r.core.running()
	if err != nil {
		return nil, err
	}
	return running.configuration(), nil
}

// Servers is RunningServers, except that it falls back to CommittedServers while Raft is stopped.
func (r *Replica) Servers() member.Servers {
	if running := r.core.instance.Load(); running != nil {
		return running.configuration()
	}
	return r.CommittedServers()
}

// CommittedServers returns the configuration that has been applied.
func (r *Replica) CommittedServers() member.Servers {
	return serversOf(r.applier.position.Load().Configuration)
}

// Silent returns those of some servers that this replica expects to hear from, and does not.
func (r *Replica) Silent(others member.Servers) member.Servers {
	if leader := r.core.elected(); leader != nil {
		return others.Where(func(server member.Server) bool { return !leader.Hears(server.ID) })
	}
	if r.elections.isLeaderless() && !r.Removed() {
		return others
	}
	return nil
}

// Ready returns nil while the replica is a member that has caught up and knows a leader.
// Otherwise it says which of these is lacking.
func (r *Replica) Ready() error { return r.readiness.check() }

// Health is what keeps a replica from doing its part in a quorum.
type Health struct {
	// Diverged says that its history differs from a peer's, or was rolled back.
	Diverged bool
	Damaged  bool
	DiskHung bool
}

// Health waits for nothing.
func (r *Replica) Health() Health {
	return Health{
		Diverged: r.divergence.unsettled() || r.rollback.rolledBack(),
		Damaged:  r.core.damaged.Load(), DiskHung: r.core.stalled.Load(),
	}
}

// SetDamaged keeps a replica with damaged files from leading, unless no other can.
func (r *Replica) SetDamaged(damaged bool) { r.core.damaged.Store(damaged) }

// SetStandby does the same for a replica whose node can serve no call.
func (r *Replica) SetStandby(standby bool) { r.core.standby.Store(standby) }

// SetRemoved notes a leader's word on whether this replica is still a member, and returns
// the last. The note is cleared when a leader of a new term is known.
func (r *Replica) SetRemoved(removed bool) (was bool) { return r.core.removed.Swap(removed) }

// Removed returns what SetRemoved noted.
func (r *Replica) Removed() bool { return r.core.removed.Load() }

// AwaitDispute returns the leader that the replica refuses, as soon as there is one. It
// reports false once the replica has stopped.
func (r *Replica) AwaitDispute() (Dispute, bool) { return r.divergence.awaitDispute() }

// History is what the replica tells a peer that compares histories.
func (r *Replica) History() *peerpb.History { return r.core.history() }

// UnappliedBytes weighs the entries that are in the log and have not been applied.
func (r *Replica) UnappliedBytes() int64 {
	_, last := r.core.store.Log.Bounds()
	return r.core.store.Log.Bytes(r.core.machine.Applied(), last)
}

// Handler takes the calls of the group's other replicas.
func (r *Replica) Handler() *Handler { return r.handler }

// Checkpoints takes the replica's checkpoints.
func (r *Replica) Checkpoints() *Checkpointer { return r.checkpoints }

// Store is Raft's files, for reading and scrubbing.
func (r *Replica) Store() *raftstore.Store { return r.core.store }
