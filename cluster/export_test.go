package cluster

import (
	"errors"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
)

// ErrKilled is what Fatal gets from Kill.
var ErrKilled = errors.New("killed by the test")

// Kill silences the node, so that Close neither transfers leadership nor checkpoints.
func (n *Node) Kill() { n.host.life.Fail(ErrKilled) }

func (n *Node) LogBounds() (first, last uint64) { return n.replica.Store().Log.Bounds() }

func (n *Node) NewestSnapshot() *raftstore.Snapshot { return n.replica.Store().Snapshots.Newest() }

// Service is the node as its peers call it.
func (n *Node) Service() rpc.Peer { return n.host.peers.Local }

func (t *Tuning) BeforeLogWrite(hook func(deleting bool) error) { t.beforeLogWrite = hook }

// HasNoted reports whether the node has on disk that a member has applied all that the node itself has.
func (n *Node) HasNoted(id string) bool {
	progress := n.replica.Store().Progress
	return progress.Reached()[id].Index >= n.fsm.Applied() && progress.Flush() == nil
}
