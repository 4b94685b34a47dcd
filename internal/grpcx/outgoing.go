package grpcx

import (
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/memory"
)

// outgoing is the buffer of an encoded reply. gRPC's send only queues a reply, and freeing
// the buffer is the only signal that the reply was written.
type outgoing struct {
	mem.Buffer
	call       *memory.Call
	references atomic.Int32
	freedOnce  atomic.Bool
	written    atomic.Bool
}

// encode returns a reply that must be passed to gRPC.
func (e *exchange) encode(reply any) (*outgoing, error) {
	encoded, err := e.gate.Codec.Marshal(reply)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "cannot encode the reply: %v", err)
	}
	o := &outgoing{Buffer: encoded[0], call: e.call}
	o.references.Store(1)
	e.call.Writing(o.Len())
	return o, nil
}

func (o *outgoing) Ref() { o.references.Add(1) }

func (o *outgoing) Free() {
	// gRPC leaks a reply whose stream was reset just before the reply was queued. The
	// first Free precedes any orderly end of the stream, so a context that has ended by
	// then means a reset.
	dropped := !o.freedOnce.Swap(true) && o.call.Err() != nil
	last := o.references.Add(-1) == 0
	if last {
		o.Buffer.Free()
	}
	if (last || dropped) && !o.written.Swap(true) {
		o.call.Written()
	}
}
