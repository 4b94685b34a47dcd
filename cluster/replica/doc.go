// Package replica runs one member of one Raft group: group commit, elections, checkpoints
// and snapshot transfer. Commands and results are opaque to it. A command that Propose
// acknowledges is on the disks of a quorum and has been applied here. Between Start and Close
// everything is safe for concurrent use.
//
// This package wraps hashicorp/raft, so that nothing above it imports that library or meets
// its traps. The library does elections and log replication. The following are done here instead,
// since the library's own way can lose data, stall or wait:
//
//   - Checkpoints and log compaction are triggered by bytes (checkpoint.go). Raft never
//     compacts, so every deletion that it asks for is a conflict.
//   - A snapshot is installed while Raft is stopped, and a new instance starts on the emptied
//     log (install.go). Raft's own install keeps a stale tail, or a stale memory of the tail.
//   - Leadership is transferred once the log is idle (transfer.go). Raft's own transfer can
//     leave a leader refusing writes for good.
//   - Entries are sent during the leader's sync, and pipelined (parallel.go, pipeline.go).
//   - Every call to and from Raft passes a gate (outbound.go, inbound.go).
//   - A dead leader is told from a slow one by probing it (elections.go).
//   - Replicas compare their histories (history.go). A leader that contradicts committed entries
//     is refused (divergence.go), and a replica that was rolled back gives no vote (rollback.go).
//
// Raft calls into this package on its main goroutine: the stores, and the observer in
// roles.go. Nothing there may wait for Raft or for apply.
//
// Locks are taken in this order: installer.lock, Checkpointer.lock, Checkpointer.rewriting,
// roles.mu.
package replica
