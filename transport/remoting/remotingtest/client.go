// Package remotingtest is a classic client for tests, on the nodes of package nodetest.
// Its methods fail the test, so only the test's own goroutine may call them. Others can use Conn.
package remotingtest

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// Client is one connection, which is closed when the test ends.
type Client struct {
	Conn *remoting.Conn

	t        testing.TB
	requests chan *remoting.Frame
	report   atomic.Pointer[[]byte]
}

// Dial connects to a node in plaintext.
func Dial(t testing.TB, node *nodetest.Node) *Client {
	t.Helper()
	return DialWith(t, node.Address, remoting.Options{})
}

// As makes a user of a secured cluster, and returns the options of its clients.
func As(cluster *nodetest.Cluster, user string, grants ...*apipb.Grant) remoting.Options {
	return remoting.Options{TLS: cluster.TLS(), Credentials: remoting.Credentials{AccessKey: user, Secret: cluster.AddUser(user, grants...)}}
}

// DialWith connects to an address. Unless options has OnRequest, the node's requests are answered
// with success, and kept for Await.
func DialWith(t testing.TB, address string, options remoting.Options) *Client {
	t.Helper()
	c := &Client{t: t, requests: make(chan *remoting.Frame, 10_000)}
	if options.OnRequest == nil {
		options.OnRequest = func(request *remoting.Frame) *remoting.Frame {
			if report := c.report.Load(); report != nil && request.Code == remoting.GetRunningInfo {
				return remoting.NewFrame(remoting.Success, *report)
			}
			select {
			case c.requests <- request:
			default:
			}
			return remoting.NewFrame(remoting.Success, nil)
		}
	}
	var err error
	if c.Conn, err = remoting.Dial(c.Context(), address, options); err != nil {
		t.Fatalf("dial %s: %v", address, err)
	}
	t.Cleanup(c.Close)
	return c
}

// Report sets the answer to the node's requests for a consumer's running info. The body is as for Call.
func (c *Client) Report(body any) { c.report.Store(&c.frame(remoting.Success, body, nil).Body) }

// Close closes the connection.
func (c *Client) Close() { _ = c.Conn.Close() }

// Context returns a context for one call.
func (c *Client) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), nodetest.Timeout)
	c.t.Cleanup(cancel)
	return ctx
}

// Call returns the reply to a request, whatever its code. The body is nil, bytes, a string,
// or a value to write as JSON. Fields are given as name, value, name, value.
func (c *Client) Call(code int, body any, pairs ...string) *remoting.Frame {
	c.t.Helper()
	reply, err := c.Conn.Call(c.Context(), c.frame(code, body, pairs))
	if err != nil {
		c.t.Fatalf("request %d: %v", code, err)
	}
	return reply
}

// Must is Call for a request that must succeed.
func (c *Client) Must(code int, body any, pairs ...string) *remoting.Frame {
	c.t.Helper()
	return c.Expect(remoting.Success, code, body, pairs...)
}

// Expect is Call for a request that must be answered with the code want.
func (c *Client) Expect(want, code int, body any, pairs ...string) *remoting.Frame {
	c.t.Helper()
	reply := c.Call(code, body, pairs...)
	if reply.Code != want {
		c.t.Fatalf("request %d got code %d, not %d: %s", code, reply.Code, want, reply.Remark)
	}
	return reply
}

// Oneway writes a request that gets no reply.
func (c *Client) Oneway(code int, body any, pairs ...string) {
	c.t.Helper()
	if err := c.Conn.Oneway(c.Context(), c.frame(code, body, pairs)); err != nil {
		c.t.Fatalf("request %d: %v", code, err)
	}
}

// Await returns the node's next request with a code, and drops the others before it.
func (c *Client) Await(code int) *remoting.Frame {
	c.t.Helper()
	for ctx := c.Context(); ; {
		select {
		case request := <-c.requests:
			if request.Code == code {
				return request
			}
		case <-ctx.Done():
			c.t.Fatalf("the node made no request %d", code)
		}
	}
}

// AwaitClosed waits until the node closes the connection.
func (c *Client) AwaitClosed() {
	c.t.Helper()
	select {
	case <-c.Conn.Done():
	case <-c.Context().Done():
		c.t.Fatal("the node kept the connection open")
	}
}

// JSON reads a frame's body.
func (c *Client) JSON(frame *remoting.Frame, into any) {
	c.t.Helper()
	if err := remoting.Unmarshal(frame.Body, into); err != nil {
		c.t.Fatalf("%v: %s", err, frame.Body)
	}
}

// Messages reads the records in a frame's body, and inflates them as a client does.
func (c *Client) Messages(frame *remoting.Frame) []remoting.Message {
	c.t.Helper()
	messages, err := remoting.ParseMessages(frame.Body)
	for i := 0; i < len(messages) && err == nil; i++ {
		messages[i].Body, err = remoting.Inflate(messages[i].Body, messages[i].SysFlag, 1<<30)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return messages
}

func (c *Client) frame(code int, body any, pairs []string) *remoting.Frame {
	c.t.Helper()
	frame := remoting.NewFrame(code, nil, pairs...)
	switch body := body.(type) {
	case nil:
	case []byte:
		frame.Body = body
	case string:
		frame.Body = []byte(body)
	default:
		var err error
		if frame.Body, err = remoting.Marshal(body); err != nil {
			c.t.Fatal(err)
		}
	}
	return frame
}
