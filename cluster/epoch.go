package cluster

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"
)

// Recover starts a new epoch of a cluster's history. Raft's calls do not cross from
// one epoch to another: indexes and terms are used again, for other entries.

// supersededError says that a node with sound files cannot go on under its identity.
type supersededError struct {
	// epoch is the newest that the node has heard of.
	epoch  uint64
	reason string
}

func (e *supersededError) Error() string { return e.reason }

// noticeEpoch stops a node whose history has been overruled. Even a majority of the
// old epoch stops, or there would be two clusters that clients cannot tell apart.
func (n *Node) noticeEpoch(epoch uint64) {
	if _, own := n.dir.Cluster(); epoch > own {
		n.fail(&supersededError{epoch, fmt.Sprintf("the cluster has been recovered from another node's history, and is in epoch %d", epoch)})
	}
}

// lookForNewerEpoch probes the members that are silent, which a recovered one is.
func (n *Node) lookForNewerEpoch(configuration servers) {
	others := configuration.without(n.self.Id)
	if leading := n.view.Load().tenure; leading != nil {
		recently := time.Now().Add(-n.tuning.answerTimeout())
		n.probeAll(n.ctx, others.where(func(server raft.Server) bool { return !leading.followers.get(string(server.ID)).heardSince(recently) }))
	} else if n.isLeaderless() && !n.disowned.Load() {
		n.probeAll(n.ctx, others)
	}
}
