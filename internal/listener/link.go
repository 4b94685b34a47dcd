package listener

import (
	"net"
	"sync/atomic"
	"time"
)

// Link exposes the state of a call's connection, even after the call has ended. It is
// passed as the connection's local address, since gRPC exposes only addresses. A nil Link
// is open, and has read nothing.
type Link struct {
	net.Addr
	opened time.Time
	// lastRead is the time of the last read, as an offset from opened.
	lastRead atomic.Int64
	closed   atomic.Bool
}

// Watch returns conn with a Link as its local address.
func Watch(conn net.Conn) net.Conn {
	return &watched{conn, &Link{Addr: conn.LocalAddr(), opened: time.Now()}}
}

// Open reports whether the connection is not yet known to have ended.
func (l *Link) Open() bool { return l == nil || !l.closed.Load() }

// HeardSince reports whether anything has been read since a time.
func (l *Link) HeardSince(moment time.Time) bool {
	return l != nil && l.opened.Add(time.Duration(l.lastRead.Load())).After(moment)
}

type watched struct {
	net.Conn
	link *Link
}

func (c *watched) LocalAddr() net.Addr { return c.link }

func (c *watched) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.link.lastRead.Store(int64(time.Since(c.link.opened)))
	}
	return n, err
}

func (c *watched) Close() error {
	c.link.closed.Store(true)
	return c.Conn.Close()
}
