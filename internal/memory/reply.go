package memory

import (
	"container/list"
	"context"
	"time"
)

// ExpectBulk notes that the call's reply may be large, whichever node builds it.
func (c *Call) ExpectBulk() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bulky = true
}

// ExpectsBulk reports whether ExpectBulk was called. The call may be nil.
func (c *Call) ExpectsBulk() bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bulky
}

// Reserve waits, at most until the given time, for memory to build a reply of about this
// size. It replaces the call's previous reply reservation. Call it before any step that
// cannot be undone.
func (c *Call) Reserve(ctx context.Context, bytes int, until time.Time) error {
	return c.reserve(ctx, int64(bytes), until, false)
}

// Resize is Reserve for when the work is done and the size is known. It goes to the front
// of the queue, and waits until ctx ends.
func (c *Call) Resize(ctx context.Context, bytes int) error {
	return c.reserve(ctx, int64(bytes), time.Time{}, true)
}

func (c *Call) reserve(ctx context.Context, bytes int64, until time.Time, first bool) error {
	if c.shrinkReply(bytes) {
		return nil
	}
	in := largeReplies
	if bytes <= MediumBytes {
		in = mediumReplies
	}
	room, taken := c.connection.take(in, bytes, first, func(from *pool, queued *list.Element) bool {
		if until.IsZero() {
			return from.await(ctx, queued)
		}
		ctx, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		return from.await(ctx, queued)
	})
	if !taken {
		return c.budget.refuseAfterWait(ctx, "this node has no room for a reply of %d bytes, as unwritten ones take the %.1f MiB that it has for them, or this connection's share",
			bytes, mebibytes(c.budget.pools[in].limit))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reply.release()
	if c.reply = room; c.ended {
		c.reply.release()
	}
	return nil
}

// shrinkReply shrinks the reply reservation to bytes and reports true, or releases a
// reservation that is too small and reports false.
func (c *Call) shrinkReply(bytes int64) (enough bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if bytes > SmallBytes && bytes <= c.reply.bytes {
		c.reply.shrink(bytes)
		return true
	}
	c.reply.release()
	return bytes <= SmallBytes
}

// Holding counts bytes that the call has in memory beyond its reservation, until it ends.
func (c *Call) Holding(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding(int64(bytes))
}

func (c *Call) holding(bytes int64) {
	if bytes > c.payload && !c.freed {
		c.budget.calls.used.Add(bytes - c.payload)
		c.payload = bytes
	}
}

// Writing marks a reply as queued, until Written. Bytes beyond the reply's reservation
// count against the call quota, so unread replies apply backpressure to new calls.
func (c *Call) Writing(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unwritten++; c.unwritten == 1 && c.reply.pool == nil {
		c.writing = pace{}
	}
	c.holding(int64(bytes) - max(SmallBytes, c.reply.bytes))
}

// Written says that a reply has been written, or never will be.
func (c *Call) Written() {
	c.mu.Lock()
	c.unwritten--
	c.unlockAndFree()
}
