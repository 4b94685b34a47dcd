package adminclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	initialBackoff = 10 * time.Millisecond
	maxBackoff     = 500 * time.Millisecond
)

// ErrClosed is the error of a call after Close.
var ErrClosed = errors.New("the client is closed")

// failoverConn is the grpc.ClientConnInterface under the generated client. It sends each call to
// the current server, and selects another when that server fails.
type failoverConn struct {
	config     Config
	seeds      []*server
	discovery  discovery
	leaders    shardLeaders
	current    atomic.Pointer[server] // nil until a server answers, and after it fails
	searchLock chan struct{}          // a mutex whose wait can be cancelled
	failed     atomic.Pointer[server] // the last server to fail, which is probed last
	retries    atomic.Int64
}

func (c *failoverConn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	err := c.invokeWithRetries(ctx, method, request, reply, c.leaders.chosenBy(options))
	if !idempotent[method] && MayHaveHappened(err) {
		return fmt.Errorf("%w\nThe change may have been made all the same; look before you repeat it", err)
	}
	return err
}

func (*failoverConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.New("the admin API has no streams")
}

func (c *failoverConn) close() {
	for _, s := range slices.Concat(c.seeds, c.discovery.close()) {
		_ = s.conn.Close()
	}
}

func (c *failoverConn) servers() []*server { return slices.Concat(c.seeds, c.discovery.members()) }

// invokeWithRetries makes its first try on a shard's leader, unless that is nil.
func (c *failoverConn) invokeWithRetries(ctx context.Context, method string, request, reply any, leader *server) (err error) {
	timeout := c.config.Timeout
	if poll, ok := request.(interface{ GetWaitMs() int64 }); ok {
		timeout += time.Duration(poll.GetWaitMs()) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()

	var last error
	outcomeUnknown := false
	defer func() {
		if err != nil && outcomeUnknown {
			err = unknownOutcomeError{err}
		}
	}()
	for delay := initialBackoff; ; delay = min(2*delay, maxBackoff) {
		if c.discovery.isClosed() {
			return ErrClosed
		}
		s, err := c.pick(ctx)
		if c.config.Application && errors.Is(err, ErrUnreachable) && time.Until(deadline) > delay+maxBackoff && sleep(ctx, delay) {
			continue
		}
		if err != nil {
			if fault.Transient(last) && !errors.Is(err, context.Canceled) {
				return fmt.Errorf("%w; before that, %w", err, last)
			}
			return err
		}
		if c.config.Application {
			c.discovery.refresh(c, s)
		}
		s, leader = cmp.Or(leader, s), nil
		if idempotent[method] && (len(c.seeds) > 1 || c.config.Application) {
			last = s.invokeWatched(ctx, method, request, reply)
		} else {
			last = s.invoke(ctx, method, request, reply)
		}
		// An internal error, such as a stream that a proxy reset, may come after the call took effect.
		code := fault.CodeOf(last)
		outcomeUnknown = outcomeUnknown || code == apipb.Code_OUTCOME_UNKNOWN || code == apipb.Code_INTERNAL && !errors.Is(last, context.Canceled)
		if fault.Transient(last) {
			if c.leaders.forget(s); c.current.CompareAndSwap(s, nil) {
				c.failed.Store(s)
			}
		}
		if poll, ok := request.(*apipb.ReceiveRequest); ok && last != nil {
			poll.PreferShard = nil // The messages of its attempt id may be on another shard.
		}
		// An unjoined node would only refuse again. A retry too near the deadline would replace an
		// informative error with a timeout.
		if !mayRetry(method, last) || s.unjoined.Load() || time.Until(deadline) < delay+maxBackoff {
			return last
		}
		if !sleep(ctx, delay) {
			return ctx.Err()
		}
		c.retries.Add(1)
	}
}

// sleep reports whether the context has lasted.
func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}

func mayRetry(method string, err error) bool {
	code := fault.CodeOf(err)
	notExecuted := code == apipb.Code_OVERLOADED || code == apipb.Code_NOT_LEADER
	return notExecuted || (idempotent[method] && fault.Transient(err))
}
