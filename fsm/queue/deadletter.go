package queue

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Letter is a message on its way to the dead letters.
type Letter struct {
	Offset   uint64
	Entry    Entry
	Attempts uint32
	// Row is nil below feature level 3. It has the history, and the mover notes in it where the copy is.
	Row *statepb.HistoryRow
}

// Mover copies a message to the dead-letter topic. It may decline, for want of room in the command.
type Mover func(Letter) (moved bool, err error)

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
			if moved, err := c.deadLetter(d.offset, lease, clock, move, c.histories.failure(lease, clock)); !moved {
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
		_, err = c.deadLetter(offset, lease, clock, move, c.histories.event(apipb.EventKind_EVENT_KIND_REJECTED, lease))
	}
	return err
}

// Skip dead-letters an unfinished message, wherever it waits. A consumer may be stuck on the
// head of a run, so the rest is then returned.
func (c *Cursor) Skip(offset uint64, clock int64, move Mover) error {
	lease := c.leaseAt(offset)
	failure, skipped := c.histories.failure(lease, clock), c.histories.event(apipb.EventKind_EVENT_KIND_SKIPPED, nil)
	if failure == nil && lease.GetToken() != 0 && !waits(lease) { // The skip ends an attempt.
		skipped = c.histories.event(skipped.Kind, lease)
	}
	_, err := c.deadLetter(offset, lease, clock, move, failure, skipped)
	return err
}

// deadLetter takes the message's lease, or nil, since reading a cold one costs more than the rest.
// The causes, which may be nil, go in its history.
func (c *Cursor) deadLetter(offset uint64, lease *statepb.LeaseState, clock int64, move Mover, causes ...*apipb.Event) (moved bool, _ error) {
	entry, err := c.index.Get(offset)
	letter := Letter{Offset: offset, Entry: entry, Attempts: lease.GetAttempt()}
	if c.histories.kept(offset) {
		causes = append(causes, c.histories.event(apipb.EventKind_EVENT_KIND_DEAD_LETTERED, nil))
		letter.Row = &statepb.HistoryRow{History: Extend(c.histories.get(offset).History, causes...)}
	}
	if err == nil {
		moved, err = move(letter)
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
	if letter.Row != nil {
		c.histories.put(offset, letter.Row)
	}
	return true, err
}
