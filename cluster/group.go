package cluster

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// Report describes this replica, and its group as it knows that. Only sizes can make it wait.
func (n *Node) Report(sizes bool) *forwardpb.ReplicaReport {
	h := n.host
	report := &forwardpb.ReplicaReport{
		Shard: h.shardID, Member: h.self, Waiting: h.clusterID() == "", Epoch: h.epoch(),
		Term: n.replica.Store().Votes.Term(), AppliedIndex: n.fsm.Applied(), Trouble: n.health.trouble(),
	}
	leader, err := n.replica.Leader()
	report.Leading = err == nil
	for _, server := range n.members() {
		listed := &forwardpb.GroupMember{Id: server.ID, Name: n.recordOf(server).Name, Voter: server.Voter}
		if report.Leading && !server.Voter {
			listed.CopiedBytes = leader.Copied(server.ID)
		}
		report.Members = append(report.Members, listed)
	}
	if sizes {
		report.Messages, report.Bytes = n.fsm.Query().Stored()
		report.DiskBytes = uint64(n.fsm.DirtyBytes())
		files, _ := snapshot.Files(n.replica.Store().Snapshots.Newest().Manifest) // There may be none yet.
		for _, file := range files {
			report.DiskBytes += uint64(file.Length)
		}
	}
	return report
}

// Failed reports whether the replica has stopped for a fault.
func (n *Node) Failed() bool { return n.host.life.Failed() != nil }

// Room is how many more bytes the node's volume takes before it reaches disk-watermark.
func (n *Node) Room() uint64 { return n.host.disk.Room(n.watermarkPercent()) }

// SetPace slows the copies that this replica sends to learners.
func (n *Node) SetPace(pace func(ctx context.Context, bytes int) error) { n.replica.SetPace(pace) }

// RemoveReplica is Remove by id, so that it cannot take the successor that a repair has given a replica.
// It does nothing if there is no such member. The leader must hand over before it is removed.
func (n *Node) RemoveReplica(ctx context.Context, id string) error {
	m := n.membership
	return m.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		server, listed := n.members().Without(m.self.Id).Find(id)
		if !listed {
			return nil
		} else if err := m.checkRemoval(ctx, n.recordOf(server)); err != nil {
			return err
		}
		return drop(ctx, leader, id, nil)
	})
}

// IsOut reports whether a quorum confirms that a replica is no member, and that its node has no other.
// A replica of another epoch is never out: its history may have what this one lacks, and is to be set aside.
func (n *Node) IsOut(ctx context.Context, departure *forwardpb.Departure) (out bool, err error) {
	err = n.membership.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		if _, err := propose(ctx, leader, barrier()); err != nil {
			return err
		}
		recorded := slices.ContainsFunc(n.fsm.Members(), func(record *apipb.Member) bool { return record.Id == departure.Id || record.Name == departure.Name })
		out = !recorded && !n.replica.Servers().Has(departure.Id) && (departure.Epoch == 0 || departure.Epoch == n.host.epoch())
		return nil
	})
	return out, err
}
