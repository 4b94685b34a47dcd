package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// ErrKilled is what Fatal gets from Kill.
var ErrKilled = errors.New("killed by the test")

// Kill silences the node, so that Close neither hands over nor checkpoints.
func (n *Node) Kill() { n.fail(ErrKilled) }

func (n *Node) LogBounds() (first, last uint64) { return n.store.Log.Bounds() }

func (n *Node) NewestSnapshot() *peerpb.Snapshot { return encodeSnapshot(n.store.Snapshots.Newest()) }

// Service is the node as its peers call it.
func (n *Node) Service() Peer { return service{n} }

// Queued returns how many requests wait for an entry.
func (n *Node) Queued() int {
	leading, err := n.serving()
	if err != nil {
		return 0
	}
	leading.proposer.mu.Lock()
	defer leading.proposer.mu.Unlock()
	return len(leading.proposer.queue)
}

// HeldBytes returns how much of the leader's budget is in use.
func (n *Node) HeldBytes() int {
	leading, err := n.serving()
	if err != nil {
		return 0
	}
	leading.proposer.mu.Lock()
	defer leading.proposer.mu.Unlock()
	return leading.proposer.queuedBytes + leading.proposer.flyingBytes
}

func (t *Tuning) WrapLog(wrap func(raft.LogStore) raft.LogStore) { t.wrapLog = wrap }

// StopRaftsTimers keeps Raft from standing for election by itself.
func (n *Node) StopRaftsTimers() error {
	running := n.instance.Load().raft
	config := running.ReloadableConfig()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	return running.ReloadConfig(config)
}

func (n *Node) Stand(ctx context.Context) error { return n.stand(ctx, n.instance.Load()) }

// HasNoted reports whether the node has on disk that a member has applied all that it has itself.
func (n *Node) HasNoted(id string) bool {
	return n.store.Progress.Reached()[id].Index >= n.machine.applied() && n.store.Progress.Flush() == nil
}

func (n *Node) IsLeaderless() bool { return n.isLeaderless() }
