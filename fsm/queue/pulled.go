package queue

import (
	"maps"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A classic push consumer acks by committing an offset in a queue, and does not always say who
// it is. So the leases that its pulls take are held by the queue, and last until they are
// committed or sent back, or the queue is no longer read.

// MaxPulled is the most leases that one queue holds in a topic, which bounds the work of a commit
// or a lapse. Replicas must agree on it.
const MaxPulled = 16 << 10

// QueueHolder is the holder of the leases that were pulled from a topic's queue.
func QueueHolder(queue uint32) string { return "queue " + strconv.FormatUint(uint64(queue), 10) }

func isPulled(lease *statepb.LeaseState) bool { return lease != nil && lease.QueueOffset != nil }

// pulledAt returns a message's lease if a pull took it.
func (c *Cursor) pulledAt(offset uint64) *statepb.LeaseState {
	if len(c.leases.pulled) > 0 {
		if lease := c.leaseAt(offset); isPulled(lease) {
			return lease
		}
	}
	return nil
}

// PulledHolders lists, in order, the holders of the leases that pulls have taken.
func (c *Cursor) PulledHolders() []string { return slices.Sorted(maps.Keys(c.leases.pulled)) }

// Holding is the leases that pulls have taken from a cursor for one holder.
type Holding struct {
	cursor *Cursor
	holder string
}

// PulledBy returns a holder's leases.
func (c *Cursor) PulledBy(holder string) Holding { return Holding{c, holder} }

func (h Holding) first(from uint64) (queueOffset, offset uint64, found bool) {
	return h.cursor.leases.pulled[h.holder].first(from)
}

// First returns the queue offset of the first lease from a queue offset on.
func (h Holding) First(from uint64) (queueOffset uint64, found bool) {
	queueOffset, _, found = h.first(from)
	return queueOffset, found
}

// room is how many more leases the holder may take.
func (h Holding) room() int { return MaxPulled - h.cursor.leases.pulled[h.holder].len() }

// Ack acks the leases below a queue offset.
func (h Holding) Ack(before uint64, clock int64) (acked int) {
	c := h.cursor
	for ; ; acked++ {
		queueOffset, offset, found := h.first(0)
		if !found || queueOffset >= before {
			return acked
		}
		lease := c.leases.listed(offset)
		if lease == nil {
			return acked
		}
		c.histories.acked(offset, lease)
		c.finish(offset, lease, clock)
	}
}

// Lapse ends the leases, and spends no attempt.
func (h Holding) Lapse(clock int64) (lapsed int) {
	c, fromQueue := h.cursor, false
	for queue, progress := range c.state.Queues {
		if first, found := h.First(0); found && h.holder == QueueHolder(uint32(queue)) {
			progress.Frontier, fromQueue = first, true
		}
	}
	for ; ; lapsed++ {
		_, offset, found := h.first(0)
		if !found {
			return lapsed
		}
		switch lease := c.leases.listed(offset); {
		case lease == nil:
			return lapsed
		// Without a lease it is still in its line, or new to the polls, and so keeps its order.
		case lease.InLine, fromQueue && lease.Attempt == 1 && lease.Priority == 0 && offset >= c.state.Next:
			c.histories.add(offset, c.histories.event(apipb.EventKind_EVENT_KIND_CONSUMER_LEFT, lease))
			c.release(offset, lease)
			c.touch()
		default:
			c.giveBack(offset, lease, clock)
		}
	}
}

// giveBack turns a pulled lease into one that has run out, and whose attempt does not count.
func (c *Cursor) giveBack(offset uint64, lease *statepb.LeaseState, clock int64) {
	c.amend(offset, lease, func() {
		c.leaveLine(offset, lease)
		lease.QueueOffset, lease.UntilClock, lease.Suspended = nil, clock, true
		c.histories.mark(lease, apipb.EventKind_EVENT_KIND_CONSUMER_LEFT, clock)
	})
}

// Pulled visits each holder of pulled leases once for each of its cursors, in no fixed order.
func (q *Queues) Pulled(visit func(c *Cursor, holder string)) {
	for c := range q.pulling {
		if len(c.leases.pulled) == 0 {
			delete(q.pulling, c)
		}
		for holder := range c.leases.pulled {
			visit(c, holder)
		}
	}
}
