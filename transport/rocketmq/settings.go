package rocketmq

import (
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	sendAttempts       = 3
	firstSendPauseMs   = 10
	longestSendPauseMs = 1000
	pushBatch          = 32

	// groupTimeout is how long Settings wait for an unavailable cluster. Defaults cannot
	// be sent instead: a consumer chooses FIFO or concurrent consumption once, at
	// start-up.
	groupTimeout = 30 * time.Second
	groupRetry   = 250 * time.Millisecond
)

// resourcesOf lists the topics and the group that settings name.
func resourcesOf(settings *rmqpb.Settings) []*rmqpb.Resource {
	resources := append(slices.Clip(settings.GetPublishing().GetTopics()), settings.GetSubscription().GetGroup())
	for _, entry := range settings.GetSubscription().GetSubscriptions() {
		resources = append(resources, entry.GetTopic())
	}
	return resources
}

// completeSettings fills in, in place, the part that the server decides.
func (h *handler) completeSettings(ctx context.Context, within namespace, settings *rmqpb.Settings, library *clients.Traits) error {
	need := access.AnyUser
	if group := settings.GetSubscription().GetGroup(); group != nil {
		need = access.Consume().Group(within.group(group))
	}
	if err := h.auth.admitLocal(ctx, settings, need); err != nil {
		return err
	}
	settings.Metric = &rmqpb.Metric{}
	clientType := settings.GetClientType()
	unspecified := clientType == rmqpb.ClientType_CLIENT_TYPE_UNSPECIFIED
	_, known := rmqpb.ClientType_name[int32(clientType)]
	switch {
	case clientType == rmqpb.ClientType_PRODUCER, unspecified && settings.GetPublishing() != nil:
		completeProducer(settings, library)
		return nil
	case !known, unspecified && settings.GetSubscription() == nil:
		return refuse(rmqpb.Code_UNRECOGNIZED_CLIENT_TYPE, "client_type %d is neither a producer nor a consumer", clientType)
	case settings.GetSubscription().GetGroup() == nil:
		return refuse(rmqpb.Code_ILLEGAL_CONSUMER_GROUP, "a consumer's settings need a subscription with a group")
	}
	ctx, cancel := context.WithTimeout(ctx, groupTimeout)
	defer cancel()
	subscription := settings.GetSubscription()
	group, err := retryTransient(ctx, h.broker.GroupConfig, within.group(subscription.Group))
	if err == nil && isLite(clientType) {
		err = h.bindLite(ctx, subscription)
	}
	if err != nil {
		return err
	}
	h.notePollSettings(ctx, settings)
	completeConsumer(settings, group, library)
	return nil
}

// retryTransient repeats a call until the cluster can answer it, or ctx ends.
func retryTransient[Request, Response any](ctx context.Context, call func(context.Context, Request) (Response, error), request Request) (Response, error) {
	for {
		response, err := call(ctx, request)
		if !fault.Transient(err) {
			return response, err
		}
		select {
		case <-time.After(groupRetry):
		case <-ctx.Done():
			return response, err
		}
	}
}

func completeProducer(settings *rmqpb.Settings, library *clients.Traits) {
	settings.PubSub = &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{
		Topics:      settings.GetPublishing().GetTopics(),
		MaxBodySize: limits.BodyBytes,
		// The client must not validate against a route that omits types. The broker checks
		// each send anyway.
		ValidateMessageType: library.KnowsLite && library.KnowsPriority,
	}}
	// Some clients adopt the attempt count in the answer, so echo the user's.
	attempts := settings.GetBackoffPolicy().GetMaxAttempts()
	if attempts < 1 {
		attempts = sendAttempts
	}
	// Producers accept only the exponential form.
	settings.BackoffPolicy = exponentialPolicy(attempts, firstSendPauseMs, longestSendPauseMs, 2, library)
}

func completeConsumer(settings *rmqpb.Settings, group *apipb.GroupConfig, library *clients.Traits) {
	clientType := settings.GetClientType()
	subscription := settings.GetSubscription()
	subscription.Fifo = new(group.GetFifo() || isLite(clientType))
	subscription.LiteSubscriptionQuota = new(int32(group.GetLiteQuota()))
	subscription.MaxLiteTopicSize = new(int32(limits.LiteTopicBytes))
	if subscription.GetReceiveBatchSize() < 1 {
		subscription.ReceiveBatchSize = new(int32(pushBatch))
	}
	// A push consumer takes its long-poll time from this answer.
	push := clientType == rmqpb.ClientType_PUSH_CONSUMER || clientType == rmqpb.ClientType_LITE_PUSH_CONSUMER
	if push || subscription.LongPollingTimeout == nil {
		subscription.LongPollingTimeout = durationpb.New(defaultPoll)
	}
	settings.BackoffPolicy = consumerPolicy(group, library)
}

// consumerPolicy returns the group's back-off in a form that the client can read. The
// policy paces only the in-memory retries of a FIFO push consumer; the broker schedules
// all other retries.
func consumerPolicy(group *apipb.GroupConfig, library *clients.Traits) *rmqpb.RetryPolicy {
	attempts := int32(max(group.GetMaxAttempts(), 1))
	steps := slices.Clone(group.GetBackoffMs())
	if len(steps) == 0 {
		steps = []int64{1000} // An empty list makes the Go and Rust clients panic.
	}
	for i, step := range steps {
		if library.WholeSeconds {
			step = (step + 999) / 1000 * 1000
		}
		// A client sends the step back as an invisible time, which must be legal.
		steps[i] = min(max(step, 1), limits.LongestInvisible.Milliseconds())
	}
	if library.CurveInMillis {
		// The curve runs from the first step to the longest.
		first, longest := steps[0], slices.Max(steps)
		multiplier := math.Pow(float64(longest)/float64(first), 1/float64(max(slices.Index(steps, longest), 1)))
		return exponentialPolicy(attempts, first, longest, float32(multiplier), library)
	}
	list := &rmqpb.CustomizedBackoff{}
	for _, step := range steps {
		list.Next = append(list.Next, durationOf(step))
	}
	return &rmqpb.RetryPolicy{MaxAttempts: attempts, Strategy: &rmqpb.RetryPolicy_CustomizedBackoff{CustomizedBackoff: list}}
}

func exponentialPolicy(attempts int32, firstMs, longestMs int64, multiplier float32, library *clients.Traits) *rmqpb.RetryPolicy {
	if library.CurveInMillis {
		firstMs, longestMs = firstMs*1000, longestMs*1000
	}
	return &rmqpb.RetryPolicy{
		MaxAttempts: attempts,
		Strategy: &rmqpb.RetryPolicy_ExponentialBackoff{ExponentialBackoff: &rmqpb.ExponentialBackoff{
			Initial:    durationOf(firstMs),
			Max:        durationOf(longestMs),
			Multiplier: multiplier,
		}},
	}
}
