package cluster

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Enter makes an empty replica that is not open part of a cluster. It is one of its group's first voters
// if firstVoters lists it, and otherwise waits for a leader. After a crash, Enter can be repeated on a
// replica that has no cluster.
func Enter(config Config, entry datadir.Entry, firstVoters []*apipb.Member) error {
	config, err := config.withDefaults()
	if err != nil {
		return err
	}
	return config.forRepair().WithReserve(func() error {
		self, files := config.Dir.NodeID(), config.raftFiles()
		err := raftstore.Create(files)
		if err == nil && lists(firstVoters, self) {
			entry.Joining = false
			err = replica.SeedFounder(files, self, firstVoters)
		}
		if err != nil {
			return err
		}
		return config.Dir.Enter(entry)
	})
}

// Found makes a waiting replica one of the first voters of a new shard, and leaves any other as it
// is. Each founder must be given the same list.
func (n *Node) Found(ctx context.Context, clusterID string, epoch uint64, founders []*apipb.Member) error {
	self := n.host.self
	if n.host.clusterID() == "" && !lists(founders, self.Id) {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "the replica on node %q is not among the founders", self.Name)
	}
	return n.replica.Bootstrap(ctx, clusterID, founders, func() error {
		return n.host.dir.Enter(datadir.Entry{ClusterID: clusterID, Epoch: epoch, Peers: discovery.PeersOf(founders, self.Id), Founders: founders})
	})
}

func lists(records []*apipb.Member, id string) bool {
	return slices.ContainsFunc(records, func(record *apipb.Member) bool { return record.Id == id })
}
