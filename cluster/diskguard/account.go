package diskguard

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Account is the guards of one node's replicas. Each counts what the others have yet to write, so
// that no free space is promised twice. The zero value is ready, and a nil one has no guards.
type Account struct {
	mu sync.Mutex
	// guards is copied on write.
	guards atomic.Pointer[[]*Guard]
	shards atomic.Int64
}

// neighbours sums up the other replicas on a guard's volume.
type neighbours struct {
	// shards leaves the catalog out of replicas.
	replicas, shards int64
	pending, dirty   int64
}

// Shards is how many of the guards are a shard's, and at least 1.
func (a *Account) Shards() int64 { return max(a.shards.Load(), 1) }

func (a *Account) add(g *Guard) {
	a.change(func(guards []*Guard) []*Guard { return append(guards, g) })
}

func (a *Account) remove(g *Guard) {
	a.change(func(guards []*Guard) []*Guard {
		return slices.DeleteFunc(guards, func(other *Guard) bool { return other == g })
	})
}

func (a *Account) change(edit func([]*Guard) []*Guard) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.guards.Store(new(edit(slices.Clone(a.list()))))
	a.shards.Store(a.beside(nil).shards)
}

func (a *Account) list() []*Guard {
	if a == nil || a.guards.Load() == nil {
		return nil
	}
	return *a.guards.Load()
}

func (a *Account) beside(g *Guard) (others neighbours) {
	for _, other := range a.list() {
		if other == g {
			continue
		}
		if others.replicas++; !other.config.Catalog {
			others.shards++
		}
		others.pending += other.pending.Load()
		others.dirty += other.latest.Load().dirty
	}
	return others
}
