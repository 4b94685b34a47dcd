package serve

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Conn is one client's connection.
type Conn struct {
	// ID is unique among the connections since the process started.
	ID uint64

	server *Server
	socket listener.Accepted
	host   netip.AddrPort
	// ctx ends when the connection closes.
	ctx    context.Context
	cancel context.CancelFunc

	out      writer
	requests requests
	presence

	// open counts the calls that have not ended, and queued has a token for each that is oneway or ordered.
	open     atomic.Int32
	idle     chan struct{}
	queued   chan struct{}
	lastRead atomic.Int64

	namespace atomic.Pointer[Namespace]
	library   atomic.Pointer[Library]
	user      atomic.Pointer[user]
	closeOnce sync.Once
	// closedHere is set by Close, and byClient if the reader failed before that.
	closedHere, byClient atomic.Bool
}

// Library is what a client's requests say of its library.
type Library struct {
	// Language is a name such as JAVA or GO. It is the client's text.
	Language string
	Version  int
}

// user is the credential of a connection's latest authenticated call.
type user struct {
	key, secret string
	ctx         context.Context
}

// RemoteAddr is the client's address.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// LocalAddr is the node's end of the connection.
func (c *Conn) LocalAddr() net.Addr { return c.socket.LocalAddr() }

// Host is this node, as the store host of records and offset ids. Clients may dial it.
func (c *Conn) Host() netip.AddrPort { return c.host }

// Done is closed when the connection has closed.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Namespace is that of the latest call.
func (c *Conn) Namespace() Namespace { return *cmp.Or(c.namespace.Load(), new(Namespace)) }

// Library is that of the first call.
func (c *Conn) Library() Library { return *cmp.Or(c.library.Load(), &Library{}) }

// User is the access key of the latest call, or "" on a node that is not secured.
func (c *Conn) User() string { return cmp.Or(c.user.Load(), &user{}).key }

// May reports whether the latest call's credential still meets a need. Ask before sending the client anything of a user's.
func (c *Conn) May(need access.Need) bool {
	guard, user := c.server.config.Guard, c.user.Load()
	return guard == nil || user != nil && guard.StillMay(user.ctx, need)
}

// Close closes the connection at once. Unwritten replies are dropped.
func (c *Conn) Close() {
	c.closedHere.Store(true)
	c.closeOnce.Do(func() {
		c.cancel()
		_ = c.socket.Memory.Close() // TLS's own Close could wait for a client that does not read.
	})
}

// ClosedByClient reports whether the connection has ended, and not by an act of this node.
func (c *Conn) ClosedByClient() bool { return c.byClient.Load() }

func (c *Conn) serve() {
	var writing sync.WaitGroup
	writing.Go(func() {
		defer c.cancel()
		_ = c.out.run(c.ctx, c.socket) // The reader finds the cause too, after the oneway calls that came before it.
	})
	err := (&reader{conn: c, from: bufio.NewReaderSize(c.socket, readBytes)}).run()
	c.byClient.Store(!c.closedHere.Load() && c.server.ctx.Err() == nil && !errors.Is(err, net.ErrClosed))
	c.server.observer.unreadable(c, err)
	c.Close()
	writing.Wait()
	for c.open.Load() > 0 {
		<-c.idle
	}
	c.Seen().Forget(c.Caller().Key, func(string) bool { return true })
}

// heard sets up a call whose header has been read.
func (c *Conn) heard(call *Call) {
	request, d := &call.Request, &call.deadline
	call.handler = cmp.Or(c.server.config.Handlers[request.Code], unknownHandler)
	d.parent, d.began = c.ctx, time.Now()
	d.end = d.began.Add(cmp.Or(call.handler.Timeout, callTimeout))
	if call.MayBeOneway() {
		d.parent = c.server.ctx
	}
	if !request.IsOneway() && call.handler.Timeout == 0 {
		d.leaderless = c.server.leaderless
	}
	c.lastRead.Store(int64(d.began.Sub(c.server.started)))
	if c.library.Load() == nil {
		c.library.Store(&Library{strings.Clone(request.Language[:min(len(request.Language), 16)]), request.Version})
	}
}

func (c *Conn) authenticated(key string, secret *string) {
	proven := *cmp.Or(secret, new(string)) // A certificate needs none.
	if last := c.user.Load(); last == nil || last.key != key || last.secret != proven {
		key = strings.Clone(key[:min(len(key), access.NameBytes)])
		signature := access.Signature{Key: key, MadeWith: func(other string) bool { return other == proven }, TLS: c.socket.TLS, From: c.RemoteAddr()}
		c.user.Store(&user{key, proven, access.WithSignature(context.Background(), signature)})
	}
}

// begin counts a call as open. If it is to run, begin may wait for room, and may refuse it.
func (c *Conn) begin(call *Call, runs bool) error {
	c.open.Add(1)
	oneway := call.MayBeOneway()
	switch {
	case !runs:
	case c.server.stopping.Load() && !oneway:
		return errStopping
	case oneway || call.handler.Order != Concurrent:
		c.queued <- struct{}{} // Every call ahead has a deadline.
		call.queued = true
	}
	return nil
}

func (c *Conn) ended(call *Call) {
	if call.queued {
		<-c.queued
	}
	if c.open.Add(-1) == 0 {
		signal(c.idle)
	}
}

func (c *Conn) isIdle() bool { return c.open.Load() == 0 && c.out.unwritten.Load() == 0 }
