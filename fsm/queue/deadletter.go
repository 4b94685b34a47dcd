package queue

import "github.com/ferrymq/ferry/internal/pb/statepb"

// Mover copies a message to the dead-letter topic. It may decline, for want of room in the command.
type Mover func(offset uint64, entry Entry, attempts uint32) (moved bool, err error)

// DeadLetterExhausted dead-letters up to limit messages whose last attempt has run out. It
// stops at the first that is not moved, or once it has returned many of their followers.
func (c *Cursor) DeadLetterExhausted(clock int64, maxAttempts uint32, limit int, move Mover) error {
	due, _ := c.leases.expired(lastAttempt, clock, limit)
	returned := 0
	for _, d := range due {
		lease := c.leases.listed(d.offset)
		if lease == nil || returned >= scanEntries {
			return c.shared.kv.Err()
		}
		switch returned += c.resolveUnanswered(d.offset, lease, clock); {
		case !lease.LastAttempt:
		case lease.Attempt < maxAttempts && !lease.Rejected: // The limit was raised.
			c.amend(d.offset, lease, func() { lease.LastAttempt = false })
		default:
			if moved, err := c.deadLetter(d.offset, lease, clock, move); !moved {
				return err
			}
		}
	}
	return nil
}

// Reject dead-letters a delivery now. It does nothing if the delivery's lease is over.
func (c *Cursor) Reject(offset, token uint64, clock int64, move Mover) (err error) {
	if lease, _ := c.claim(offset, token); lease != nil {
		if !lease.GoesOn {
			c.returnRest(offset, lease)
		}
		_, err = c.DeadLetter(offset, clock, move)
	}
	return err
}

// DeadLetter dead-letters an unfinished message, wherever it waits. A consumer may be stuck on the
// head of a run, so the rest is then returned.
func (c *Cursor) DeadLetter(offset uint64, clock int64, move Mover) (moved bool, _ error) {
	return c.deadLetter(offset, c.leaseAt(offset), clock, move)
}

// deadLetter takes the message's lease, or nil, since reading a cold one costs more than the rest.
func (c *Cursor) deadLetter(offset uint64, lease *statepb.LeaseState, clock int64, move Mover) (moved bool, _ error) {
	entry, err := c.index.Get(offset)
	if err == nil {
		moved, err = move(offset, entry, lease.GetAttempt())
	}
	if !moved {
		return false, err
	}
	if lease == nil {
		c.Drop(offset, entry, clock)
	} else {
		if !isFollower(lease) && !lease.GoesOn {
			c.returnRest(offset, lease)
		}
		c.discard(offset, lease, clock)
	}
	c.outcomes.set(offset, outcomeDead, lease.GetAttempt())
	return true, err
}
