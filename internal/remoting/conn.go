package remoting

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
)

// Options are a client's. The zero value is plaintext with JSON headers.
type Options struct {
	TLS *tls.Config
	// Credentials sign every request, if they have an access key.
	Credentials Credentials
	// Namespace is sent with every request, as a 5.x client's namespaceV2 is.
	Namespace string
	// Binary gives every request the binary header.
	Binary bool
	// OnRequest gets each request of the server, in order, on the goroutine that reads the connection.
	// So it must not wait for a Call. It returns the reply, or nil for none.
	OnRequest func(request *Frame) *Frame
	// Dial replaces net.Dialer's DialContext.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

const (
	// replyBytes allows for a broker whose frame limit was raised.
	replyBytes = 4 * FrameBytes
	// unsentBytes is how much may wait to be written before a caller waits too.
	unsentBytes = 1 << 20
)

// ErrClosed is in the error of every call that fails because its connection has ended. The call may have taken effect.
var ErrClosed = errors.New("the connection is closed")

// Conn is one connection to a name server or a broker. It does not reconnect.
// Requests are written in the order of their calls, and those that wait share a write.
type Conn struct {
	socket  net.Conn
	options Options
	wake    chan struct{}
	done    chan struct{}
	running sync.WaitGroup

	mu     sync.Mutex
	unsent []byte
	// written is nil, or is closed once what is now in unsent has been written.
	written chan struct{}
	opaque  int32
	waiting map[int32]func(*Frame, error)
	err     error
}

// Dial connects to an address.
func Dial(ctx context.Context, address string, options Options) (*Conn, error) {
	dial := options.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	socket, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if options.TLS != nil {
		config := options.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		secured := tls.Client(socket, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			return nil, errors.Join(err, socket.Close())
		}
		socket = secured
	}
	c := &Conn{socket: socket, options: options, wake: make(chan struct{}, 1), done: make(chan struct{}), waiting: map[int32]func(*Frame, error){}}
	c.running.Go(func() { c.fail(c.read()) })
	c.running.Go(func() { c.fail(c.write()) })
	return c, nil
}

// Call returns the reply to a request, whatever its code. It leaves the request as it is.
func (c *Conn) Call(ctx context.Context, request *Frame) (*Frame, error) {
	type outcome struct {
		reply *Frame
		err   error
	}
	ended := make(chan outcome, 1)
	opaque, _, err := c.send(ctx, request, func(reply *Frame, err error) { ended <- outcome{reply, err} })
	if err != nil {
		return nil, err
	}
	select {
	case got := <-ended:
		return got.reply, got.err
	case <-ctx.Done():
		c.take(opaque)
		return nil, ctx.Err()
	}
}

// Do is Call, with a *ReplyError for any code but Success.
func (c *Conn) Do(ctx context.Context, request *Frame) (*Frame, error) {
	reply, err := c.Call(ctx, request)
	if err == nil && reply.Code != Success {
		err = &ReplyError{Request: request.Code, Code: reply.Code, Remark: reply.Remark}
	}
	return reply, err
}

// Start sends a request without waiting for its reply. Unless it returns an error, done is called once,
// with the reply or when the connection ends, and must not wait. The context bounds only the wait to send.
func (c *Conn) Start(ctx context.Context, request *Frame, done func(*Frame, error)) error {
	_, _, err := c.send(ctx, request, done)
	return err
}

// Oneway returns once a request that gets no reply has been written.
func (c *Conn) Oneway(ctx context.Context, request *Frame) error {
	_, written, err := c.send(ctx, request, nil)
	if err != nil {
		return err
	}
	return c.await(ctx, written)
}

// Route asks a name server for a topic's route.
func (c *Conn) Route(ctx context.Context, topic string) (*Route, error) {
	reply, err := c.Do(ctx, NewFrame(GetRoute, nil, "topic", topic))
	if err != nil {
		return nil, err
	}
	route := &Route{}
	return route, Unmarshal(reply.Body, route)
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err says why the connection has ended, or is nil.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close fails the calls that wait, and returns once the connection's goroutines have ended. A callback must not call it.
func (c *Conn) Close() error {
	c.fail(errors.New("by this end"))
	c.running.Wait()
	return nil
}

func (c *Conn) send(ctx context.Context, given *Frame, done func(*Frame, error)) (opaque int32, written <-chan struct{}, err error) {
	request := c.prepare(*given, done == nil)
	c.mu.Lock()
	for c.err == nil && len(c.unsent) > unsentBytes {
		written = c.writtenSignal()
		c.mu.Unlock()
		if err := c.await(ctx, written); err != nil {
			return 0, nil, err
		}
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, nil, c.err
	}
	c.opaque++
	if request.Opaque = c.opaque; done != nil {
		c.waiting[c.opaque] = done
	} else {
		written = c.writtenSignal()
	}
	c.queue(&request)
	return c.opaque, written, nil
}

func (c *Conn) prepare(request Frame, oneway bool) Frame {
	if request.Binary = request.Binary || c.options.Binary; oneway {
		request.Flag |= FlagOneway
	}
	if c.options.Namespace != "" || c.options.Credentials.AccessKey != "" {
		request.Fields = slices.Clone(request.Fields)
	}
	if c.options.Namespace != "" {
		request.Fields.Set(FieldNamespaced, "true")
		request.Fields.Set(FieldNamespace, c.options.Namespace)
	}
	if c.options.Credentials.AccessKey != "" {
		c.options.Credentials.Sign(&request)
	}
	return request
}

func (c *Conn) writtenSignal() <-chan struct{} {
	if c.written == nil {
		c.written = make(chan struct{})
	}
	return c.written
}

func (c *Conn) queue(frame *Frame) {
	c.unsent = frame.Append(c.unsent)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Conn) await(ctx context.Context, written <-chan struct{}) error {
	select {
	case <-written:
		return nil
	case <-c.done:
		return c.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn) take(opaque int32) func(*Frame, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	done := c.waiting[opaque]
	delete(c.waiting, opaque)
	return done
}

func (c *Conn) write() error {
	var batch []byte
	for {
		select {
		case <-c.done:
			return nil
		case <-c.wake:
		}
		c.mu.Lock()
		written := c.written
		batch, c.unsent, c.written = c.unsent, batch[:0], nil
		c.mu.Unlock()
		if _, err := c.socket.Write(batch); err != nil {
			return err
		}
		if written != nil {
			close(written)
		}
	}
}

func (c *Conn) read() error {
	from := bufio.NewReaderSize(c.socket, 64<<10)
	for {
		frame, err := ReadFrame(from, replyBytes)
		switch {
		case err != nil:
			return err
		case frame.IsReply():
			if done := c.take(frame.Opaque); done != nil {
				done(frame, nil)
			}
		case c.options.OnRequest != nil:
			if reply := c.options.OnRequest(frame); reply != nil && !frame.IsOneway() {
				reply.Opaque, reply.Flag = frame.Opaque, FlagReply
				c.mu.Lock()
				c.queue(reply)
				c.mu.Unlock()
			}
		}
	}
}

func (c *Conn) fail(cause error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	err, waiting := fmt.Errorf("%w: %w", ErrClosed, cause), c.waiting
	c.err, c.waiting = err, nil
	c.mu.Unlock()
	close(c.done)
	_ = c.socket.Close() // The cause is already known.
	for _, done := range waiting {
		done(nil, err)
	}
}

// ReplyError is a reply whose code is not Success.
type ReplyError struct {
	Request, Code int
	Remark        string
}

func (e *ReplyError) Error() string {
	return fmt.Sprintf("request %d was answered with code %d: %s", e.Request, e.Code, fault.Quote(e.Remark))
}

// CodeOf returns the reply's code inside err: Success for nil, and -1 if it has none.
func CodeOf(err error) int {
	if err == nil {
		return Success
	}
	if refused, ok := errors.AsType[*ReplyError](err); ok {
		return refused.Code
	}
	return -1
}
