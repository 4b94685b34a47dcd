package rocketmq

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// cachedNames bounds the cache, and the look-ups in flight. Clients choose
	// some of the names.
	cachedNames = 256
	// nameIPs is the most IPs kept for one name.
	nameIPs       = 64
	nameLifetime  = 30 * time.Second
	lookupTimeout = 5 * time.Second
	// lookupWait is how long a call, whose usual deadline is 3 s, waits for a name's first look-up.
	lookupWait = 500 * time.Millisecond
)

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// nameCache resolves host names so that routes do not depend on DNS being fast or up.
// Callers wait only for a name's first look-up. After that the last good answer is served
// during each refresh, so a stopped member stays in the route even if its DNS record is
// gone.
type nameCache struct {
	lookup lookupFunc
	// closing ends the look-ups in flight.
	closing context.Context

	mu      sync.Mutex
	entries *simplelru.LRU[string, *nameEntry]
	// lookups counts the look-ups in flight.
	lookups int
}

type nameEntry struct {
	// settled is closed when the first look-up succeeds or fails.
	settled chan struct{}
	ips     []netip.Addr
	expires time.Time
	looking bool
}

func newNameCache(closing context.Context, lookup lookupFunc) *nameCache {
	entries, _ := simplelru.NewLRU[string, *nameEntry](cachedNames, nil) // It fails only for a size below 1.
	return &nameCache{lookup: lookup, closing: closing, entries: entries}
}

// resolve returns what is known of each name. The caller must not change the IPs.
func (c *nameCache) resolve(ctx context.Context, names []string) map[string][]netip.Addr {
	if len(names) == 0 {
		return nil
	}
	entries := make(map[string]*nameEntry, len(names))
	for _, name := range names {
		if entry := c.use(name); entry != nil {
			entries[name] = entry
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupWait)
	defer cancel()
	for _, entry := range entries {
		select {
		case <-entry.settled:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	answers := make(map[string][]netip.Addr, len(entries))
	for name, entry := range entries {
		answers[name] = entry.ips
	}
	return answers
}

// use returns name's entry, and starts a look-up if one is due. It returns nil for a
// new name while the look-ups in flight are at their limit.
func (c *nameCache) use(name string) *nameEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, cached := c.entries.Get(name)
	if c.lookups == cachedNames {
		return entry
	}
	if !cached {
		entry = &nameEntry{settled: make(chan struct{})}
		c.entries.Add(name, entry)
	}
	if !entry.looking && !time.Now().Before(entry.expires) {
		entry.looking = true
		c.lookups++
		go c.refresh(name, entry)
	}
	return entry
}

func (c *nameCache) refresh(name string, entry *nameEntry) {
	ctx, cancel := context.WithTimeout(c.closing, lookupTimeout)
	defer cancel()
	ips, err := c.lookup(ctx, "ip", name)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && len(ips) > 0 {
		entry.ips = ips[:min(len(ips), nameIPs)]
	}
	if entry.expires.IsZero() {
		close(entry.settled)
	}
	c.lookups--
	entry.looking, entry.expires = false, time.Now().Add(nameLifetime)
}
