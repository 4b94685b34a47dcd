package datadir

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Entry is how a node becomes part of a cluster.
type Entry struct {
	ClusterID string
	Epoch     uint64
	Peers     []Peer
	// Founders is the first members of a cluster that forms itself, if this node is one.
	Founders []*apipb.Member
	// Joining says that the node must ask for its vote.
	Joining bool
}

// Enter durably makes the replica part of a cluster, which must be that of the folder's other groups.
// It cannot be undone.
func (d *Dir) Enter(entry Entry) error {
	if !IsID(entry.ClusterID) {
		return fault.New(apipb.Code_BAD_REQUEST, "%s is not a cluster id", fault.Quote(entry.ClusterID))
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	for _, group := range d.Groups() {
		if id, _ := group.Cluster(); id != "" && (group == d || id != entry.ClusterID) {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q already belongs to cluster %s", d.Name(), id)
		}
	}
	return d.update(func(next *identity) error {
		next.clusterID, next.epoch = entry.ClusterID, entry.Epoch
		next.peers, next.founders, next.joining = entry.Peers, entry.Founders, entry.Joining
		return nil
	})
}

// Bind is Enter for a node that an operator initialises or joins.
func (d *Dir) Bind(clusterID string, epoch uint64) error {
	return d.Enter(Entry{ClusterID: clusterID, Epoch: epoch})
}

// Founders returns those of Enter, while the node has that history. The caller must not change them.
func (d *Dir) Founders() []*apipb.Member { return d.current().founders }

// Joining reports whether the node has entered a cluster by itself, and does not vote yet.
func (d *Dir) Joining() bool { return d.current().joining }

// BeginJoining says that a node which has a cluster must ask for its vote again.
func (d *Dir) BeginJoining() error {
	return d.update(func(next *identity) error {
		next.joining = true
		return nil
	})
}

// Joined ends joining.
func (d *Dir) Joined() error {
	return d.update(func(next *identity) error {
		next.joining = false
		return nil
	})
}
