// Package memory shares a node's memory among the calls that it serves.
//
// A Call reserves memory before it holds bytes: for itself, for its request before that is
// read, and for its reply before that is built. It keeps the reservation until the reply is
// written. Each size class has its own pool, so that a call never waits behind a much larger one:
//
//	          request            reply
//	small     part of the call   part of the call
//	medium    a FIFO pool        a FIFO pool
//	large     a FIFO pool        a FIFO pool
//
// A call never waits for a reply's memory while it has some, nor for a request's once it
// has begun its work, so waits cannot deadlock. One connection gets only a share of a
// pool, and while other calls wait for the pool it must keep its bytes moving, or be closed.
//
// Everything here is safe for concurrent use.
package memory

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// SmallBytes is the largest request or reply that never waits.
	SmallBytes = 8 << 10
	// MediumBytes is the largest request or reply that never waits behind a large one.
	MediumBytes = 256 << 10
	// callBytes is the fixed cost of an open call, including its goroutine's stack.
	callBytes = 12 << 10
	// copies is how many copies of a request are in memory on its way to the log.
	copies = 4

	// Caps on the pools. Larger pools would only lengthen queues, so the rest of a large
	// budget is left to the node's state.
	maxCallBytes    = 512 << 20
	maxRequestBytes = 32 << 20
	maxWaitingBytes = 64 << 20
	maxReplyBytes   = 64 << 20
	// minPoolBytes is the largest body. A larger reservation is granted once the pool is empty.
	minPoolBytes = 4 << 20

	// connectionShare is the budget for each connection, whose buffers and goroutines
	// take a third of it.
	connectionShare = 256 << 10
	// defaultBytes is the budget of a node that is configured with none.
	defaultBytes = 2 << 30
)

// Config is what New needs. All of it is optional.
type Config struct {
	Bytes int64
	// Refused is called with the reason whenever a call is refused or a connection is cut off.
	Refused func(reason error)
}

// Budget is one node's memory.
type Budget struct {
	config Config

	calls quota
	pools [lanes]pool
	// These bound the large requests on their way to another node, and to the log.
	forwarded, proposed pool
	// These bound the bytes that waiting requests have sent within their flow-control windows.
	waitingMedium, waitingLarge, waitingPeers quota

	// local is the pseudo-connection of in-process calls.
	local    *Connection
	watchdog watchdog
}

// A lane selects a pool by direction and size class.
type lane int

const (
	mediumRequests lane = iota
	largeRequests
	unauthenticatedRequests
	mediumReplies
	largeReplies
	lanes
)

// New divides a budget into pools and quotas.
func New(config Config) *Budget {
	if config.Bytes == 0 {
		config.Bytes = defaultBytes
	}
	share := func(parts, most int64) int64 { return min(max(config.Bytes/parts, minPoolBytes), most) }
	requests, replies := share(16, maxRequestBytes), share(8, maxReplyBytes)
	b := &Budget{config: config}
	b.calls.limit = share(8, maxCallBytes)
	b.pools[largeRequests].limit, b.pools[mediumRequests].limit = requests, requests/2
	b.pools[largeReplies].limit, b.pools[mediumReplies].limit = replies, replies/4
	b.pools[unauthenticatedRequests].limit, b.forwarded.limit, b.proposed.limit = minPoolBytes, requests/2, 2*minPoolBytes
	b.waitingLarge.limit, b.waitingMedium.limit, b.waitingPeers.limit = requests, share(16, maxWaitingBytes), 2*requests
	b.watchdog = watchdog{pools: &b.pools, calls: &b.calls}
	b.local = b.Watch(nil, true, nil)
	return b
}

// Bytes is the whole budget.
func (b *Budget) Bytes() int64 { return b.config.Bytes }

// Connections is how many connections the budget allows.
func (b *Budget) Connections() int { return int(b.config.Bytes / connectionShare) }

// InFlight is the memory that calls hold now.
func (b *Budget) InFlight() (bytes int64) {
	for _, q := range []*quota{&b.calls, &b.waitingMedium, &b.waitingLarge, &b.waitingPeers} {
		bytes += q.used.Load()
	}
	// forwarded and proposed are left out: their bytes are already counted as requests.
	for lane := range lanes {
		bytes += b.pools[lane].inUse()
	}
	return bytes
}

// Forwarding waits until a large request may be forwarded. The limit is on the sender
// because the receiver must buffer the request whether or not it has memory. Call done
// once the answer has arrived.
func (b *Budget) Forwarding(ctx context.Context, bytes int) (done func(), err error) {
	return b.acquire(ctx, &b.forwarded, bytes)
}

// Proposing waits until a large request may be proposed. Large requests wait here, before
// they are copied, so that few are ahead of a small request in the proposer's queue.
func (b *Budget) Proposing(ctx context.Context, bytes int) (done func(), err error) {
	return b.acquire(ctx, &b.proposed, bytes)
}

func (b *Budget) acquire(ctx context.Context, in *pool, bytes int) (done func(), err error) {
	if bytes <= MediumBytes {
		return func() {}, nil
	}
	if queued := in.join(int64(bytes), false); queued != nil && !in.await(ctx, queued) {
		return nil, b.refuseAfterWait(ctx, "the call's time ran out behind other large requests, of which this node works on %.1f MiB at once", mebibytes(in.limit))
	}
	return func() { in.release(int64(bytes)) }, nil
}

func (b *Budget) refuse(format string, args ...any) error {
	err := fault.New(apipb.Code_OVERLOADED, format+"; nothing was done, so try again shortly, with fewer calls at once", args...)
	b.report(err)
	return err
}

// refuseAfterWait returns the error for a failed wait. A cancelled call does not count as refused.
func (b *Budget) refuseAfterWait(ctx context.Context, format string, args ...any) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return fault.New(apipb.Code_UNAVAILABLE, "the call was cancelled while it waited for memory")
	}
	return b.refuse(format, args...)
}

func (b *Budget) report(reason error) {
	if b.config.Refused != nil {
		b.config.Refused(reason)
	}
}

// A quota is a byte counter with a limit. Taking from it never blocks.
type quota struct {
	limit int64
	used  atomic.Int64
	demand
}

func (q *quota) take(bytes, ceiling int64) bool {
	for {
		used := q.used.Load()
		if used+bytes > ceiling {
			return false
		}
		if q.used.CompareAndSwap(used, used+bytes) {
			return true
		}
	}
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
