package serve

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	// readBytes is the reader's buffer. A header that fits is read before memory is reserved, so
	// that a call with no memory can be refused by its opaque.
	readBytes = 32 << 10
	// mostQueued bounds a connection's calls that are oneway or ordered. Held pulls are bounded by memory alone.
	mostQueued = 1024
	// memoryPause spaces the tries of a call that waits for memory.
	memoryPause = 20 * time.Millisecond
)

// reader turns a connection's bytes into calls.
type reader struct {
	conn  *Conn
	from  *bufio.Reader
	order order
}

// run returns why the connection cannot be read further.
func (r *reader) run() error {
	defer r.order.close()
	for {
		r.conn.out.awaitRoom(mostUnwritten)
		if err := r.next(); err != nil {
			return err
		}
	}
}

func (r *reader) next() error {
	first, err := r.from.Peek(remoting.PrefixBytes)
	if err != nil {
		return err
	}
	prefix, err := remoting.ParsePrefix(first)
	if err != nil {
		return err
	}
	_, _ = r.from.Discard(remoting.PrefixBytes) // They are buffered.
	call := &Call{Conn: r.conn, handler: unknownHandler}
	refusal, err := r.read(call, prefix)
	switch {
	case err != nil || call.Request.IsReply():
		if call.memory != nil {
			call.memory.End()
		}
		if call.deadline.stop(); err == nil && refusal == nil {
			r.conn.requests.complete(&call.Request)
		}
		return err
	case refusal == nil:
		refusal = r.check(call)
	}
	if err := r.conn.begin(call, refusal == nil); err != nil {
		refusal = err
	}
	if refusal != nil {
		call.Finish(nil, refusal)
		r.conn.out.awaitRoom(mostAfterRefusal)
	} else {
		r.order.start(call)
	}
	return nil
}

// read fills in a call. With a refusal, the body has been skipped.
func (r *reader) read(call *Call, prefix remoting.Prefix) (refusal, err error) {
	size := prefix.Header + prefix.Body
	if size > 2*remoting.FrameBytes {
		return nil, tooLarge(size)
	}
	if prefix.Body > limits.RequestBytes {
		refusal, size = tooLarge(size), prefix.Header
	}
	var header []byte
	if prefix.Header <= readBytes {
		header, err = r.from.Peek(prefix.Header)
		_, _ = r.from.Discard(len(header))
	} else if err = r.reserve(call, r.conn.ctx, size); err == nil {
		header, err = r.fill(call, prefix.Header)
	}
	if err != nil {
		return nil, err
	}
	if err := call.Request.ParseHeader(header, prefix.Binary); err != nil {
		// Without its opaque, a refusal could be taken for the answer to another call.
		if call.Request.Opaque == 0 {
			return nil, err
		}
		refusal = cmp.Or(refusal, err)
	}
	r.conn.heard(call)
	if call.memory == nil {
		refusal = cmp.Or(refusal, r.reserve(call, &call.deadline, size))
	} else {
		call.memory.Context = &call.deadline // Only the header could tell the call's deadline.
	}
	if refusal != nil {
		_, err = r.from.Discard(prefix.Body)
	} else if prefix.Body > 0 {
		call.Request.Body, err = r.fill(call, prefix.Body)
	}
	return refusal, err
}

func tooLarge(size int) error {
	return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the request has %d bytes, and the limit is %d; send less at a time", size, limits.RequestBytes)
}

// reserve enters the call in the memory budget. It sets call.memory even with an error.
func (r *reader) reserve(call *Call, ctx context.Context, size int) (err error) {
	conn := r.conn
	if conn.server.config.Guard != nil && conn.user.Load() == nil {
		ctx = memory.AsUnauthenticated(ctx)
	}
	for {
		if call.memory, err = conn.server.config.Memory.Begin(ctx, conn.socket.Memory, 0); err == nil {
			err = call.memory.Admit(size, 0)
		}
		if call.Context = call.memory; err == nil || !r.waitsForMemory(call) {
			return err
		}
		call.memory.End()
		time.Sleep(memoryPause)
	}
}

// waitsForMemory prefers slowing a client down to refusing it. A refused oneway call is lost unseen,
// and no client retries an async send, so a burst waits for the connection's earlier calls.
func (r *reader) waitsForMemory(call *Call) bool {
	switch waited := time.Since(call.Arrived()); {
	case r.conn.server.ctx.Err() != nil:
		return false
	case call.Request.IsOneway():
		return waited < callTimeout/2
	default:
		return waited < electionWait && call.handler.Order == Sequential && len(r.conn.queued) > 0
	}
}

func (r *reader) fill(call *Call, size int) ([]byte, error) {
	if r.from.Buffered() < size {
		call.memory.Arriving(false)
		defer call.memory.Arrived()
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r.from, data)
	return data, err
}

// check authenticates a call. It runs on the reader, so a stranger has one call at a time.
func (r *reader) check(call *Call) error {
	conn, fields := r.conn, call.Request.Fields
	if guard := conn.server.config.Guard; guard != nil {
		key := fields.Get(remoting.FieldAccessKey)
		call.Context = access.WithSignature(call.Context, access.Signature{Key: key, MadeWith: call.signedWith, TLS: conn.socket.TLS, From: conn.RemoteAddr()})
		if !guard.StillMay(call, access.AnyUser) {
			// This node may have yet to apply the user.
			if _, err := call.AdmitLocal(access.AnyUser); err != nil {
				return err
			}
		}
		conn.authenticated(key, call.proven.Load())
	}
	namespace := fields.Get(remoting.FieldNamespace)
	if err := limits.CheckNamespace(namespace); err != nil {
		return err
	}
	if call.Namespace = conn.Namespace(); string(call.Namespace) != namespace {
		call.Namespace = Namespace(strings.Clone(namespace))
		conn.namespace.Store(new(call.Namespace))
	}
	return nil
}

var unknownHandler = &Handler{Name: "Unknown", Serve: func(call *Call) (*remoting.Frame, error) {
	return nil, fault.New(apipb.Code_UNSUPPORTED, "Ferry does not serve request code %d; for administration, see `ferry --help`", call.Request.Code)
}}
