package replica

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/throttle"
)

// runner starts and stops instances of Raft. Once the replica has started, both need
// Checkpointer.lock.
type runner struct {
	*core
	applier   *applier
	snapshots *snapshotStore
	roles     *roles
	elections *elections
}

func (r *runner) config() *raft.Config {
	timeout := r.timeouts.Raft()
	return &raft.Config{
		ProtocolVersion:    protocolVersion,
		LocalID:            raft.ServerID(r.self.Id),
		Logger:             throttle.Logger(r.logger.Named("raft")),
		HeartbeatTimeout:   timeout,
		ElectionTimeout:    timeout,
		LeaderLeaseTimeout: timeout,
		// How late followers apply the last entry of a burst. Each expiry costs an
		// empty append, which is most of what an idle cluster does.
		CommitTimeout:    r.timeouts.Election / 5,
		MaxAppendEntries: r.sizes.appendEntries(),
		// The Checkpointer takes snapshots and compacts, and the state is restored already.
		SnapshotInterval:         24 * time.Hour,
		SnapshotThreshold:        math.MaxUint64,
		TrailingLogs:             math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
	}
}

func (r *runner) start() (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	started := &instance{
		calls: make(chan raft.RPC), heartbeat: make(chan *raft.AppendEntriesRequest, 1),
		ctx: ctx, stopping: make(chan struct{}),
	}
	started.raft, err = raft.NewRaft(r.config(), r.applier, r.store.Log, r.store.Votes, r.snapshots, outbound{r.core, r.elections, started})
	if err != nil {
		cancel()
		return fmt.Errorf("start Raft: %w", err)
	}
	started.interrupt = sync.OnceFunc(func() {
		cancel()
		close(started.stopping)
		started.shutdown = started.raft.Shutdown()
	})
	r.roles.observe(started.raft)
	r.instance.Store(started)
	r.roles.publish()
	r.life.Go(started.relayHeartbeats)

	// A sole voter has no leader to listen for, so it need not wait out a timeout.
	if voters := started.configuration().Voters(); len(voters) == 1 && voters[0].ID == r.self.Id {
		_, err = deliver[raft.TimeoutNowResponse](ctx, started, &raft.TimeoutNowRequest{RPCHeader: header(r.sender())})
	}
	return err
}

// stop returns once nothing is being applied.
func (r *runner) stop() {
	if stopped := r.instance.Swap(nil); stopped != nil {
		r.roles.publish()
		stopped.interrupt()
		_ = stopped.shutdown.Error() // Always nil.
	}
}

// silence follows a failure. It does not wait, since it may run on Raft's own goroutine.
func (r *runner) silence() {
	r.roles.publish()
	if running := r.instance.Load(); running != nil {
		running.interrupt()
	}
}
