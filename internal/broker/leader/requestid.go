package leader

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
)

// RequestID stays the same when a call is retried. The state machine remembers results
// by it, which makes a command idempotent that is not so by itself.
type RequestID [16]byte

// NewRequestID draws from the runtime's ChaCha8, which the system seeds, and so makes no system call.
func NewRequestID() (id RequestID) {
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

// WithRequestID returns the context in which a Leader serves one call.
func WithRequestID(ctx context.Context, id RequestID) context.Context {
	return &requestContext{ctx, id}
}

// requestContext takes one allocation for each call, where context.WithValue would take two.
type requestContext struct {
	context.Context
	id RequestID
}

type requestIDKey struct{}

func (c *requestContext) Value(key any) any {
	if _, asked := key.(requestIDKey); asked {
		return &c.id
	}
	return c.Context.Value(key)
}

func requestID(ctx context.Context) []byte { return ctx.Value(requestIDKey{}).(*RequestID)[:] }
