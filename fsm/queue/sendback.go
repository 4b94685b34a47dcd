package queue

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Failure says what follows when a classic consumer sends a message back.
type Failure struct {
	Clock int64
	// Backoff is the wait after each attempt. The last repeats.
	Backoff []int64
	// After so many attempts the message is dead-lettered.
	MaxAttempts uint32
	// Consumer is empty if its id is not known.
	Consumer string
}

// SendBack fails a message's current attempt. It does nothing if that has failed already, or is
// with a consumer that polls. A message that the group has acked comes again, since a pull
// consumer may commit first, and another owner of the queue may have.
func (c *Cursor) SendBack(offset uint64, entry Entry, failure Failure) {
	if c.finished.has(offset) {
		if c.ending(offset) != refusal.Acked || !entry.IsFor(c.Group) {
			return
		}
		c.Revive(offset, failure.Clock)
	}
	lease := c.leaseAt(offset)
	if lease != nil && !isPulled(lease) && (lease.LastAttempt || isFollower(lease) || lease.UntilClock > failure.Clock) {
		return
	}
	attempt := max(lease.GetAttempt(), 1)
	sentBack := &statepb.LeaseState{Attempt: attempt, Holder: failure.Consumer}
	if isPulled(lease) {
		sentBack.Holder = cmp.Or(failure.Consumer, lease.Holder)
	}
	if attempt < failure.MaxAttempts {
		c.Defer(offset, entry, attempt, failure.Clock+failure.Backoff[min(int(attempt), len(failure.Backoff))-1])
	} else {
		// The leader dead-letters it, once there is room for the copy.
		c.Defer(offset, entry, attempt, failure.Clock)
		lease = c.leaseAt(offset)
		c.amend(offset, lease, func() { lease.LastAttempt, lease.Rejected = true, true })
	}
	c.histories.add(offset, c.histories.event(apipb.EventKind_EVENT_KIND_SENT_BACK, sentBack))
}

// Defer makes an unfinished message a retry, which has had some attempts and is due at a time.
func (c *Cursor) Defer(offset uint64, entry Entry, attempts uint32, until int64) {
	waiting := &statepb.LeaseState{Attempt: attempts, UntilClock: until, Push: true, HasHistory: true}
	c.endRunAt(offset)
	if lease := c.leaseAt(offset); lease != nil {
		c.histories.retire(offset, lease)
		c.release(offset, lease)
		c.leaveLine(offset, lease)
		waiting.OrderHash = lease.OrderHash
	} else if order := c.lineOf(offset, entry); order != 0 {
		c.lines.remove(order, offset)
	}
	c.hold(offset, waiting)
}
