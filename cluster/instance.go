package cluster

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// appendEntries is how many entries Raft loads for one follower at a time. It
// cannot count bytes, so this is what bounds the memory of a catch-up.
const appendEntries = 16

// instance is one run of Raft. A snapshot install ends it and starts another.
type instance struct {
	raft  *raft.Raft
	calls chan raft.RPC
	// heartbeat holds one heartbeat that has been answered but that Raft has not seen.
	heartbeat chan *raft.AppendEntriesRequest

	ctx context.Context
	// stopping closes as ctx ends. A future needs a channel of this very type.
	stopping chan struct{}
	// interrupt starts the shutdown without waiting for it.
	interrupt func()
	shutdown  raft.Future
}

func (n *Node) raftConfig() *raft.Config {
	timeout := n.tuning.raftTimeout()
	return &raft.Config{
		ProtocolVersion:    3,
		LocalID:            raft.ServerID(n.self.Id),
		Logger:             newQuietLogger(n.logger.Named("raft")),
		HeartbeatTimeout:   timeout,
		ElectionTimeout:    timeout,
		LeaderLeaseTimeout: timeout,
		// How late followers apply the last entry of a burst. Each expiry costs an
		// empty append, which is most of what an idle cluster does.
		CommitTimeout:    n.tuning.ElectionTimeout / 5,
		MaxAppendEntries: n.tuning.entriesAtOnce(),
		// Checkpoints and compaction are ours, and fsm.Open has restored the state.
		SnapshotInterval:         24 * time.Hour,
		SnapshotThreshold:        math.MaxUint64,
		TrailingLogs:             math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
	}
}

// startRaft needs the lifecycle lock.
func (n *Node) startRaft() error {
	ctx, cancel := context.WithCancel(context.Background())
	started := &instance{
		calls: make(chan raft.RPC), heartbeat: make(chan *raft.AppendEntriesRequest, 1),
		ctx: ctx, stopping: make(chan struct{}),
	}
	var err error
	started.raft, err = raft.NewRaft(n.raftConfig(), n.machine, n.store.Log, n.store.Votes, n.shelf, outbound{n, started})
	if err != nil {
		cancel()
		return fmt.Errorf("start Raft: %w", err)
	}
	started.interrupt = sync.OnceFunc(func() {
		cancel()
		close(started.stopping)
		started.shutdown = started.raft.Shutdown()
	})
	n.observe(started.raft)
	n.instance.Store(started)
	n.publish()
	n.background.Go(started.relayHeartbeats)

	// The only voter has nobody to listen for, so it need not wait out a timeout.
	if voters := started.configuration().voters(); len(voters) == 1 && string(voters[0].ID) == n.self.Id {
		_, err = deliver[raft.TimeoutNowResponse](ctx, started, &raft.TimeoutNowRequest{RPCHeader: header(n.sender())})
	}
	return err
}

// stopRaft needs the lifecycle lock. Once it returns, nothing is being applied.
func (n *Node) stopRaft() {
	if stopped := n.instance.Swap(nil); stopped != nil {
		n.publish()
		stopped.interrupt()
		_ = stopped.shutdown.Error() // Always nil.
	}
}

// configuration returns the newest in the log, which may not be committed.
func (i *instance) configuration() servers {
	return i.raft.GetConfiguration().Configuration().Servers
}

// await is Future.Error, except that it returns when the instance stops. Raft
// drops the futures that are queued for apply at shutdown. Each has an exported
// field for just this case, but Raft leaves it nil and hides the type.
func (i *instance) await(future raft.Future) error {
	if value := reflect.ValueOf(future); value.Kind() == reflect.Pointer {
		value.Elem().FieldByName("ShutdownCh").Set(reflect.ValueOf(i.stopping))
	}
	return future.Error()
}

// deliver has Raft's main goroutine handle a peer's call.
func deliver[Response any](ctx context.Context, i *instance, request any) (*Response, error) {
	// Buffered, so that Raft never waits for a caller who has left.
	answer := make(chan raft.RPCResponse, 1)
	calls := i.calls
	for {
		select {
		case calls <- raft.RPC{Command: request, RespChan: answer}:
			calls = nil
		case answered := <-answer:
			if answered.Error != nil {
				return nil, answered.Error
			}
			return answered.Response.(*Response), nil
		case <-i.stopping:
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "Raft stopped before it answered")
		case <-ctx.Done():
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "Raft did not answer in time")
		}
	}
}

func (i *instance) relayHeartbeats() {
	for {
		select {
		case heartbeat := <-i.heartbeat:
			_, _ = deliver[raft.AppendEntriesResponse](i.ctx, i, heartbeat) // The leader has had its answer.
		case <-i.stopping:
			return
		}
	}
}
