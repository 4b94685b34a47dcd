// Package cluster wraps hashicorp/raft once, so that nothing above it meets one of
// its types or its traps. A command that Propose acknowledges is on the
// disks of a majority and has been applied here. A Node is safe for concurrent use.
//
// Raft does elections and log replication. These are done here instead, since
// the library's own way can lose data, stall or wait:
//
//   - Checkpoints and compaction follow bytes (checkpoint.go). Raft never compacts,
//     so every deletion it asks for is a conflict.
//   - A snapshot is installed while Raft is stopped, and a new instance starts on
//     the emptied log (install.go). Raft's own install keeps a stale tail, or a
//     stale memory of it.
//   - Leadership is handed over once the log is quiet (handover.go). Raft's own
//     transfer can leave a leader refusing writes for good.
//   - Every call to and from Raft passes a gate (outbound.go, inbound.go).
//   - A dead leader is told from a slow one by asking it (succession.go).
//
// Nodes that have moved find each other with no leader (announce.go, addresses.go,
// contacts.go), and are told from copies of a folder (copies.go).
//
// Nodes compare their histories (history.go). One that has diverged gives way to the
// majority (dispute.go), and one that has gone back in time gives no vote (witness.go).
//
// A node guards its own disk (disk.go), and a leader those of a majority
// (watermark.go). A node looks for damage in its files (damage.go, scrub.go) and is
// mended from its peers (repair.go, fetch.go, rejoin.go). After a majority is lost,
// a survivor starts a new epoch (recover.go, epoch.go). A checkpoint also leaves as
// a backup (backup.go), and comes back as a new cluster (restore.go).
//
// Raft calls into this package on its main goroutine: the stores, and the observer
// in leadership.go. Nothing there may wait for Raft or for apply.
//
// A shard's folder holds raft/, which the internal package raftstore describes,
// and state/, which belongs to package fsm.
package cluster
