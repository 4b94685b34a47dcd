package cluster

import (
	"math"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Raft takes two entries of one index and term to be the same, and a committed entry to
// be on every later leader. Both fail once a voter has forgotten something, as when its
// folder is put back from a copy. So nodes also compare their histories (dispute.go), and
// remember how far each other had come (witness.go).

// settledAfter is how many commands of its own term follow an entry only once it is
// committed, since a leader has few in flight.
const settledAfter = 4 * fullFlights

// inferCommitted reads from the log what a power cut, or a release that kept no note,
// has left out of the store's progress.
func inferCommitted(store *raftstore.Store) error {
	var entry raft.Log
	var term, later uint64
	for _, index := store.Log.Bounds(); index > store.Progress.Committed() && store.Log.GetLog(index, &entry) == nil; index-- {
		if entry.Term != term {
			term, later = entry.Term, 0
		}
		if later == settledAfter {
			return store.Progress.Commit(index)
		}
		if entry.Type == raft.LogCommand {
			later++
		}
	}
	return nil
}

// committedIndex is the last entry that the node must never lose or replace.
func (n *Node) committedIndex() uint64 {
	index := n.store.Progress.Committed()
	if running := n.instance.Load(); running != nil {
		index = max(index, running.raft.CommitIndex())
	}
	return index
}

// logEnd is Store.End, but never reads an entry.
func logEnd(store *raftstore.Store) raftstore.Position {
	end := store.Log.SpanThrough(math.MaxUint64)
	return raftstore.Position{Term: end.Term, Index: end.Last}
}

// history is what the node tells a peer that compares.
func (n *Node) history() *peerpb.History {
	told := &peerpb.History{CommittedIndex: n.committedIndex(), Reached: n.witness.tell()}
	for _, span := range n.store.Log.Lineage() {
		told.Lineage = append(told.Lineage, &peerpb.Span{First: span.First, Last: span.Last, Term: span.Term, FoundedMs: span.Founded})
	}
	return told
}

func lineageOf(told *peerpb.History) (lineage raftstore.Lineage) {
	for _, span := range told.GetLineage() {
		if span.First <= span.Last {
			lineage.Add(raftstore.Span{First: span.First, Last: span.Last, Term: span.Term, Founded: span.FoundedMs})
		}
	}
	return lineage
}

// committedLineage is that of the entries up to committedIndex.
func (n *Node) committedLineage() raftstore.Lineage {
	// The index first: what it covers can no longer be cut.
	committed := n.committedIndex()
	return n.store.Log.Lineage().Through(committed)
}

// fingerprintAt returns 0 unless the log has an entry of this index and term.
func fingerprintAt(log *raftstore.Log, index, term uint64) uint64 {
	var entry raft.Log
	if log.GetLog(index, &entry) != nil || entry.Term != term {
		return 0
	}
	return raftstore.Fingerprint(&entry)
}

// tendHistory makes the store's progress durable, and counts what the operator has
// left in set-aside/.
func (n *Node) tendHistory() {
	for n.rest(2*n.tuning.ElectionTimeout) && n.failed() == nil {
		n.metrics.SetAside.Set(float64(n.dir.CountSetAside()))
		_ = n.store.Progress.Flush() // It fails only if the node has stopped.
	}
}
