// Package dedup makes sends idempotent, by finding the earlier copy of a send that is retried.
//
// A Window is the state machine's interface. Its Table only says where in the commit log to
// look, and the record there decides. So replicas may trim and lay out their tables
// differently, and still give the same answers. A Table is in memory only, at about six bytes
// a send, and has no lock.
package dedup

import (
	"iter"
	"math/bits"
	"runtime"
	"slices"
)

// A block ends at any of these limits. They bound the cost of scanning it, and how long it
// outlives its first send.
const (
	blockSends  = 32
	blockBytes  = 32 << 10
	blockMillis = 1000
)

const (
	leastSlots  = 1 << 12
	cachedSends = 1 << 15
	quickSlots  = 1 << 19
	mostSlots   = 1 << 21
	slotBytes   = 4
	// blockSize is what a Block takes in memory.
	blockSize = 32
)

// Block is some sends that follow each other in the commit log.
type Block struct {
	// Position is where the first one is, and Number counts the sends before it.
	Position, Number uint64
	Count            uint64
	// Clock is when the last one was stored.
	Clock int64
}

// Table maps the keys of recent sends to their blocks. Its zero value is empty.
//
// It is a series of hash tables that are filled once and dropped whole, so no
// send ever waits for a table to be rehashed.
type Table struct {
	// generations is oldest first.
	generations []*generation
	sends       uint64
	openedAt    int64
	// marked is what sends was at the last Mark.
	marked uint64
}

// Add notes the newest send.
func (t *Table) Add(key, position uint64, clock int64) {
	if len(t.generations) == 0 || t.newest().full() {
		// A quarter of what is held keeps both the waste and the number of tables small.
		wanted := t.Len() / 4
		// Beyond the CPU's cache each generation costs every send a cache miss, so generations grow
		// faster for a while.
		if t.Len() >= cachedSends {
			wanted = max(wanted, min(2*t.Len(), quickSlots-1))
		}
		slots := min(max(1<<bits.Len64(wanted), leastSlots), mostSlots)
		t.generations = append(t.generations, newGeneration(slots))
	}
	g := t.newest()
	if last := len(g.blocks) - 1; last < 0 || g.blocks[last].Count == blockSends ||
		position-g.blocks[last].Position >= blockBytes || clock-t.openedAt >= blockMillis {
		g.blocks, t.openedAt = append(g.blocks, Block{Position: position, Number: t.sends}), clock
	}
	block := &g.blocks[len(g.blocks)-1]
	block.Count, block.Clock = block.Count+1, clock
	g.add(key)
	t.sends++
}

func (t *Table) newest() *generation { return t.generations[len(t.generations)-1] }

// Prefetch reads the buckets at which Find starts for some keys. No branch depends on the reads,
// so their cache misses overlap, which those of one Find after another cannot.
func (t *Table) Prefetch(keys []uint64) {
	var homes uint64
	for _, g := range t.generations {
		for _, key := range keys {
			homes |= g.buckets[g.home(key)][0]
		}
	}
	runtime.KeepAlive(homes)
}

// Find yields each block that has a send with this key, and rarely another.
func (t *Table) Find(key uint64) iter.Seq[Block] {
	return func(yield func(Block) bool) {
		// With no branch between these reads, their cache misses overlap.
		var homes uint64
		for _, g := range t.generations {
			homes |= g.buckets[g.home(key)][0]
		}
		if homes == 0 {
			return
		}
		for _, g := range t.generations {
			if !g.find(key, yield) {
				return
			}
		}
	}
}

// Oldest returns the first block that is not forgotten.
func (t *Table) Oldest() (block Block, exists bool) {
	if len(t.generations) == 0 {
		return Block{}, false
	}
	return t.generations[0].blocks[t.generations[0].trimmed], true
}

// Trim forgets the oldest blocks, as long as they are outdated.
func (t *Table) Trim(outdated func(Block) bool) {
	for block, exists := t.Oldest(); exists && outdated(block); block, exists = t.Oldest() {
		g := t.generations[0]
		if g.trimmed++; g.trimmed == len(g.blocks) {
			t.generations = slices.Delete(t.generations, 0, 1)
		}
	}
}

// Mark notes that the newest send has no fingerprint, which is rare.
func (t *Table) Mark() { t.marked = t.sends }

// HasMarked reports whether any such send is not forgotten.
func (t *Table) HasMarked() bool { return t.marked > t.sends-t.Len() }

// Sends counts all that were ever added.
func (t *Table) Sends() uint64 { return t.sends }

// Len counts the sends that are not forgotten.
func (t *Table) Len() uint64 {
	if oldest, exists := t.Oldest(); exists {
		return t.sends - oldest.Number
	}
	return 0
}

// Bytes is the table's memory.
func (t *Table) Bytes() (bytes int64) {
	for _, g := range t.generations {
		bytes += int64(len(g.places)*slotBytes + cap(g.blocks)*blockSize)
	}
	return bytes
}
