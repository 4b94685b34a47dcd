package serve

import (
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

// Order says when a handler starts, among the calls of its connection.
type Order int

const (
	// Concurrent starts at once, on a goroutine of its own.
	Concurrent Order = iota
	// Sequential handlers run one after another, in arrival order, on one goroutine.
	// Return ErrDeferred to let the next start before the answer is known.
	Sequential
	// PerQueue starts once the earlier PerQueue calls with the same consumerGroup, topic and queueId have ended.
	PerQueue
	// AfterQueues starts once all earlier PerQueue and AfterQueues calls have ended. So a
	// client's last commits come before it unlocks its queues or leaves.
	AfterQueues
)

// Handler serves one request code.
type Handler struct {
	// Name is the method in metrics and logs, such as SendMessage.
	Name string
	// Serve returns the reply, or nil for an empty success, or an error to refuse the call.
	// A oneway call's result is only counted. On a secured node the caller is a known user by
	// then, and Serve must check that user's grants with Call.Admit.
	Serve func(*Call) (*remoting.Frame, error)
	Order Order
	// Timeout is for a call that asks to be held. Without it, a call ends when its node has been
	// without a leader for too long, and after callTimeout at the latest.
	Timeout time.Duration
}

// ErrDeferred is what a handler returns if it will call Call.Finish.
var ErrDeferred = errors.New("the answer is deferred")

// Table has the handler of each request code.
type Table map[int]*Handler

// Add gives a handler to some codes. It panics if one has a handler already.
func (t Table) Add(handler Handler, codes ...int) {
	for _, code := range codes {
		if t[code] != nil {
			panic(fmt.Sprintf("request code %d has the handlers %s and %s", code, t[code].Name, handler.Name))
		}
		t[code] = &handler
	}
}

// Reply returns a success with fields given as name, value, name, value.
func Reply(body []byte, pairs ...string) *remoting.Frame {
	return remoting.NewFrame(remoting.Success, body, pairs...)
}

// ReplyJSON returns a success with a body in RocketMQ's JSON.
func ReplyJSON(value any) (*remoting.Frame, error) {
	body, err := remoting.Marshal(value)
	if err != nil {
		return nil, err
	}
	return Reply(body), nil
}
