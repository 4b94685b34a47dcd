package memory

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"
)

// longestWait bounds a request's wait for memory. The wait also ends half-way to the
// call's deadline, which leaves time to do the work or to try another node.
const longestWait = 30 * time.Second

// A Call is one call's memory reservation. It is also the call's context; see CallOf.
type Call struct {
	context.Context
	budget *Budget
	// Connection.mu guards previous and next.
	connection     *Connection
	previous, next *Call

	mu sync.Mutex
	// fixed and payload are taken from Budget.calls.
	fixed, payload          int64
	request, reply          grant
	ended, freed            bool
	refused, repliesRefusal bool
	bulky                   bool
	// unwritten counts the replies that are queued but not yet written.
	unwritten int
	// abandon aborts the read of the request. It is set only during that read.
	abandon          func()
	reading, writing pace
}

type (
	callKey            struct{}
	unauthenticatedKey struct{}
)

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// CallOf returns the call that a context belongs to, or nil.
func CallOf(ctx context.Context) *Call {
	call, _ := ctx.Value(callKey{}).(*Call)
	return call
}

// AsUnauthenticated marks the context of a call with no valid credential. Its request then
// waits in a pool of its own, and takes no memory from users.
func AsUnauthenticated(ctx context.Context) context.Context {
	return context.WithValue(ctx, unauthenticatedKey{}, true)
}

// Begin opens a call that already holds some bytes, such as its headers. from is nil for
// an in-process call. Begin returns a Call even with an error, since the refusal must be
// written too. The caller must call End.
func (b *Budget) Begin(ctx context.Context, from *Connection, bytes int) (*Call, error) {
	from = cmp.Or(from, b.local)
	c := &Call{Context: ctx, budget: b, connection: from}
	from.add(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.takeCallQuota(callBytes+int64(bytes), from.ceiling(&b.calls)); err != nil {
		c.markRefused()
		return c, err
	}
	c.fixed = callBytes + int64(bytes)
	return c, nil
}

func (c *Call) takeCallQuota(bytes, ceiling int64) error {
	b := c.budget
	if b.calls.take(bytes, ceiling) {
		return nil
	}
	b.calls.note()
	b.watchdog.wake()
	return b.refuse("the open calls on this node take %.1f MiB, which is all that its --memory has for one like this", mebibytes(ceiling))
}

// Admit reserves memory for a request that has not been read, and may block. window is the
// flow-control window, which the sender may already have filled.
func (c *Call) Admit(bytes, window int) error {
	taken, err := grant{}, error(nil)
	if bytes > SmallBytes {
		taken, err = c.awaitRequest(int64(bytes), int64(min(bytes, window)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended:
		taken.release()
		return context.Canceled
	case err == nil && bytes > SmallBytes:
		c.request.release()
		c.request = taken
	case err == nil:
		err = c.raisePayload(copies*int64(bytes), c.connection.ceiling(&c.budget.calls))
	}
	if err != nil {
		c.markRefused()
	}
	return err
}

func (c *Call) raisePayload(to, ceiling int64) error {
	if to <= c.payload {
		return nil
	}
	err := c.takeCallQuota(to-c.payload, ceiling)
	if err == nil {
		c.payload = to
	}
	return err
}

func (c *Call) awaitRequest(bytes, arrived int64) (grant, error) {
	b := c.budget
	in, waiting := largeRequests, &b.waitingLarge
	if bytes <= MediumBytes {
		in, waiting = mediumRequests, &b.waitingMedium
	}
	if c.connection.trusted {
		waiting = &b.waitingPeers
	} else if c.Value(unauthenticatedKey{}) != nil {
		in = unauthenticatedRequests
	}
	until := time.Now().Add(longestWait)
	if deadline, ok := c.Deadline(); ok && time.Until(deadline) < 2*longestWait {
		until = deadline.Add(-time.Until(deadline) / 2)
	}
	room, taken := c.connection.take(in, bytes, false, func(from *pool, queued *list.Element) bool {
		if !waiting.take(arrived, max(c.connection.ceiling(waiting), arrived)) {
			return !from.leave(queued)
		}
		defer waiting.used.Add(-arrived)
		ctx, cancel := context.WithDeadline(c.Context, until)
		defer cancel()
		return from.await(ctx, queued)
	})
	if !taken {
		return room, b.refuseAfterWait(c, "this node has no room for a request of %d bytes, as others take the %.1f MiB that it has for them, or this connection's share",
			bytes, mebibytes(b.pools[in].limit))
	}
	return room, nil
}

// Arriving marks the call as reading from its client, until Arrived. If the bytes come too
// slowly while other calls wait for memory, the returned channel is closed, and the call
// should fail with TooSlow. If the read is not interruptible, the connection is closed
// instead.
func (c *Call) Arriving(interruptible bool) (abandoned <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading, c.abandon = pace{}, c.connection.cutOff
	if interruptible {
		closed := make(chan struct{})
		c.abandon, abandoned = func() { close(closed) }, closed
	}
	return abandoned
}

// Arrived marks the end of the read.
func (c *Call) Arrived() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abandon = nil
}

// TooSlow returns the error for a request whose read was aborted.
func (c *Call) TooSlow() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.markRefused()
	return c.budget.refuse("the request came at under %d KiB a second, or took %s, while other calls waited for its memory", slowestRate>>10, longestTransfer)
}

// Keep moves the request's reservation from its pool to the call quota, so that a
// long-lived call does not block the pool.
func (c *Call) Keep() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keep()
}

func (c *Call) keep() error {
	defer c.request.release()
	if c.ended {
		return nil
	}
	return c.raisePayload(c.request.bytes, c.budget.longLivedLimit())
}

// Linger is Keep for a long poll. Long polls get only part of the call quota, or they
// could starve the sends and acks that they are waiting for.
func (c *Call) Linger() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.keep(); err != nil {
		return err
	}
	return c.takeCallQuota(0, c.budget.longLivedLimit())
}

func (b *Budget) longLivedLimit() int64 { return b.calls.limit * 3 / 4 }

// End says that the call's handler has returned. The memory is free once the replies are written.
func (c *Call) End() {
	c.mu.Lock()
	c.ended, c.abandon = true, nil
	if !c.refused {
		c.request.release()
	}
	c.unlockAndFree()
}

// unlockAndFree unlocks c.mu, and frees the call's memory if the handler has returned and
// no reply remains to be written.
func (c *Call) unlockAndFree() {
	done := c.ended && !c.freed && (c.unwritten == 0 || c.connection.closed.Load())
	if done {
		c.freed = true
		c.request.release()
		c.reply.release()
		c.budget.calls.used.Add(-c.fixed - c.payload)
		if c.refused {
			c.connection.refusals.end(c.repliesRefusal)
		}
	}
	c.mu.Unlock()
	if done {
		c.connection.remove(c)
	}
}
