package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// defaultPoll is the long-poll time of push consumers, and of a receive that implies no other.
	defaultPoll = 20 * time.Second
	// usualTimeout is the official clients' default request timeout.
	usualTimeout = 3 * time.Second
	// shortestGuess is the floor of an inferred wait, so that a consumer does not spin.
	shortestGuess = time.Second
)

// pollSettings holds the poll times from a consumer's Settings. Java before 5.0.5, Go's
// simple consumer and early C++ send no long-poll time in a receive; their deadline is the
// wait plus the request timeout.
type pollSettings struct {
	// wait is nil if the Settings have no long-poll time.
	wait    *time.Duration
	timeout time.Duration
}

// notePollSettings must be called before completeConsumer overwrites the client's values.
func (h *handler) notePollSettings(ctx context.Context, settings *rmqpb.Settings) {
	declared := &pollSettings{timeout: usualTimeout}
	if settings.RequestTimeout != nil {
		declared.timeout = max(0, settings.RequestTimeout.AsDuration())
	}
	if wait := settings.GetSubscription().GetLongPollingTimeout(); wait != nil {
		declared.wait = new(wait.AsDuration())
	}
	for _, stream := range h.streams.openedBy(h.auth.senderOf(ctx)) {
		stream.pollSettings.Store(declared)
	}
}

// pollSettingsOf returns defaults for a client whose Settings have not reached this node.
func (h *handler) pollSettingsOf(ctx context.Context) *pollSettings {
	for _, stream := range h.streams.openedBy(h.auth.senderOf(ctx)) {
		if declared := stream.pollSettings.Load(); declared != nil {
			return declared
		}
	}
	return &pollSettings{timeout: usualTimeout}
}

// pollMillis is how long a receive waits, cut to the limit. The broker also ends it ahead of the deadline.
func (h *handler) pollMillis(ctx context.Context, request *rmqpb.ReceiveMessageRequest) (int64, error) {
	millis, err := durationMillis("long_polling_timeout", request.LongPollingTimeout, rmqpb.Code_ILLEGAL_POLLING_TIME)
	if request.LongPollingTimeout == nil {
		millis = h.impliedWait(ctx, request).Milliseconds()
	}
	return min(max(millis, 0), limits.LongestPoll.Milliseconds()), err
}

func (h *handler) impliedWait(ctx context.Context, request *rmqpb.ReceiveMessageRequest) time.Duration {
	if request.AutoRenew { // Settings gave push consumers this wait.
		return defaultPoll
	}
	declared := h.pollSettingsOf(ctx)
	if declared.wait != nil {
		return *declared.wait
	}
	if deadline, ok := ctx.Deadline(); ok {
		return max(time.Until(deadline)-declared.timeout, shortestGuess)
	}
	return defaultPoll
}
