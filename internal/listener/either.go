package listener

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"
)

const (
	// tlsHandshakeRecord is the first byte of TLS. HTTP starts with a letter.
	tlsHandshakeRecord = 0x16
	firstByteTimeout   = 10 * time.Second
)

// Peek waits for a connection's first byte, and reports whether it begins TLS. The
// connection that it returns still has that byte.
func Peek(raw net.Conn) (_ net.Conn, isTLS bool, _ error) {
	var first [1]byte
	if _, err := io.ReadFull(raw, first[:]); err != nil {
		return nil, false, err
	}
	return &peeked{Conn: raw, unread: first[:]}, first[0] == tlsHandshakeRecord, nil
}

type peeked struct {
	net.Conn
	unread []byte
}

func (c *peeked) Read(buffer []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(buffer)
	}
	n := copy(buffer, c.unread)
	c.unread = c.unread[n:]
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
	conn, isTLS, err := Peek(raw)
	if isTLS {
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
