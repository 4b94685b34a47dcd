package serve

import (
	"context"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// Bounds on the node's own requests that one client has yet to read. A single request may be larger.
const (
	mostRequests = 1024
	requestBytes = 8 << 20
)

var (
	errClosed = fault.New(apipb.Code_UNAVAILABLE, "the client's connection has closed")
	errBehind = fault.New(apipb.Code_OVERLOADED, "the client has not read what it was sent before")
)

// requests are those that the node has made of one client.
type requests struct {
	mu           sync.Mutex
	opaque       int32
	waiting      map[int32]chan *remoting.Frame
	count, bytes int
}

// Oneway sends the client a request that gets no reply, and returns once it has been written.
// If ctx ends first, the request may still be written.
func (c *Conn) Oneway(ctx context.Context, request *remoting.Frame) error {
	_, err := c.request(ctx, *request, nil)
	return err
}

// Call sends the client a request, and returns its reply, whatever the code.
func (c *Conn) Call(ctx context.Context, request *remoting.Frame) (*remoting.Frame, error) {
	return c.request(ctx, *request, make(chan *remoting.Frame, 1))
}

func (c *Conn) request(ctx context.Context, request remoting.Frame, replied chan *remoting.Frame) (*remoting.Frame, error) {
	request.Flag, request.Language, request.Version = 0, language, remoting.Version
	if replied == nil {
		request.Flag = remoting.FlagOneway
	}
	r, size := &c.requests, len(request.Body)
	if !r.open(&request, replied) {
		return nil, errBehind
	}
	defer r.forget(request.Opaque)
	// The request may stay queued after its caller has given up, so it has memory of its own.
	held, err := c.server.config.Memory.Begin(c.ctx, c.socket.Memory, 0)
	if err != nil {
		held.End()
		r.release(size)
		return nil, err
	}
	held.Writing(size)
	held.End()
	written := make(chan bool, 1)
	c.out.add(outgoing{frame: request, written: func(maybe bool) {
		r.release(size)
		held.Written()
		written <- maybe
	}})
	for {
		select {
		case maybe := <-written:
			if !maybe {
				return nil, errClosed
			} else if replied == nil {
				return nil, nil
			}
		case reply := <-replied:
			return reply, nil
		case <-c.ctx.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *requests) open(request *remoting.Frame, replied chan *remoting.Frame) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count >= mostRequests || len(r.waiting) >= mostRequests || r.bytes >= requestBytes {
		return false
	}
	r.opaque, r.count, r.bytes = r.opaque+1, r.count+1, r.bytes+len(request.Body)
	if request.Opaque = r.opaque; replied != nil {
		if r.waiting == nil {
			r.waiting = make(map[int32]chan *remoting.Frame)
		}
		r.waiting[r.opaque] = replied
	}
	return true
}

func (r *requests) release(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count, r.bytes = r.count-1, r.bytes-bytes
}

func (r *requests) forget(opaque int32) chan *remoting.Frame {
	r.mu.Lock()
	defer r.mu.Unlock()
	replied := r.waiting[opaque]
	delete(r.waiting, opaque)
	return replied
}

func (r *requests) complete(reply *remoting.Frame) {
	if replied := r.forget(reply.Opaque); replied != nil {
		replied <- reply
	}
}
