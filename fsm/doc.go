// Package fsm is Ferry's replicated state machine. Each change of state is one command,
// applied atomically, and replicas that apply the same entries hold the same state: apply
// reads no clock, random source, map order or local setting. The one exception is Fork,
// which starts a new history.
//
// Start reading at apply.go, which applies an entry, and commands.go, which has a row for
// each command and names its handler. Every truncation goes through correct.go.
//
// This package has the handlers, each of which serves one subject, and the FSM, which
// wires them to these parts:
//
//	state        the replicated data, its lock, and the lookups that all share
//	query        the read model: describe, find, read, lag
//	plan         what the leader should propose next
//	snapshot     checkpoints, manifests and the files of a snapshot
//	compact      compaction of the commit log
//	statehash    the hash by which replicas are compared
//	queue        topic indexes, cursors, leases and acks
//	txn, dedup   undecided transactions; the window of recent sends
//	record, kv   the commit log's payloads; the Pebble store
//
// An FSM is safe for concurrent use. One lock serialises apply, reads and the correction
// path. Message bodies are read, and checkpoints are made durable, outside it.
//
// A handler returns one of two kinds of error. A refusal is a *fault.Error from package
// refusal, which has the wording. It is a result that every replica reaches alike. Any
// other error is a storage failure, and stops this replica.
//
// Package proposal draws the bytes of a Raft entry. Each command in one is a statepb.Command.
package fsm
