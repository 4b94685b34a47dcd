package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// Java's lite push consumer queries its assignment one second into start-up, and start-up
// ends with the first lite sync. If the sync is slow, as in an election, and the
// assignment arrives first, the consumer does not poll for over a minute. So
// QueryAssignment waits for the sync.

const (
	// afterSync gives the client time to finish starting.
	afterSync = 200 * time.Millisecond
	// syncTimeout bounds the wait on a reopened stream, whose client has already started.
	// Clients sync at least this often.
	syncTimeout = 30 * time.Second
)

func (h *handler) noteSync(ctx context.Context) {
	for _, stream := range h.streams.openedBy(h.auth.senderOf(ctx)) {
		stream.noteSynced()
	}
}

// awaitFirstSync waits for the client's first lite sync, but returns early enough to
// answer before the deadline.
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
