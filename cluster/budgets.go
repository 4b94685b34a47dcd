package cluster

import (
	"sync"

	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/fsm/kv"
)

// Budgets is the memory and the disk that one node's replicas share. It is safe for concurrent use.
type Budgets struct {
	memoryBytes int64
	disk        diskguard.Account

	mu sync.Mutex
	// A replica that was opened before the split keeps the cache lone. All others have shared.
	lone, shared *kv.Cache
}

// NewBudgets takes Tuning.MemoryBytes.
func NewBudgets(memoryBytes int64) *Budgets { return &Budgets{memoryBytes: memoryBytes} }

// Shards is how many shards have a replica open, and at least 1. The catalog takes little, and does not count.
func (b *Budgets) Shards() int64 { return b.disk.Shards() }

func (b *Budgets) cacheFor(config Config) *kv.Cache {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !config.Dir.HadCatalog() && b.shared == nil {
		b.lone = kv.NewCache(b.memoryBytes)
		return b.lone
	}
	if b.shared == nil {
		b.shared = kv.NewSharedCache(b.memoryBytes, b.lone)
	}
	return b.shared
}
