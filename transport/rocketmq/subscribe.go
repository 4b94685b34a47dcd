package rocketmq

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// subscribeTimeout is how long a consumer's start-up waits for its subscriptions. They
// then continue in the background, so that a consumer can start during an election.
const subscribeTimeout = time.Second

// subscribeAll subscribes the group to the consumer's topics at start-up, so that messages
// are retained from then and not from the first poll of each topic. Errors are dropped:
// the poll fails for the same reason, and clients show that error.
//
// A consumer of a broadcast group waits until it is a member, however long that takes.
func (h *handler) subscribeAll(ctx context.Context, within namespace, subscription *rmqpb.Subscription) {
	var requests []*apipb.ReceiveRequest
	id, user, group := grpcx.Header(ctx, clientIDHeader), h.auth.guard.KeyOf(ctx), within.group(subscription.Group)
	for _, entry := range subscription.Subscriptions[:min(len(subscription.Subscriptions), streamTopics)] {
		request := &apipb.ReceiveRequest{Topic: within.topic(entry.GetTopic()), Group: group, ClientId: id, User: user}
		if setFilter(request, entry.GetExpression()) == nil {
			requests = append(requests, request)
		}
	}
	timeout, done := time.After(subscribeTimeout), make(chan struct{})
	if config, _ := h.broker.GroupConfig(ctx, group); config.GetBroadcast() {
		_, _ = h.broker.Presence(ctx, &apipb.Presence{ClientId: id, Group: group, User: user, Starting: true, Subscribed: subscribedBy(within, subscription)})
	}
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(deadline.Impatient(ctx), groupTimeout)
		defer cancel()
		_, _ = retryTransient(ctx, h.subscribeEach, &requests)
	}()
	select {
	case <-done:
	case <-timeout:
	}
}

// subscribedBy returns nil for a list that is too long to pass on.
func subscribedBy(within namespace, subscription *rmqpb.Subscription) *apipb.Subscribed {
	if len(subscription.Subscriptions) > streamTopics {
		return nil
	}
	subscribed := &apipb.Subscribed{}
	for _, entry := range subscription.Subscriptions {
		subscribed.Topics = append(subscribed.Topics, within.topic(entry.GetTopic()))
	}
	return subscribed
}

// subscribeEach leaves the requests that are worth another try. So a topic whose shard is down holds up no other.
func (h *handler) subscribeEach(ctx context.Context, requests *[]*apipb.ReceiveRequest) (_ *apipb.Empty, transient error) {
	*requests = slices.DeleteFunc(*requests, func(request *apipb.ReceiveRequest) bool {
		if ctx.Err() != nil {
			return true
		}
		err := h.subscribe(ctx, request)
		if fault.Transient(err) {
			transient = err
		}
		return !fault.Transient(err)
	})
	return nil, transient
}

func (h *handler) subscribe(ctx context.Context, request *apipb.ReceiveRequest) error {
	need := access.Consume().Topic(request.Topic).Group(request.Group)
	if !h.auth.guard.StillMay(ctx, need) { // Admit would count a refusal that the client is not told of.
		return nil
	}
	if err := h.auth.admit(ctx, request, need); err != nil {
		return err
	}
	return h.broker.Tie(ctx, request)
}
