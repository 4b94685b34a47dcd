package replica

import (
	"math"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Raft assumes that two entries of one index and term are the same, and that a committed entry
// is on every later leader. Both fail once a voter has forgotten something, as when its folder
// is put back from a copy. So replicas also compare their histories (divergence.go), and
// remember how far each other had come (rollback.go).

// settledAfter is how many commands of its own term can follow an entry only once that entry
// is committed, since a leader has few in flight. Stored logs and other nodes rely on it.
const settledAfter = 16

// inferCommitted reads from the log what the store's progress lacks after a power cut, or
// after an upgrade from a release that kept none.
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

// committedIndex is the last entry that the replica must never lose or replace.
func (c *core) committedIndex() uint64 {
	index := c.store.Progress.Committed()
	if running := c.instance.Load(); running != nil {
		index = max(index, running.raft.CommitIndex())
	}
	return index
}

// committedLineage is that of the entries up to committedIndex.
func (c *core) committedLineage() raftstore.Lineage {
	// The index is read first: the entries up to it can no longer be truncated.
	committed := c.committedIndex()
	return c.store.Log.Lineage().Through(committed)
}

func (c *core) history() *peerpb.History {
	history := &peerpb.History{CommittedIndex: c.committedIndex(), Reached: c.reached()}
	for _, span := range c.store.Log.Lineage() {
		history.Lineage = append(history.Lineage, &peerpb.Span{First: span.First, Last: span.Last, Term: span.Term, FoundedMs: span.BeganMs})
	}
	return history
}

// reached lists how far each member is known to have come.
func (c *core) reached() (list []*peerpb.Reached) {
	for id, at := range c.store.Progress.Reached() {
		list = append(list, &peerpb.Reached{NodeId: id, Term: at.Term, Index: at.Index})
	}
	return list
}

func (c *core) flushProgress() {
	for c.life.Sleep(2*c.timeouts.Election) && c.life.Failed() == nil {
		_ = c.store.Progress.Flush() // It fails only if the node has stopped.
	}
}

// LineageOf decodes a peer's history.
func LineageOf(history *peerpb.History) (lineage raftstore.Lineage) {
	for _, span := range history.GetLineage() {
		if span.First <= span.Last {
			lineage.Add(raftstore.Span{First: span.First, Last: span.Last, Term: span.Term, BeganMs: span.FoundedMs})
		}
	}
	return lineage
}

// logEnd is Store.End, but never reads an entry.
func logEnd(store *raftstore.Store) raftstore.Position {
	end := store.Log.SpanThrough(math.MaxUint64)
	return raftstore.Position{Term: end.Term, Index: end.Last}
}

// fingerprintAt returns 0 unless the log has an entry of this index and term.
func fingerprintAt(log *raftstore.Log, index, term uint64) uint64 {
	var entry raft.Log
	if log.GetLog(index, &entry) != nil || entry.Term != term {
		return 0
	}
	return raftstore.Fingerprint(&entry)
}
