package listener

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"
)

const (
	// TLSFirstByte marks a handshake record. HTTP starts with a letter.
	TLSFirstByte     = 0x16
	firstByteTimeout = 10 * time.Second
)

// Peek waits for a connection's first byte, and returns it. The
// connection that it returns still has that byte.
func Peek(raw net.Conn) (net.Conn, byte, error) {
	var first [1]byte
	if _, err := io.ReadFull(raw, first[:]); err != nil {
		return nil, 0, err
	}
	return Unread(raw, first[:]), first[0], nil
}

// Unread returns a connection from which some bytes are read again.
func Unread(conn net.Conn, read []byte) net.Conn { return &peeked{Conn: conn, unread: read} }

type peeked struct {
	net.Conn
	unread []byte
}

func (c *peeked) Read(buffer []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(buffer)
	}
	n := copy(buffer, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

// Either returns a listener that yields a *tls.Conn for a connection that begins with TLS,
// and any other connection as plaintext. A silent connection does not block Accept.
func Either(inner net.Listener, config *tls.Config) net.Listener {
	l := &either{Listener: inner, config: config, accepted: make(chan accepted)}
	l.open, l.close = context.WithCancel(context.Background())
	go func() {
		for l.open.Err() == nil {
			if conn, err := inner.Accept(); err != nil {
				l.offer(accepted{err: err})
			} else {
				go l.classify(conn)
			}
		}
	}()
	return l
}

type either struct {
	net.Listener
	config   *tls.Config
	accepted chan accepted
	open     context.Context
	close    context.CancelFunc
}

type accepted struct {
	conn net.Conn
	err  error
}

func (l *either) classify(raw net.Conn) {
	waiting, cancel := context.WithTimeout(l.open, firstByteTimeout)
	defer cancel()
	keep := context.AfterFunc(waiting, func() { _ = raw.Close() })
	conn, first, err := Peek(raw)
	if first == TLSFirstByte {
		conn = tls.Server(conn, l.config)
	}
	if !keep() || err != nil || !l.offer(accepted{conn: conn}) {
		_ = raw.Close() // Nothing was written.
	}
}

func (l *either) offer(next accepted) bool {
	select {
	case l.accepted <- next:
		return true
	case <-l.open.Done():
		return false
	}
}

func (l *either) Accept() (net.Conn, error) {
	select {
	case next := <-l.accepted:
		return next.conn, next.err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *either) Close() error {
	l.close()
	return l.Listener.Close()
}
