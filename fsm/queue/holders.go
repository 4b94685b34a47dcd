package queue

import (
	"cmp"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/fsm/kv"
)

// A push consumer never extends a lease. So its lease is short until the delivery is known to
// have arrived, and is then renewed until the consumer answers or disconnects.

func (l *leases) holderKey(offset uint64) kv.Key { return l.prefix.Byte('h').Uint(offset) }

func (l *leases) addHolder(holder string, offset uint64) {
	if l.holders == nil {
		l.holders = make(map[string]*roaring64.Bitmap)
	}
	offsets := l.holders[holder]
	if offsets == nil {
		offsets = roaring64.New()
		l.holders[holder] = offsets
	}
	// In an array, which the bitmap starts as, each ack would move all the later offsets.
	if offsets.Add(offset); offset%512 == 0 {
		offsets.RunOptimize()
	}
}

func (l *leases) removeHolder(holder string, offset uint64) {
	offsets := l.holders[holder]
	if offsets.Remove(offset); offsets.IsEmpty() {
		delete(l.holders, holder)
	}
}

func (l *leases) heldCount() (count uint64) {
	for _, offsets := range l.holders {
		count += offsets.GetCardinality()
	}
	return count
}

func (l *leases) loadHolders() {
	l.shared.kv.ScanPrefix(l.prefix.Byte('h'), func(key kv.Key, holder []byte) bool {
		offset, _ := key.CutUint()
		l.addHolder(string(holder), offset)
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

// Renew makes a push consumer's lease last for as long as it may hold a message.
func (c *Cursor) Renew(offset, token uint64, clock, holdMillis int64) {
	if c.Renewable(offset, token) {
		lease := c.leaseAt(offset)
		// A lease from before feature level 3 does not say when it began.
		c.amend(offset, lease, func() { lease.Renewed, lease.UntilClock = true, cmp.Or(lease.GrantedClock, clock)+holdMillis })
	}
}

// Holder names the consumer that last leased a message, if it has a lease.
func (c *Cursor) Holder(offset uint64) string { return c.leaseAt(offset).GetHolder() }

// HeldBy reports whether a push consumer holds any lease.
func (c *Cursor) HeldBy(holder string) bool { return c.leases.holders[holder] != nil }

// Departure is a push consumer that has gone.
type Departure struct {
	Group  uint64
	Holder string
	// Unregistered says that the consumer shut down cleanly, so no message is likely to be the
	// cause.
	Unregistered bool
	Clock        int64
}

// Release ends the leases that a push consumer holds, up to limit in each topic, and reports
// how many for each cursor.
func (q *Queues) Release(gone Departure, limit int, released func(c *Cursor, count int)) {
	var held uint64
	for _, c := range q.groups[gone.Group] {
		if c.HeldBy(gone.Holder) {
			held += c.leases.holders[gone.Holder].GetCardinality()
		}
	}
	for _, c := range q.groups[gone.Group] {
		count := 0
		for ; count < limit && c.HeldBy(gone.Holder); count++ {
			offset := c.leases.holders[gone.Holder].Minimum()
			lease := c.leases.listed(offset)
			if lease == nil {
				return
			}
			count += c.returnRest(offset, lease)
			c.abandon(offset, lease, held == 1 && (!gone.Unregistered || lease.Strikes >= aloneStrikes), gone.Clock)
		}
		if count > 0 {
			released(c, count)
		}
	}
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
