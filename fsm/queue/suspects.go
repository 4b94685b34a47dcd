package queue

import (
	"math"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// When a push consumer dies with many messages held, nobody can say which one was
// to blame. So none spends an attempt, and each gets a strike. A message with one
// strike is handed out among few others, and one with more is handed out alone.

// Replicas must agree on these.
const (
	fewOthers    = 32
	aloneStrikes = 2
	// trialMillis is for how long a delivery keeps others from its consumer, lest a
	// handler that hangs stop the rest. It doubles with each further strike, so a
	// slow crash is caught in the end.
	trialMillis = 5 * 60 * 1000
)

// allowance is how many messages a consumer may hold together with one.
func allowance(strikes uint32) int {
	switch {
	case strikes == 0:
		return math.MaxInt
	case strikes < aloneStrikes:
		return fewOthers
	}
	return 1
}

func onTrial(lease *statepb.LeaseState, clock int64) bool {
	doublings := min(max(lease.Strikes, aloneStrikes)-aloneStrikes, 16)
	return lease.UntilClock > clock && clock-lease.GrantedClock < trialMillis<<doublings
}

// abandon ends a lease that its push consumer has not answered.
func (c *Cursor) abandon(offset uint64, lease *statepb.LeaseState, blamed bool, clock int64) {
	c.amend(offset, lease, func() {
		lease.Held, lease.UntilClock = false, min(lease.UntilClock, clock)
		switch {
		case c.shared.level < 3:
		case blamed:
			lease.Strikes = max(lease.Strikes, aloneStrikes)
		default:
			lease.Strikes, lease.Suspended, lease.LastAttempt = lease.Strikes+1, true, false
		}
	})
}

// settleUnanswered judges a lease that has run out in a push consumer's hands. If
// it was renewed, the consumer lives and the message has had its attempt. If not,
// the consumer died or never got it.
func (c *Cursor) settleUnanswered(offset uint64, lease *statepb.LeaseState, clock int64) {
	switch {
	case c.shared.level < 3 || !lease.Held:
	case lease.Renewed:
		c.amend(offset, lease, func() { lease.Held, lease.Strikes = false, 0 })
	default:
		c.abandon(offset, lease, lease.Strikes >= aloneStrikes, clock)
	}
}

// load is what a push consumer holds on trial, and how much those messages allow.
type load struct{ held, allowed int }

func loadOf(cursors map[uint64]*Cursor, holder string, clock int64) load {
	sum := load{allowed: math.MaxInt}
	for _, c := range cursors {
		if !c.HeldBy(holder) {
			continue
		}
		for offsets := c.leases.holders[holder].Iterator(); offsets.HasNext(); {
			if lease := c.leases.listed(offsets.Next()); lease != nil && onTrial(lease, clock) {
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

// goesAlone reports whether an attempt takes a reply of its own. A simple consumer fails
// a message by saying nothing, as it does for a whole batch when one of them kills it.
func (b *Batch) goesAlone(attempt uint32) bool {
	return b.cursor.shared.level >= 3 && !b.poll.Push && attempt > 1 && attempt >= b.poll.MaxAttempts
}

func (c *Cursor) countSuspect(change int) {
	c.state.Suspects += uint64(change)
	if c.shared.suspects[c.Group] += change; c.shared.suspects[c.Group] == 0 {
		delete(c.shared.suspects, c.Group)
	}
}
