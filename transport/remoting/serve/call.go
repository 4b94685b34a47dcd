package serve

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Call is one request. It is also the context to give the broker, which carries its credential and
// its memory, and is over once the call has been answered.
type Call struct {
	context.Context
	// Request must not be changed. Its strings share one buffer, so clone any that outlives the call.
	Request   remoting.Frame
	Conn      *Conn
	Namespace Namespace

	handler  *Handler
	memory   *memory.Call
	deadline deadline
	// proven is the secret that the request is known to be signed with.
	proven   atomic.Pointer[string]
	finished atomic.Bool
	// queued is true if the call counts towards mostQueued.
	queued bool
	// ended is nil, or is closed for the calls that are ordered after this one.
	ended     chan struct{}
	onWritten func(maybe bool)
}

var errTimedOut = fault.New(apipb.Code_UNAVAILABLE, "the call was not finished in time; a majority of the nodes must be up, see `ferry cluster status`")

// Read returns a reader of the request's fields.
func (c *Call) Read() remoting.FieldReader { return c.Request.Fields.Read() }

// JSON reads the request's body.
func (c *Call) JSON(into any) error { return remoting.UnmarshalRequest(c.Request.Body, into) }

// Memory is the call's reservation. Reserve a reply of over memory.SmallBytes before building it.
func (c *Call) Memory() *memory.Call { return c.memory }

// SizeVT implements access.Request.
func (c *Call) SizeVT() int { return len(c.Request.Body) }

// Admit returns the caller, if it meets every need. Give whole names. It may wait for a leader.
func (c *Call) Admit(needs ...access.Need) (access.Caller, error) {
	return c.Conn.server.config.Guard.Admit(c, c, needs...)
}

// AdmitLocal is Admit for a call that a client needs during an election.
func (c *Call) AdmitLocal(needs ...access.Need) (access.Caller, error) {
	return c.Conn.server.config.Guard.AdmitLocal(c, c, needs...)
}

// MayBeOneway reports whether the client may have taken the call as done once it wrote it. Such a call
// runs even if its connection closes. The Go client marks none of its oneway calls, and ignores their replies.
func (c *Call) MayBeOneway() bool {
	switch c.Request.Code {
	case remoting.SendMessage, remoting.SendBatch, remoting.CommitOffset, remoting.EndTransaction, remoting.UnlockQueues:
		return c.Request.IsOneway() || isFromGo(&c.Request)
	}
	return c.Request.IsOneway()
}

// Predates5 reports whether the call is from a language's client that gives a version before 5.0, as all of Go's do.
func (c *Call) Predates5(language string) bool { return predates5(&c.Request, language) }

// OnWritten has a function called once the reply has been written, or never will be. Its argument is
// false if the client surely did not get the reply, as for a oneway call. The function must not wait.
func (c *Call) OnWritten(then func(maybe bool)) { c.onWritten = then }

// Finish answers a call whose handler returns ErrDeferred, from any goroutine. It does not wait.
// Its arguments are as the results of Handler.Serve. Only the first Finish counts.
func (c *Call) Finish(reply *remoting.Frame, err error) {
	if c.finished.Swap(true) {
		return
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		err = errTimedOut
	}
	conn := c.Conn
	conn.server.observer.ended(c, err)
	how := refusalOf(&c.Request, err, conn.server.split)
	switch {
	case c.Request.IsOneway() || how == bySilence:
		c.written(false)
		c.memory.End()
	case how == byHangingUp:
		c.written(false)
		c.memory.End()
		conn.Close()
	default:
		// A client stays with its name server for as long as the connection lasts. At a stop, Drain
		// closes it, once the calls that share it have been answered.
		if c.Request.Code == remoting.GetRoute && fault.Transient(err) && !conn.server.stopping.Load() {
			time.AfterFunc(flushTime, conn.Close)
		}
		answer := c.answer(reply, err)
		if how == byEmptySuccess {
			answer.Code = remoting.Success
		}
		c.memory.Writing(len(answer.Body))
		conn.out.add(outgoing{frame: answer, call: c})
	}
	c.deadline.stop()
	if c.ended != nil {
		close(c.ended)
	}
	conn.ended(c)
}

func (c *Call) answer(reply *remoting.Frame, err error) (answer remoting.Frame) {
	if err != nil {
		answer.Code, answer.Remark = CodeOf(err), err.Error()
	} else if reply != nil {
		answer = *reply
	}
	answer.Opaque, answer.Flag, answer.Binary = c.Request.Opaque, remoting.FlagReply, c.Request.Binary
	answer.Language, answer.Version = language, remoting.Version
	return answer
}

// language is what Ferry gives for itself. Every client knows this name.
const language = "JAVA"

func (c *Call) written(maybe bool) {
	if c.onWritten != nil {
		c.onWritten(maybe)
	}
}

func (c *Call) run() {
	defer c.Recover()
	err := c.Conn.server.awaitLevel(c)
	var reply *remoting.Frame
	if err == nil {
		reply, err = c.handler.Serve(c)
	}
	if err != ErrDeferred { //nolint:errorlint // It is never wrapped.
		c.Finish(reply, err)
	}
}

// Recover turns a panic into a failed call, since clients would repeat the request on every node.
// Defer it on any other goroutine that works on the call.
func (c *Call) Recover() {
	if cause := recover(); cause != nil {
		c.Conn.server.config.Logger.Error("a handler panicked", "method", c.handler.Name, "panic", hclog.Quote(fmt.Sprint(cause)), "stack", string(debug.Stack()))
		c.Finish(nil, fault.New(apipb.Code_INTERNAL, "the call hit a bug in Ferry; the node's log has the details"))
	}
}

// signedWith spares each later check of a call the pass over its body.
func (c *Call) signedWith(secret string) bool {
	if proven := c.proven.Load(); proven != nil && *proven == secret {
		return true
	}
	signed := c.Request.SignedWith(secret)
	if signed {
		c.proven.Store(new(secret))
	}
	return signed
}

// Arrived is when the request's header was read.
func (c *Call) Arrived() time.Time { return c.deadline.began }
