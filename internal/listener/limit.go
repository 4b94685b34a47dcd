// Package listener bounds a port's connections, and lets it take both TLS and
// plaintext. Its listeners are safe for concurrent use.
package listener

import (
	"net"
	"sync"
	"sync/atomic"
)

// Limit bounds the connections that are open at once, over any number of listeners.
type Limit struct {
	Max int64
	// Refused, if set, is called for each connection that is closed for being past Max.
	Refused func()

	open atomic.Int64
}

// Open returns the number of open connections.
func (l *Limit) Open() int64 { return l.open.Load() }

// Apply returns a listener that closes connections over the limit at once. A client left
// in the accept queue would not try another node.
func (l *Limit) Apply(inner net.Listener) net.Listener { return limited{inner, l} }

type limited struct {
	net.Listener
	limit *Limit
}

func (l limited) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.limit.open.Add(1) <= l.limit.Max {
			limitUnsent(conn)
			return &counted{Conn: conn, limit: l.limit}, nil
		}
		l.limit.open.Add(-1)
		if l.limit.Refused != nil {
			l.limit.Refused()
		}
		_ = conn.Close() // Nothing was written.
	}
}

type counted struct {
	net.Conn
	limit  *Limit
	closed sync.Once
}

func (c *counted) NetConn() net.Conn { return c.Conn }

func (c *counted) Close() error {
	c.closed.Do(func() { c.limit.open.Add(-1) })
	return c.Conn.Close()
}
