// Package fsm is Ferry's replicated state machine. Each change of state is one
// command, applied atomically, and replicas that apply the same entries hold
// the same state: apply reads no clock, random source, map order or local
// setting. The one exception is Folder.Fork, which starts a new history.
//
// An FSM is safe for concurrent use. One lock serialises apply, queries
// and the correction path; message bodies are read, and checkpoints are made
// durable, outside it.
//
// Package proposal draws the bytes of a Raft entry. Each command in one is a
// statepb.Command.
//
// A checkpoint, which is Raft's snapshot, is a manifest of files:
//
//	0        4         8        12
//	+--------+---------+--------+------------------+
//	| "FMAN" | version | crc32c | statepb.Manifest |
//	+--------+---------+--------+------------------+
//
// Fixed-size integers are little-endian. The files are in these folders:
//
//	commitlog/      segments; a record's payload is a statepb.Record
//	index/          topic indexes
//	checkpoints/    the keyed store as of a checkpoint, a folder for each
//	keyed/          its working copy, made anew at each start
//	staging/        files of a snapshot that is being fetched
//
// Beside them is an empty file, "running", which only a clean stop removes.
//
// This package's own rows in the keyed store are:
//
//	r         statepb.Root
//	t id      statepb.Topic
//	g id      statepb.Group
//	U name    statepb.User
//	B id      statepb.BroadcastClient
//
// And in a store.Recent it keeps:
//
//	X position            a decided transaction: 1 if committed, and its message id
//	x topic message-id    the same if it was named by its message: its topic and position
//	D group message-id    a dead letter that was redriven
//	B group client-hash   a broadcast client that lost its place
package fsm
