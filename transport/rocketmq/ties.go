package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// tieTimeout is how long a consumer's start waits for its ties. They go on after that,
// so that a consumer can start during an election.
const tieTimeout = time.Second

// tieSubscriptions has a group hold the messages that a consumer subscribes to, from
// its start and not from its first poll of each topic. Whatever refuses a tie refuses
// that poll too, which is where clients show the reason.
//
// A consumer of a broadcast group waits until it is a member, however long that takes.
func (h *handler) tieSubscriptions(ctx context.Context, within namespace, subscription *rmqpb.Subscription) {
	var ties []*apipb.ReceiveRequest
	id, user, group := grpcx.Header(ctx, clientIDHeader), h.auth.guard.KeyOf(ctx), within.group(subscription.Group)
	for _, entry := range subscription.Subscriptions[:min(len(subscription.Subscriptions), streamTopics)] {
		tie := &apipb.ReceiveRequest{Topic: within.topic(entry.GetTopic()), Group: group, ClientId: id, User: user}
		if setFilter(tie, entry.GetExpression()) == nil {
			ties = append(ties, tie)
		}
	}
	timeout, done := time.After(tieTimeout), make(chan struct{})
	if config, _ := h.broker.GroupConfig(ctx, group); config.GetBroadcast() {
		_, _ = h.broker.Presence(ctx, &apipb.Presence{ClientId: id, Group: group, User: user, Starting: true, Subscribed: subscribedBy(within, subscription)})
	}
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, groupTimeout)
		defer cancel()
		for _, tie := range ties {
			if ctx.Err() == nil {
				_, _ = retryTransient(ctx, h.tie, tie)
			}
		}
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

func (h *handler) tie(ctx context.Context, tie *apipb.ReceiveRequest) (*apipb.Empty, error) {
	need := access.Consume().Topic(tie.Topic).Group(tie.Group)
	if !h.auth.guard.StillMay(ctx, need) { // Admit would count a refusal that the client is not told of.
		return nil, nil
	}
	if err := h.auth.admit(ctx, tie, need); err != nil {
		return nil, err
	}
	return nil, h.broker.Tie(ctx, tie)
}
