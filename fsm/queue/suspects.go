package queue

import (
	"math"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Poison messages. When a push consumer dies holding many messages, the cause is unknown. So
// none spends an attempt, and each gets a strike, which makes it a suspect. A message with one
// strike is delivered among few others, and a message with more is delivered alone.

// Replicas must agree on these.
const (
	fewOthers    = 32
	aloneStrikes = 2
	// isolationMillis is for how long a delivery counts against its consumer's allowance, so that
	// a handler which hangs does not stop the rest for good. It doubles with each further strike,
	// so a slow crash is caught in the end.
	isolationMillis = 5 * 60 * 1000
)

// allowance is how many messages a consumer may hold in all, if one of them has so many
// strikes.
func allowance(strikes uint32) int {
	switch {
	case strikes == 0:
		return math.MaxInt
	case strikes < aloneStrikes:
		return fewOthers
	}
	return 1
}

func isolating(lease *statepb.LeaseState, clock int64) bool {
	doublings := min(max(lease.Strikes, aloneStrikes)-aloneStrikes, 16)
	return lease.UntilClock > clock && clock-lease.GrantedClock < isolationMillis<<doublings
}

// abandon ends a lease that its push consumer has not answered.
func (c *Cursor) abandon(offset uint64, lease *statepb.LeaseState, blamed bool, clock int64) {
	c.amend(offset, lease, func() {
		how := apipb.EventKind_EVENT_KIND_CONSUMER_LEFT
		if lease.UntilClock <= clock {
			how = apipb.EventKind_EVENT_KIND_TIMED_OUT
		}
		lease.Held, lease.UntilClock = false, min(lease.UntilClock, clock)
		c.histories.mark(lease, how, lease.UntilClock)
		switch {
		case c.shared.level < 3:
		case blamed:
			lease.Strikes = max(lease.Strikes, aloneStrikes)
		default:
			lease.Strikes, lease.Suspended, lease.LastAttempt = lease.Strikes+1, true, false
		}
	})
}

// resolveUnanswered handles a lease that has run out while a push consumer held it. If the
// lease was renewed, the consumer is alive and the attempt counts. If not, the consumer died
// or never got the message. For any lease, it returns the rest of the run, and counts those.
func (c *Cursor) resolveUnanswered(offset uint64, lease *statepb.LeaseState, clock int64) (returned int) {
	returned = c.returnRest(offset, lease)
	switch {
	case c.shared.level < 3 || !lease.Held:
	case lease.Renewed:
		c.amend(offset, lease, func() {
			lease.Held, lease.Strikes = false, 0
			c.histories.mark(lease, apipb.EventKind_EVENT_KIND_TIMED_OUT, lease.UntilClock)
		})
	default:
		c.abandon(offset, lease, lease.Strikes >= aloneStrikes, clock)
	}
	return returned
}

// load is how many messages count against a push consumer's allowance, and the least allowance
// among them.
type load struct{ held, allowed int }

func loadOf(cursors map[uint64]*Cursor, holder string, clock int64) load {
	sum := load{allowed: math.MaxInt}
	for _, c := range cursors {
		if !c.HeldBy(holder) {
			continue
		}
		for offsets := c.leases.holders[holder].Iterator(); offsets.HasNext(); {
			if lease := c.leases.listed(offsets.Next()); lease != nil && isolating(lease, clock) {
				sum = load{sum.held + 1, min(sum.allowed, allowance(lease.Strikes))}
			}
			if sum.held > fewOthers { // Then none of them is a suspect.
				return load{sum.held, math.MaxInt}
			}
		}
	}
	return sum
}

// Busy reports whether a push consumer holds as much as its suspects allow.
func (c *Cursor) Busy(holder string, clock int64) bool {
	if c.shared.suspects[c.Group] == 0 {
		return false
	}
	sum := loadOf(c.siblings, holder, clock)
	return sum.held >= sum.allowed
}

// hasRoomFor reports whether the poll's consumer may be given a message with so many strikes.
func (b *Batch) hasRoomFor(strikes uint32) bool {
	c := b.cursor
	if !b.poll.Push || strikes == 0 && c.shared.suspects[c.Group] == 0 {
		return true
	}
	if b.load == nil {
		b.load = new(loadOf(c.siblings, b.poll.Holder, b.poll.Clock))
	}
	return b.load.held < min(b.load.allowed, allowance(strikes))
}

// goesAlone reports whether an attempt takes a reply of its own, which a last attempt does. A
// simple consumer fails a message by not acking it, so a poison message would otherwise take
// its whole batch to the dead letters.
func (b *Batch) goesAlone(attempt uint32) bool {
	return b.cursor.shared.level >= 3 && !b.poll.Push && attempt > 1 && attempt >= b.poll.MaxAttempts
}

func (c *Cursor) countSuspect(change int) {
	c.state.Suspects += uint64(change)
	if c.shared.suspects[c.Group] += change; c.shared.suspects[c.Group] == 0 {
		delete(c.shared.suspects, c.Group)
	}
}
