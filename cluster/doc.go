// Package cluster is the host of a node's replicas: the node's identity, its cluster's members,
// joins and removals, and status. A Node has one Shard today, which is a replica together with
// the state machine that it applies to. Both are safe for concurrent use.
//
// The packages below it each have one subject:
//
//	replica    one Raft group: group commit, elections, checkpoints, snapshots
//	raftstore  Raft's files
//	clock      cluster time, from the voters' clocks
//	diskguard  the disk reserve, and the admission of writes
//	forming    whether an empty node founds a cluster, enters one or waits
//	discovery  where the members are, after they have moved
//	repair     damage and divergence: finding them, and coming back from them
//	backup     backups and restores
//	member     a member's record, and Raft's configuration
//	rpc        the calls between nodes
package cluster
