package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// Java's lite push consumer asks for its assignment a second into its start, which ends with
// its first sync. If that is slow, as in an election, and the assignment comes first, the
// consumer polls nothing for over a minute. So the assignment waits for the sync.

const (
	// afterSync lets the client finish its start.
	afterSync = 200 * time.Millisecond
	// syncTimeout is for a stream that is not a start's. Its client's next sync comes in this time.
	syncTimeout = 30 * time.Second
)

func (h *handler) noteSync(ctx context.Context) {
	for _, stream := range h.streams.openedBy(h.auth.senderOf(ctx)) {
		stream.noteSynced()
	}
}

// awaitFirstSync leaves time for an answer to reach the client.
func (h *handler) awaitFirstSync(ctx context.Context) {
	streams := h.streams.openedBy(h.auth.senderOf(ctx))
	if !libraryOf(ctx).IdlesIfAssignedEarly || len(streams) == 0 {
		return
	}
	newest := streams[len(streams)-1]
	if h.streams.roleOf(newest).clientType != rmqpb.ClientType_LITE_PUSH_CONSUMER || newest.synced.Err() != nil {
		return
	}
	timeout := syncTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)-3*afterSync)
	}
	select {
	case <-newest.synced.Done():
		time.Sleep(afterSync)
	case <-time.After(timeout):
	case <-newest.closed:
	case <-ctx.Done():
	}
}
