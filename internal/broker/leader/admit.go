package leader

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// memoryTimeout is how long a call that asked for no wait may wait for memory. It is long
// enough for stalled clients to be cut off.
const memoryTimeout = 5 * time.Second

// Admit waits until a call may run: the leader is ready, its shard has the call's revision of the
// catalog, the call has its memory, and a linearizable call's barrier is committed. Unless Admit
// fails, call done after the call.
func (l *Leader) Admit(ctx context.Context, call *forwardpb.Call, requestBytes int) (done func(), err error) {
	select {
	case <-l.ready:
	case <-l.active.Done():
		return nil, ErrNotLeader
	case <-ctx.Done():
		return nil, ErrNotLeader
	}
	if err = l.awaitRevision(ctx); err != nil {
		return nil, err
	}
	done = func() {}
	switch call.Memory {
	case forwardpb.Memory_MEMORY_PROPOSAL:
		done, err = l.memory.Proposing(ctx, requestBytes)
	case forwardpb.Memory_MEMORY_PAGE:
		err = memory.CallOf(ctx).Reserve(ctx, memory.MediumBytes, memoryDeadline(ctx, time.Time{}))
	case forwardpb.Memory_MEMORY_MESSAGES:
		err = memory.CallOf(ctx).Reserve(ctx, limits.ReplyBytes, memoryDeadline(ctx, time.Time{}))
	}
	if err != nil || !call.Linearizable {
		return done, err
	}
	if err = l.barrier(ctx); err != nil {
		done()
	}
	if fault.Transient(err) { // A barrier changes nothing, so its outcome is never unknown.
		err = ErrNotLeader
	}
	return done, err
}

func memoryDeadline(ctx context.Context, waitEnds time.Time) time.Time {
	return time.Now().Add(min(max(time.Until(waitEnds), memoryTimeout), time.Until(deadline.Before(ctx, deadline.PollMargin))))
}
