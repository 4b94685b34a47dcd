package queue

import (
	"maps"
	"slices"
	"strconv"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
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

func (l *leases) pulledKey(offset uint64) kv.Key { return l.prefix.Byte('n').Uint(offset) }

func (l *leases) addPulled(holder string, queueOffset, offset uint64) {
	if l.pulled == nil {
		l.pulled = make(map[string]*btree.Map[uint64, uint64])
	}
	if l.pulled[holder] == nil {
		l.pulled[holder] = &btree.Map[uint64, uint64]{}
	}
	l.pulled[holder].Set(queueOffset, offset)
}

func (l *leases) removePulled(holder string, queueOffset uint64) {
	if l.pulled[holder].Delete(queueOffset); l.pulled[holder].Len() == 0 {
		delete(l.pulled, holder)
	}
}

func (l *leases) pulledCount() (count uint64) {
	for _, offsets := range l.pulled {
		count += uint64(offsets.Len())
	}
	return count
}

func (l *leases) loadPulled() {
	l.shared.kv.ScanPrefix(l.prefix.Byte('n'), func(key kv.Key, value []byte) bool {
		var queueOffset uint64
		offset, _ := key.CutUint()
		holder := kv.CutVarints(value, &queueOffset)
		l.addPulled(string(holder), queueOffset, offset)
		return true
	})
}

// firstPulled returns a holder's first lease from a queue offset on.
func (l *leases) firstPulled(holder string, from uint64) (queueOffset, offset uint64, found bool) {
	if offsets := l.pulled[holder]; offsets != nil {
		offsets.Ascend(from, func(key, value uint64) bool {
			queueOffset, offset, found = key, value, true
			return false
		})
	}
	return queueOffset, offset, found
}

// pulledAt returns a message's lease if a pull took it.
func (c *Cursor) pulledAt(offset uint64) *statepb.LeaseState {
	if len(c.leases.pulled) > 0 {
		if lease := c.leaseAt(offset); isPulled(lease) {
			return lease
		}
	}
	return nil
}

// FirstPulled returns the queue offset of a holder's first lease from a queue offset on.
func (c *Cursor) FirstPulled(holder string, from uint64) (queueOffset uint64, found bool) {
	queueOffset, _, found = c.leases.firstPulled(holder, from)
	return queueOffset, found
}

// PulledHolders lists, in order, the holders of the leases that pulls have taken.
func (c *Cursor) PulledHolders() []string { return slices.Sorted(maps.Keys(c.leases.pulled)) }

// room is how many more leases a holder may take.
func (c *Cursor) room(holder string) int {
	if offsets := c.leases.pulled[holder]; offsets != nil {
		return MaxPulled - offsets.Len()
	}
	return MaxPulled
}

// AckPulled acks a holder's leases below a queue offset.
func (c *Cursor) AckPulled(holder string, before uint64, clock int64) (acked int) {
	for ; ; acked++ {
		queueOffset, offset, found := c.leases.firstPulled(holder, 0)
		if !found || queueOffset >= before {
			return acked
		}
		lease := c.leases.listed(offset)
		if lease == nil {
			return acked
		}
		c.finish(offset, lease, clock)
	}
}

// Lapse ends a holder's leases, and spends no attempt.
func (c *Cursor) Lapse(holder string, clock int64) (lapsed int) {
	fromQueue := false
	for queue, progress := range c.state.Queues {
		if first, found := c.FirstPulled(holder, 0); found && holder == QueueHolder(uint32(queue)) {
			progress.Frontier, fromQueue = first, true
		}
	}
	for ; ; lapsed++ {
		_, offset, found := c.leases.firstPulled(holder, 0)
		if !found {
			return lapsed
		}
		switch lease := c.leases.listed(offset); {
		case lease == nil:
			return lapsed
		// Without a lease it is still in its line, or new to the polls, and so keeps its order.
		case lease.InLine, fromQueue && lease.Attempt == 1 && lease.Priority == 0 && offset >= c.state.Next:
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
