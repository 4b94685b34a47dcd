package grpcx

import (
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/memory"
)

// outgoing is an encoded reply. gRPC only queues a reply when it is sent, and gives no
// sign of having written it but to free its buffer, so this is that buffer.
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
	// gRPC drops a reply, and never frees it, if its stream was reset just before it was
	// queued. The first Free comes before any orderly end of the stream, so it can tell.
	dropped := !o.freedOnce.Swap(true) && o.call.Err() != nil
	last := o.references.Add(-1) == 0
	if last {
		o.Buffer.Free()
	}
	if (last || dropped) && !o.written.Swap(true) {
		o.call.Written()
	}
}
