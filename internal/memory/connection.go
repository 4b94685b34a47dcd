package memory

import (
	"container/list"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

// A connection with at most fewCalls open calls may use the whole of a quota.
const fewCalls = 16

// A Connection counts the bytes that pass through it, and knows its open calls.
type Connection struct {
	net.Conn
	budget *Budget
	// trusted is true for a peer's connection, which is never cut off: it carries many
	// clients' calls, and the peer cuts off its own slow clients.
	trusted bool
	onClose func()
	// cutOff closes the connection of a slow client. The closure is built once, to save
	// each call an allocation.
	cutOff func()

	// shares bounds this connection's part of each pool, so that one client cannot take a whole pool.
	shares [lanes]pool

	read, written atomic.Int64
	open          atomic.Int32
	refusals      refusals
	closed        atomic.Bool

	mu    sync.Mutex
	first *Call
}

// Watch wraps a connection for accounting. onClose is called when the connection is closed.
func (b *Budget) Watch(conn net.Conn, trusted bool, onClose func()) *Connection {
	c := &Connection{Conn: conn, budget: b, trusted: trusted, onClose: onClose}
	c.refusals.init()
	c.cutOff = sync.OnceFunc(func() {
		b.report(errCutOff(conn.RemoteAddr()))
		_ = c.Close() // Its reader will fail, and end its calls.
	})
	for lane := range lanes {
		limit := b.pools[lane].limit
		if c.shares[lane].limit = limit / 2; trusted {
			c.shares[lane].limit += limit / 4
		}
	}
	if !trusted {
		b.watchdog.connections.Store(c, nil)
	}
	return c
}

// ceiling returns how much of a quota this connection may use. Busy connections are denied
// the last part, so that one client's flood starves neither other clients nor forwarded
// calls.
func (c *Connection) ceiling(q *quota) int64 {
	switch {
	case c.open.Load() <= fewCalls:
		return q.limit
	case c.trusted:
		return q.limit - q.limit/16
	default:
		return q.limit - q.limit/8
	}
}

// take gets bytes from the connection's share of a lane, and then from its pool. If either
// is full it calls wait, which reports whether the bytes were taken.
func (c *Connection) take(l lane, bytes int64, first bool, wait func(*pool, *list.Element) bool) (_ grant, taken bool) {
	g := grant{&c.budget.pools[l], &c.shares[l], bytes}
	// Waiting for the connection's own share does not wake the watchdog: no other client is at fault.
	if queued := g.share.join(bytes, first); queued != nil && !wait(g.share, queued) {
		return grant{}, false
	}
	if queued := g.pool.join(bytes, first); queued != nil {
		c.budget.watchdog.wake()
		if !wait(g.pool, queued) {
			g.pool.note()
			g.share.release(bytes)
			return grant{}, false
		}
	}
	return g, true
}

func (c *Connection) Read(buffer []byte) (int, error) {
	if !c.trusted {
		c.refusals.pause()
	}
	count, err := c.Conn.Read(buffer)
	c.read.Add(int64(count))
	// Under memory pressure, yield so that new calls are refused before more of their bytes are read.
	if count > SmallBytes && !c.trusted && c.budget.watchdog.awake.Load() {
		runtime.Gosched()
	}
	return count, err
}

func (c *Connection) Write(buffer []byte) (int, error) {
	count, err := c.Conn.Write(buffer)
	c.written.Add(int64(count))
	return count, err
}

// Close also frees the memory of the replies that will now never be written.
func (c *Connection) Close() error {
	if !c.closed.Swap(true) {
		c.budget.watchdog.connections.Delete(c)
		c.onClose()
		for _, call := range c.calls() {
			call.mu.Lock()
			call.unlockAndFree()
		}
	}
	return c.Conn.Close()
}

func (c *Connection) calls() (calls []*Call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for call := c.first; call != nil; call = call.next {
		calls = append(calls, call)
	}
	return calls
}

func (c *Connection) add(call *Call) {
	c.open.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if call.next = c.first; call.next != nil {
		call.next.previous = call
	}
	c.first = call
}

func (c *Connection) remove(call *Call) {
	c.open.Add(-1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if call.previous == nil {
		c.first = call.next
	} else {
		call.previous.next = call.next
	}
	if call.next != nil {
		call.next.previous = call.previous
	}
	call.previous, call.next = nil, nil
}
