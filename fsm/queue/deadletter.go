package queue

// Mover copies a message to the dead-letter topic, and reports whether it did.
type Mover func(offset uint64, entry Entry, attempts uint32) bool

// DeadLetter finishes up to limit messages whose last attempt has run out. It
// stops before one that is not moved.
func (c *Cursor) DeadLetter(clock int64, maxAttempts uint32, limit int, move Mover) {
	due, _ := c.leases.expired(lastAttempt, clock, limit)
	for _, d := range due {
		lease := c.leases.listed(d.offset)
		if lease == nil {
			return
		}
		switch c.settleUnanswered(d.offset, lease, clock); {
		case !lease.LastAttempt:
		case lease.Attempt < maxAttempts: // The limit was raised.
			c.amend(d.offset, lease, func() { lease.LastAttempt = false })
		case !c.Bury(d.offset, clock, move):
			return
		}
	}
}

// Reject dead-letters a delivery now, unless the message has moved on since.
func (c *Cursor) Reject(offset, token uint64, clock int64, move Mover) {
	if _, err := c.claim(offset, token); err == nil {
		c.Bury(offset, clock, move)
	}
}

// Bury dead-letters an unfinished message, wherever it waits.
func (c *Cursor) Bury(offset uint64, clock int64, move Mover) bool {
	entry, ok := c.entry(offset)
	if !ok || !move(offset, entry, c.leaseAt(offset).GetAttempt()) {
		return false
	}
	c.mark(offset, markDead, c.Drop(offset, entry, clock))
	return true
}
