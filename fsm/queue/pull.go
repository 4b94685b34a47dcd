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

// Pull says which queue a classic push consumer reads. From is at most the queue's frontier.
type Pull struct {
	Queue uint32
	From  uint64
	// Orderly passes over no message that another consumer has, but waits for it.
	Orderly bool
}

// newPull needs the poll's limits, filter, clock and holder.
func (c *Cursor) newPull(poll Poll) *Batch {
	// The consumer's send-back says when the attempts are used up.
	poll.Until, poll.MaxAttempts = Never, math.MaxUint32
	c.touch()
	return &Batch{cursor: c, poll: poll, queueOffset: new(uint64)}
}

// Pull leases a queue's next messages, and returns where the next pull starts.
func (c *Cursor) Pull(pull Pull, poll Poll) (_ *Batch, next uint64) {
	poll.Holder, c.state.PullsLease = QueueHolder(pull.Queue), true
	b, list, progress := c.newPull(poll), c.index.Queue(pull.Queue), c.progress(pull.Queue)
	progress.Frontier, progress.Started = c.Frontier(pull.Queue), true
	if next, stopped := b.repeat(pull.From, Never); stopped {
		return b, next
	}
	b.poll.MaxMessages = min(b.poll.MaxMessages, len(b.Leased)+c.room(poll.Holder))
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
	if lease.LastAttempt {
		return Never
	}
	return lease.UntilClock
}

// repeat adds the holder's leases in a range of queue offsets. If it stops at one, it returns that one's offset.
func (b *Batch) repeat(from, before uint64) (next uint64, stopped bool) {
	c := b.cursor
	for {
		queueOffset, offset, found := c.leases.firstPulled(b.poll.Holder, from)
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
func (c *Cursor) PullReady(pull Pull, clock int64) (ready bool, next int64, _ error) {
	holder, list := QueueHolder(pull.Queue), c.index.Queue(pull.Queue)
	if pull.Orderly && !c.state.QueueOrder { // Polls must keep the order before a message comes.
		return true, Never, nil
	}
	if _, repeats := c.FirstPulled(holder, pull.From); repeats || c.room(holder) == 0 {
		return repeats, Never, nil
	}
	frontier := c.Frontier(pull.Queue)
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

// RepeatRetries hands out again what the poll's holder has from the retry queue, in a range of
// that queue's offsets. It returns where the next pull starts.
func (c *Cursor) RepeatRetries(poll Poll, from, before uint64) (_ *Batch, next uint64) {
	b := c.newPull(poll)
	if next, stopped := b.repeat(from, before); stopped {
		return b, next
	}
	return b, before
}

// PullRetries leases the messages whose leases have run out, and those that are parked for the
// poll's filter. They get the retry queue's offsets from end on.
func (c *Cursor) PullRetries(poll Poll, end uint64) *Batch {
	poll.MaxMessages = min(poll.MaxMessages, c.room(poll.Holder))
	b := c.newPull(poll)
	*b.queueOffset = end
	b.offerWaiting()
	return b
}

// RetriesReady reports whether PullRetries would do something now, and otherwise when it may.
func (c *Cursor) RetriesReady(holder string, polled *statepb.Filter, clock int64) (ready bool, next int64) {
	if c.room(holder) == 0 {
		return false, Never
	}
	due, next := c.leases.expired(retry, clock, 1)
	waiting := c.waitingFor(polled)
	return len(due) > 0 || waiting != nil && !waiting.IsEmpty(), next
}
