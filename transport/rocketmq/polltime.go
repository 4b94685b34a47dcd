package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// defaultPoll is the long poll of push consumers, and of a receive that shows no other.
	defaultPoll = 20 * time.Second
	// usualTimeout is the request timeout that the official clients start with.
	usualTimeout = 3 * time.Second
	// shortestGuess keeps a consumer from spinning when its wait is guessed too short.
	shortestGuess = time.Second
)

// pollSettings is what a consumer's Settings say of its polls. Java before 5.0.5, Go's simple
// consumer and early C++ put no time in a poll. Its deadline is their wait plus their timeout.
type pollSettings struct {
	// wait is nil if they name none.
	wait    *time.Duration
	timeout time.Duration
}

// notePollSettings must see the settings before they are completed.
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

// pollSettingsOf assumes the usual for a client whose Settings have not come to this node.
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
	if request.AutoRenew { // It has been told this one.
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
