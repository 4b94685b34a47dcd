package queue

import (
	"math"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A pull first repeats what its queue holds from the caller's offset on, so a lost reply or a
// new owner misses nothing. It then goes on from the queue's frontier. No pull takes a message
// below the frontier, so whoever has read past an offset has been given every lease below it, and
// may commit them all. What a pull has passed over comes through the retry queue.

const (
	// skippedEntries bounds the finished messages that one command passes. Replicas must agree on it.
	skippedEntries = 64 << 10
	// peekedEntries is how many of them make a pull worth proposing, so that no peek is long.
	peekedEntries = 256
)

// Pull says how a classic push consumer reads a queue. From is at most the queue's frontier.
type Pull struct {
	From uint64
	// Orderly passes over no message that another consumer has, but waits for it.
	Orderly bool
}

// newPull needs the poll's limits, filter and clock.
func (h Holding) newPull(poll Poll) *Batch {
	// The consumer's send-back says when the attempts are used up.
	poll.Holder, poll.Until, poll.MaxAttempts = h.holder, Never, math.MaxUint32
	h.cursor.touch()
	return &Batch{cursor: h.cursor, poll: poll, queueOffset: new(uint64)}
}

// Pull leases the queue's next messages, and returns where the next pull starts.
func (q QueueCursor) Pull(pull Pull, poll Poll) (_ *Batch, next uint64) {
	c, held := q.cursor, q.Pulled()
	c.state.PullsLease = true
	b, list, progress := held.newPull(poll), q.list(), q.progress()
	progress.Frontier, progress.Started = q.Frontier(), true
	if next, stopped := b.repeat(pull.From, Never); stopped {
		return b, next
	}
	b.poll.MaxMessages = min(b.poll.MaxMessages, len(b.Leased)+held.room())
	c.state.Next = c.unseen()
	c.noteFilter(poll.Filter)
	for skipped := 0; progress.Frontier < list.End() && skipped < skippedEntries; progress.Frontier++ {
		offset := list.At(progress.Frontier)
		if *b.queueOffset = progress.Frontier; c.finished.has(offset) {
			skipped++
		} else if b.Full() || !b.take(offset, pull.Orderly) {
			break
		}
	}
	return b, progress.Frontier
}

// take handles an unfinished message at the frontier, and returns false if the pull ends before it.
func (b *Batch) take(offset uint64, orderly bool) bool {
	c := b.cursor
	b.looked++
	lease := c.leaseAt(offset)
	if orderly = orderly && !isSentBack(lease); lease != nil && (!orderly || freeAt(lease) > b.poll.Clock) {
		return !orderly
	}
	entry, ok := b.entry(offset)
	if !ok {
		return false
	}
	if lease != nil {
		b.retry(offset, entry, lease)
		return !b.closed
	}
	mine, others := b.wantedBy(entry, entry.Only != 0)
	switch order := c.lineOf(offset, entry); {
	case !entry.IsFor(c.Group):
		c.finished.add(offset)
	case !mine:
		b.leaveToOthers(offset, entry, others)
	case !b.fits(entry, 0):
		return false
	default:
		b.grant(offset, entry, &statepb.LeaseState{Attempt: 1, OrderHash: order, InLine: order != 0})
	}
	return true
}

// leaveToOthers parks a message that has no lease, or finishes it if no filter wants it.
func (b *Batch) leaveToOthers(offset uint64, entry Entry, others uint64) {
	if order := b.cursor.lineOf(offset, entry); order != 0 {
		b.cursor.lines.remove(order, offset)
	}
	if others == 0 {
		b.filterOut(offset, entry)
	} else {
		b.park(offset, entry, &statepb.LeaseState{UntilClock: b.poll.Clock}, others)
	}
}

// isSentBack reports whether a message has failed and has no turn to keep, so no pull waits for it.
func isSentBack(lease *statepb.LeaseState) bool {
	return lease.GetPush() && !lease.Held && !lease.Suspended && lease.OrderHash == 0
}

// freeAt is when an orderly pull may take over a lease.
func freeAt(lease *statepb.LeaseState) int64 {
	if lease.LastAttempt || isFollower(lease) {
		return Never
	}
	return lease.UntilClock
}

// repeat adds the holder's leases in a range of queue offsets. If it stops at one, it returns that one's offset.
func (b *Batch) repeat(from, before uint64) (next uint64, stopped bool) {
	c := b.cursor
	for {
		queueOffset, offset, found := c.PulledBy(b.poll.Holder).first(from)
		if !found || queueOffset >= before {
			return 0, false
		}
		entry, ok := b.entry(offset)
		lease := c.leases.listed(offset)
		if !ok || lease == nil || b.Full() || !b.fits(entry, 0) {
			return queueOffset, true
		}
		// A new owner with other tags would drop the message, and commit past it.
		if mine, others := b.wantedBy(entry, true); mine {
			b.add(offset, entry, lease)
		} else {
			c.giveBack(offset, lease, b.poll.Clock)
			b.park(offset, entry, lease, others)
		}
		from, b.looked = queueOffset+1, b.looked+1
	}
}

// PullReady reports whether a pull would do something now, and otherwise when it may.
func (q QueueCursor) PullReady(pull Pull, clock int64) (ready bool, next int64, _ error) {
	c, held, list := q.cursor, q.Pulled(), q.list()
	if pull.Orderly && !c.state.QueueOrder { // Polls must keep the order before a message comes.
		return true, Never, nil
	}
	if _, repeats := held.First(pull.From); repeats || held.room() == 0 {
		return repeats, Never, nil
	}
	frontier := q.Frontier()
	for at := frontier; at < list.End(); at++ {
		offset := list.At(at)
		if at-frontier == peekedEntries {
			return true, Never, nil
		} else if c.finished.has(offset) {
			continue
		}
		if lease := c.leaseAt(offset); lease == nil {
			_, err := c.index.Get(offset)
			return true, Never, err
		} else if isSentBack(lease) {
			continue
		} else if pull.Orderly {
			return freeAt(lease) <= clock, freeAt(lease), nil
		}
	}
	return false, Never, nil
}
