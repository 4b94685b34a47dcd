package queue

// Mover copies a message to the dead-letter topic. It may decline, for want of room in the command.
type Mover func(offset uint64, entry Entry, attempts uint32) (moved bool, err error)

// DeadLetterExhausted dead-letters up to limit messages whose last attempt has run out. It
// stops at the first that is not moved.
func (c *Cursor) DeadLetterExhausted(clock int64, maxAttempts uint32, limit int, move Mover) error {
	due, _ := c.leases.expired(lastAttempt, clock, limit)
	for _, d := range due {
		lease := c.leases.listed(d.offset)
		if lease == nil {
			return c.shared.kv.Err()
		}
		switch c.resolveUnanswered(d.offset, lease, clock); {
		case !lease.LastAttempt:
		case lease.Attempt < maxAttempts && !lease.Rejected: // The limit was raised.
			c.amend(d.offset, lease, func() { lease.LastAttempt = false })
		default:
			if moved, err := c.DeadLetter(d.offset, clock, move); !moved {
				return err
			}
		}
	}
	return nil
}

// Reject dead-letters a delivery now. It does nothing if the delivery's lease is over.
func (c *Cursor) Reject(offset, token uint64, clock int64, move Mover) (err error) {
	if lease, _ := c.claim(offset, token); lease != nil {
		_, err = c.DeadLetter(offset, clock, move)
	}
	return err
}

// DeadLetter dead-letters an unfinished message, wherever it waits.
func (c *Cursor) DeadLetter(offset uint64, clock int64, move Mover) (moved bool, _ error) {
	entry, err := c.index.Get(offset)
	if err == nil {
		moved, err = move(offset, entry, c.leaseAt(offset).GetAttempt())
	}
	if moved {
		c.outcomes.set(offset, outcomeDead, c.Drop(offset, entry, clock))
	}
	return moved, err
}
