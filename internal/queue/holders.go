package queue

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/internal/store"
)

// A push consumer never extends a lease. Its lease is short until the delivery
// is known to have arrived, and then lasts until it answers or goes.

func (l *leases) holderKey(offset uint64) store.Key { return l.prefix.Byte('h').Uint(offset) }

func (l *leases) addHolder(holder string, offset uint64) {
	if l.holders == nil {
		l.holders = make(map[string]*roaring64.Bitmap)
	}
	if l.holders[holder] == nil {
		l.holders[holder] = roaring64.New()
	}
	l.holders[holder].Add(offset)
}

func (l *leases) removeHolder(holder string, offset uint64) {
	if l.holders[holder].Remove(offset); l.holders[holder].IsEmpty() {
		delete(l.holders, holder)
	}
}

func (l *leases) heldCount() (count uint64) {
	for _, offsets := range l.holders {
		count += offsets.GetCardinality()
	}
	return count
}

func (c *Cursor) loadHolders() {
	c.queues.holding[c] = struct{}{}
	c.queues.keyed.ScanPrefix(c.prefix.Byte('h'), func(key store.Key, holder []byte) bool {
		offset, _ := key.CutUint()
		c.leases.addHolder(string(holder), offset)
		return true
	})
}

// Renewable reports whether Renew would change this delivery's lease.
func (c *Cursor) Renewable(offset, token uint64) bool {
	if c.finished.has(offset) {
		return false
	}
	lease := c.leaseAt(offset)
	return lease != nil && lease.Token == token && lease.Held && !lease.Renewed
}

// Renew moves the end of a push consumer's lease, once.
func (c *Cursor) Renew(offset, token uint64, until int64) {
	if c.Renewable(offset, token) {
		lease := c.leaseAt(offset)
		c.amend(offset, lease, func() { lease.Renewed, lease.UntilClock = true, until })
	}
}

// Holder names the consumer that last leased a message, if it has a lease.
func (c *Cursor) Holder(offset uint64) string { return c.leaseAt(offset).GetHolder() }

// HeldBy reports whether a push consumer holds any lease.
func (c *Cursor) HeldBy(holder string) bool { return c.leases.holders[holder] != nil }

// Release ends up to limit of the leases that a push consumer holds.
func (c *Cursor) Release(holder string, clock int64, limit int) (count int) {
	for ; count < limit && c.HeldBy(holder); count++ {
		offset := c.leases.holders[holder].Minimum()
		lease := c.leases.listed(offset)
		if lease == nil {
			break
		}
		c.amend(offset, lease, func() { lease.Held, lease.UntilClock = false, min(lease.UntilClock, clock) })
	}
	return count
}

// Holders visits each push consumer once for each topic in which it holds a
// lease, in no fixed order.
func (q *Queues) Holders(visit func(group uint64, holder string)) {
	for c := range q.holding {
		if len(c.leases.holders) == 0 {
			delete(q.holding, c)
		}
		for holder := range c.leases.holders {
			visit(c.Group, holder)
		}
	}
}
