package queue

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A message group has one message under way at a time. The others wait in a
// line of their own, which polls never scan, so a stuck group costs nothing.

func (c *Cursor) busyKey(order uint64) kv.Key { return c.prefix.Byte('b').Uint(order) }

func (c *Cursor) linePrefix(order uint64) kv.Key { return c.prefix.Byte('w').Uint(order) }

// underWay returns the message that has a message group's turn.
func (c *Cursor) underWay(order uint64) (offset uint64, busy bool) {
	value, busy := c.queues.keyed.Get(c.busyKey(order))
	if busy {
		offset, _ = kv.Key(value).CutUint()
	}
	return offset, busy
}

func (c *Cursor) giveTurn(order, offset uint64) {
	c.queues.keyed.Set(c.busyKey(order), kv.Key(nil).Uint(offset))
}

// admit reports whether a message may be handed out now, and else lines it up.
func (b *Batch) admit(order, offset uint64) bool {
	c := b.cursor
	if order == 0 || c.state.Lite {
		return true
	}
	busy := b.busy[order]
	if !busy {
		_, busy = c.underWay(order)
		if b.busy == nil {
			b.busy = make(map[uint64]bool)
		}
		b.busy[order] = true
	}
	if busy {
		c.queues.keyed.Set(c.linePrefix(order).Uint(offset), nil)
	} else {
		c.giveTurn(order, offset)
	}
	return !busy
}

// admitNext passes a finished message's turn on. Its successor gets a lease of
// attempt 0 that has already run out, so the next poll takes it.
func (c *Cursor) admitNext(order, finished uint64, clock int64) {
	if order == 0 || c.state.Lite {
		return
	}
	keyed, line, found := c.queues.keyed, c.linePrefix(order), false
	keyed.Scan(line.Uint(finished), line.End(), func(key kv.Key, _ []byte) bool {
		offset, _ := key[len(line):].CutUint()
		keyed.Delete(key)
		c.giveTurn(order, offset)
		c.hold(offset, &statepb.LeaseState{UntilClock: clock, OrderHash: order})
		found = true
		return false
	})
	if !found {
		keyed.Delete(c.busyKey(order))
	}
}
