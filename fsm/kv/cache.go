package kv

import (
	"cmp"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

const (
	leastCacheBytes, mostCacheBytes = 14 << 20, 56 << 20
	mostSharedBytes                 = 256 << 20
)

// Cache is Pebble's block cache. Memtables are charged to it, so it is the whole budget of the
// stores that use it. It holds no memory while none is open, and is safe for concurrent use.
type Cache struct {
	bytes, memtableBytes int64

	mu     sync.Mutex
	users  int
	blocks *pebble.Cache
}

// NewCache returns the cache of a node's only store, given the node's memory budget, or 0.
func NewCache(memoryBytes int64) *Cache {
	bytes := min(max(cmp.Or(memoryBytes/8, mostCacheBytes), leastCacheBytes), mostCacheBytes)
	return &Cache{bytes: bytes, memtableBytes: bytes * 2 / 7}
}

// NewSharedCache returns one for several stores, less what another cache has taken of the budget.
// A busy store has two memtables, so four such stores leave half of it for blocks.
func NewSharedCache(memoryBytes int64, beside *Cache) *Cache {
	bytes := min(cmp.Or(memoryBytes/8, mostSharedBytes), mostSharedBytes)
	memtableBytes := max(bytes/16, 1<<20)
	if beside != nil {
		bytes -= beside.bytes
	}
	return &Cache{bytes: max(bytes, leastCacheBytes), memtableBytes: memtableBytes}
}

func (c *Cache) acquire() *pebble.Cache {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users++; c.users == 1 {
		c.blocks = pebble.NewCache(c.bytes)
	}
	return c.blocks
}

func (c *Cache) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users == 0 {
		c.blocks.Unref()
		c.blocks = nil
	}
}
