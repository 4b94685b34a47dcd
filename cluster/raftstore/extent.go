package raftstore

import (
	"slices"

	"github.com/hashicorp/raft"
)

const (
	// entryOverhead makes a bound in bytes a bound on the count of entries too.
	entryOverhead = 256
	// RecentBytes of the newest entries stay in memory, where replication and
	// apply find nearly all that they read.
	RecentBytes = 8 << 20
)

// Weight is what an entry counts for in every bound on the log.
func Weight(entry *raft.Log) int64 { return int64(len(entry.Data)) + entryOverhead }

// extent is the log as memory knows it: which entries exist, what they weigh, and
// the newest of them.
type extent struct {
	// first is the oldest entry's index, or the next one's if there is none.
	first uint64
	// totals[i] is the running weight before entry first+i. It has one more
	// element than there are entries.
	totals []int64
	recent []*raft.Log
}

func emptyExtent(first uint64) extent { return extent{first: first, totals: []int64{0}} }

func (e *extent) next() uint64 { return e.first + uint64(len(e.totals)) - 1 }

func (e *extent) empty() bool { return len(e.totals) == 1 }

func (e *extent) has(index uint64) bool { return index >= e.first && index < e.next() }

func (e *extent) totalBefore(index uint64) int64 {
	return e.totals[min(max(index, e.first), e.next())-e.first]
}

// reaching returns the lowest index before which the running weight is at least total.
func (e *extent) reaching(total int64) uint64 {
	position, _ := slices.BinarySearch(e.totals, total)
	return min(e.first+uint64(position), e.next())
}

func (e *extent) firstRecent() uint64 { return e.next() - uint64(len(e.recent)) }

func (e *extent) cached(index uint64) *raft.Log {
	if index < e.firstRecent() || index >= e.next() {
		return nil
	}
	return e.recent[index-e.firstRecent()]
}

func (e *extent) push(entry *raft.Log, recentBytes int64) {
	total := e.totalBefore(e.next())
	e.totals = append(e.totals, total+Weight(entry))
	e.recent = append(e.recent, entry)
	// Leaving the newest out of the sum keeps its predecessor, which Raft reads
	// for each append, even when the newest is huge.
	for len(e.recent) > 2 && total-e.totalBefore(e.firstRecent()) > recentBytes {
		e.evict()
	}
}

func (e *extent) evict() {
	e.recent[0] = nil
	e.recent = e.recent[1:]
}

func (e *extent) dropBefore(index uint64) {
	for len(e.recent) > 0 && e.firstRecent() < index {
		e.evict()
	}
	e.totals = e.totals[index-e.first:]
	e.first = index
}

func (e *extent) dropFrom(index uint64) {
	kept := max(index, e.firstRecent()) - e.firstRecent()
	clear(e.recent[kept:])
	e.recent = e.recent[:kept]
	e.totals = e.totals[:index-e.first+1]
}
