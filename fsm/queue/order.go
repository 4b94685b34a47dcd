package queue

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A FIFO message group has one message or one run in flight at a time. The others wait in a line of
// their own, which polls read only when its turn is free, so a stuck message group costs nothing.

// lines holds a cursor's FIFO state. An order is the hash of a message group.
type lines struct {
	kv     *kv.Store
	prefix kv.Key
}

func (l lines) currentKey(order uint64) kv.Key { return l.prefix.Byte('b').Uint(order) }

func (l lines) prefixOf(order uint64) kv.Key { return l.prefix.Byte('w').Uint(order) }

// current returns the message that has a message group's turn.
func (l lines) current(order uint64) (offset uint64, busy bool) {
	value, busy := l.kv.Get(l.currentKey(order))
	if busy {
		offset, _ = kv.Key(value).CutUint()
	}
	return offset, busy
}

func (l lines) setCurrent(order, offset uint64) {
	l.kv.Set(l.currentKey(order), kv.Key(nil).Uint(offset))
}

func (l lines) add(order, offset uint64) { l.kv.Set(l.prefixOf(order).Uint(offset), nil) }

func (l lines) remove(order, offset uint64) { l.kv.Delete(l.prefixOf(order).Uint(offset)) }

// OrderByQueue makes the messages that senders put in one queue a message group, from now on.
// That is how RocketMQ orders them, for an orderly consumer or a FIFO group.
func (c *Cursor) OrderByQueue() {
	if !c.state.QueueOrder && !c.state.Lite {
		c.state.QueueOrder = true
		c.touch()
	}
}

// OrdersByQueue reports whether OrderByQueue has taken effect.
func (c *Cursor) OrdersByQueue() bool { return c.state.QueueOrder }

// orderOf returns a message's order in this group, or 0.
func (c *Cursor) orderOf(entry Entry) uint64 {
	if entry.Order == 0 && entry.Priority == 0 && c.state.QueueOrder && !c.state.Lite {
		return uint64(entry.Queue) // A message group whose hash is as small only shares the line.
	}
	return entry.Order
}

// lineOf returns the order of the line that an unfinished message without a lease is in, or 0.
func (c *Cursor) lineOf(offset uint64, entry Entry) uint64 {
	if offset >= c.state.Next || c.state.Lite {
		return 0
	}
	return c.orderOf(entry)
}

// leaveLine is a change for amend. The message is then outside FIFO order, unless it has the turn.
func (c *Cursor) leaveLine(offset uint64, lease *statepb.LeaseState) {
	if lease.InLine {
		c.lines.remove(lease.OrderHash, offset)
		lease.InLine, lease.OrderHash = false, 0
	}
}

// admitPulled gives a message that was pulled before any poll saw it its turn, or its place in
// line. So a group with only classic consumers keeps no lines, and a mixed one stays in order.
func (b *Batch) admitPulled(offset uint64, entry Entry, lease *statepb.LeaseState) {
	if order := b.cursor.orderOf(entry); order != 0 && isPulled(lease) {
		hasTurn := b.admit(order, offset)
		b.cursor.amend(offset, lease, func() { lease.OrderHash, lease.InLine = order, !hasTurn })
	}
}

// admit reports whether a message may be handed out now, and otherwise adds it to its line.
func (b *Batch) admit(order, offset uint64) bool {
	c := b.cursor
	if order == 0 || c.state.Lite {
		return true
	}
	busy := b.busy[order]
	if !busy {
		_, busy = c.lines.current(order)
		if b.busy == nil {
			b.busy = make(map[uint64]bool)
		}
		b.busy[order] = true
	}
	if busy {
		c.lines.add(order, offset)
		delete(b.runs, order)
	} else {
		c.lines.setCurrent(order, offset)
	}
	return !busy
}

// admitNext gives a finished message's turn to the next in its line. That message gets a lease
// of attempt 0 which has already run out, so the next poll takes it, unless it has been pulled.
func (c *Cursor) admitNext(order, finished uint64, clock int64) {
	if order == 0 || c.state.Lite {
		return
	}
	store, line, found := c.shared.kv, c.lines.prefixOf(order), false
	store.Scan(line.Uint(finished), line.End(), func(key kv.Key, _ []byte) bool {
		offset, _ := key[len(line):].CutUint()
		store.Delete(key)
		c.lines.setCurrent(order, offset)
		if lease := c.pulledAt(offset); lease != nil {
			c.amend(offset, lease, func() { lease.InLine = false })
		} else {
			c.hold(offset, &statepb.LeaseState{UntilClock: clock, OrderHash: order})
		}
		found = true
		return false
	})
	if !found {
		store.Delete(c.lines.currentKey(order))
	}
}
