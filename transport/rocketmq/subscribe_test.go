package rocketmq

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func (b *fakeBroker) expectTies(t *testing.T, want ...*apipb.ReceiveRequest) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.subscribed) != len(want) {
		t.Fatalf("the broker tied %v, want %v", b.subscribed, want)
	}
	for i := range want {
		expectEqual(t, b.subscribed[i], want[i])
	}
}

func TestSettingsSubscribeAGroupToItsTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{tieErrs: []error{fault.New(apipb.Code_TOPIC_NOT_FOUND, "no")}})
		settings := subscribed(rmqpb.ClientType_SIMPLE_CONSUMER, "billing", "absent", "orders", "odd", "refunds")
		entries := settings.GetSubscription().Subscriptions
		entries[1].Expression = &rmqpb.FilterExpression{Expression: "paid"}
		entries[2].Expression = &rmqpb.FilterExpression{Type: 9}
		entries[3].Expression = &rmqpb.FilterExpression{Type: rmqpb.FilterType_SQL, Expression: "a = 1"}
		expectCode(t, node.open("me", namespaceHeader, "prod").settle(settings).Status, rmqpb.Code_OK)
		node.start("lite", subscribed(rmqpb.ClientType_LITE_PUSH_CONSUMER, "web", "chats"))
		node.broker.expectTies(t,
			&apipb.ReceiveRequest{Topic: "prod%orders", Group: "prod%billing", ClientId: "me", TagFilter: "paid"},
			&apipb.ReceiveRequest{Topic: "prod%refunds", Group: "prod%billing", ClientId: "me", SqlFilter: new("a = 1")})
	})
}

func TestAConsumerStartsDuringAnElectionAndIsSubscribedAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const election = 5 * subscribeTimeout
		node := newFakeNode(t, &fakeBroker{tieErrs: slices.Repeat([]error{fault.New(apipb.Code_UNAVAILABLE, "no")}, int(election/groupRetry))})
		node.start("me", subscribed(rmqpb.ClientType_PUSH_CONSUMER, "billing", "orders"))
		node.broker.expectTies(t)
		time.Sleep(election)
		node.broker.expectTies(t, &apipb.ReceiveRequest{Topic: "orders", Group: "billing", ClientId: "me"})
	})
}

func TestATopicWhoseShardIsDownHoldsUpNoOtherSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{tieErrs: []error{fault.New(apipb.Code_UNAVAILABLE, "no")}})
		node.start("me", subscribed(rmqpb.ClientType_PUSH_CONSUMER, "billing", "down", "up"))
		node.broker.expectTies(t, &apipb.ReceiveRequest{Topic: "up", Group: "billing", ClientId: "me"}, &apipb.ReceiveRequest{Topic: "down", Group: "billing", ClientId: "me"})
	})
}

// slowToJoin is a broker whose cluster takes a while to give a starting client its place.
type slowToJoin struct {
	*fakeBroker
	election time.Duration
}

func (b slowToJoin) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	if presence.Starting {
		time.Sleep(b.election)
	}
	return b.fakeBroker.Presence(ctx, presence)
}

func TestABroadcastConsumerStartsOnlyOnceItIsAMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{group: &apipb.GroupConfig{Broadcast: new(true)}})
		node.handler.broker = slowToJoin{node.broker, 2 * groupTimeout}
		node.start("me", consumerSettings(rmqpb.ClientType_SIMPLE_CONSUMER, "caches")) // It names no topic yet.
		node.broker.expect(t, &apipb.Presence{ClientId: "me", Group: "caches"}, &apipb.Presence{ClientId: "me", Group: "caches", Starting: true, Subscribed: &apipb.Subscribed{}})
	})
}

func TestAPollSaysWhetherItsConsumerIsLite(t *testing.T) {
	for name, c := range map[string]struct {
		settings, heartbeat rmqpb.ClientType
		group               string
		want                *bool
	}{
		"lite push":           {settings: rmqpb.ClientType_LITE_PUSH_CONSUMER, group: "web", want: new(true)},
		"lite simple":         {settings: rmqpb.ClientType_LITE_SIMPLE_CONSUMER, group: "web", want: new(true)},
		"ordinary":            {settings: rmqpb.ClientType_PUSH_CONSUMER, group: "web", want: new(false)},
		"of another group":    {settings: rmqpb.ClientType_LITE_PUSH_CONSUMER, group: "other"},
		"a lite heartbeat":    {heartbeat: rmqpb.ClientType_LITE_PUSH_CONSUMER, group: "web", want: new(true)},
		"any other heartbeat": {heartbeat: rmqpb.ClientType_PUSH_CONSUMER, group: "web"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode(t, &fakeBroker{})
				if stream := node.open("me"); c.settings != rmqpb.ClientType_CLIENT_TYPE_UNSPECIFIED {
					stream.settle(consumerSettings(c.settings, c.group))
				}
				_, err := node.handler.Heartbeat(incoming(t, "me"), &rmqpb.HeartbeatRequest{ClientType: c.heartbeat, Group: resource(c.group)})
				check(t, err)
				_, err = node.handler.receive(incoming(t, "me"), target{topic: "chats", group: "web"}, simplePoll("chats", "web", 0))
				check(t, err)
				poll := node.broker.requests[len(node.broker.requests)-1].(*apipb.ReceiveRequest)
				expectEqual(t, &apipb.ReceiveRequest{Lite: poll.Lite}, &apipb.ReceiveRequest{Lite: c.want})
			})
		})
	}
}
