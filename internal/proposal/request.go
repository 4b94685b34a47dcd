package proposal

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Request is an encoded command and the future of its result.
type Request struct {
	command []byte
	done    chan struct{}
	result  any
	err     error
}

// NewRequest keeps command, which must not change afterwards.
func NewRequest(command []byte) *Request {
	return &Request{command: command, done: make(chan struct{})}
}

// Size is the length of the command.
func (r *Request) Size() int { return len(r.command) }

// Done is closed once the request has its result.
func (r *Request) Done() <-chan struct{} { return r.done }

// Wait returns what the state machine made of the command: its result, or its
// rejection. Any other error has a code that says whether it may yet be applied.
func (r *Request) Wait(ctx context.Context) (any, error) {
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		return nil, outcomeUnknown(context.Cause(ctx))
	}
}

// Fail answers a request that was never packed.
func (r *Request) Fail(err error) { r.finish(nil, err) }

func (r *Request) finish(result any, err error) {
	r.result, r.err = result, err
	close(r.done)
}

func outcomeUnknown(cause error) error {
	return fault.New(apipb.Code_OUTCOME_UNKNOWN, "the request may or may not take effect (%v); it is safe to repeat", cause)
}
