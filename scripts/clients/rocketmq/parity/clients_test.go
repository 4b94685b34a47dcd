package parity

import (
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func liteCases() []testCase {
	sync := func(action rmqpb.LiteSubscriptionAction, option *rmqpb.OffsetOption, names ...string) func(*client) answer {
		return func(c *client) answer {
			parent := c.named(c.topic("LITE"))
			c.check(c.server.createGroup(c.group, parent.Name))
			c.must("start", c.start(rmqpb.ClientType_LITE_PUSH_CONSUMER, &rmqpb.SubscriptionEntry{Topic: parent}))
			return c.result(c.SyncLiteSubscription(c.context(), &rmqpb.SyncLiteSubscriptionRequest{
				Action: action, Topic: parent, Group: c.named(c.group), LiteTopicSet: names, OffsetOption: option,
			}))
		}
	}
	const (
		add, remove = rmqpb.LiteSubscriptionAction_PARTIAL_ADD, rmqpb.LiteSubscriptionAction_PARTIAL_REMOVE
		replace     = rmqpb.LiteSubscriptionAction_COMPLETE_ADD
		overQuota   = "LITE_SUBSCRIPTION_QUOTA_EXCEEDED"
	)
	first := &rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Policy_{Policy: rmqpb.OffsetOption_MIN}}
	return []testCase{
		both("subscribe: no name", sync(add, nil), ok),
		both("subscribe: 64 bytes", sync(add, nil, text(64)), ok),
		both("subscribe: 65 bytes", sync(add, nil, text(65)), "ILLEGAL_LITE_TOPIC"),
		both("subscribe: a dot", sync(add, nil, "a.b"), "ILLEGAL_LITE_TOPIC"),
		both("subscribe: a full sync that lists a bad name", sync(replace, nil, "a", "a.b"), ok),
		both("subscribe: the removal of a bad name", sync(remove, nil, "a.b"), ok),
		differ("subscribe: an unknown action", sync(9, nil, "a"), internalError, badRequest),
		both("subscribe: 2,000", sync(replace, nil, numbered("l", 2000)...), ok),
		refused("subscribe: 2,001", sync(replace, nil, numbered("l", 2001)...), ok, overQuota, liteQuota),
		both("subscribe: 2,301", sync(replace, nil, numbered("l", 2301)...), overQuota),
		both("subscribe: 1,000 with an offset", sync(add, first, numbered("l", 1000)...), ok),
		both("subscribe: 1,001 with an offset", sync(add, first, numbered("l", 1001)...), ok),
		both("subscribe: a negative offset", sync(add, &rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Offset{Offset: -1}}, "a"), ok),
		both("subscribe: a negative tail", sync(add, &rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_TailN{TailN: -1}}, "a"), ok),
		both("subscribe: a negative time", sync(add, &rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Timestamp{Timestamp: -1}}, "a"), ok),
		differ("subscribe: an unknown policy", sync(add, &rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Policy_{Policy: 9}}, "a"), internalError, "ILLEGAL_OFFSET"),
	}
}

func clientCases() []testCase {
	route := func(addresses ...*rmqpb.Address) func(*client) answer {
		return func(c *client) answer {
			endpoints := &rmqpb.Endpoints{Scheme: rmqpb.AddressScheme_IPv4, Addresses: addresses}
			response, err := c.QueryRoute(c.context(), &rmqpb.QueryRouteRequest{Topic: c.named(c.topic("NORMAL")), Endpoints: endpoints})
			got := c.result(response, err)
			for _, queue := range response.GetMessageQueues() {
				if listed := queue.Broker.Endpoints.Addresses; c.server.isFerry && (len(listed) == 0 || listed[0].Host == "" || listed[0].Port < 1) {
					c.t.Errorf("the route leads to %v", listed)
				}
			}
			return got
		}
	}
	loopback := func(count int) (addresses []*rmqpb.Address) {
		for i := range count {
			addresses = append(addresses, &rmqpb.Address{Host: fmt.Sprint("127.0.0.", i+1), Port: 8081})
		}
		return addresses
	}
	clientID := func(id string) func(*client) answer {
		return func(c *client) answer {
			request := c.poll(c.seededTopic())
			c.startSimple()
			c.id, request.AutoRenew = id, true
			_ = c.start(rmqpb.ClientType_PUSH_CONSUMER) // The poll says what is wrong with the id.
			got, _ := c.receive(c.context(), request)
			return got
		}
	}
	producer := func(topics int) func(*client) answer {
		return func(c *client) answer {
			publishing, topic := &rmqpb.Publishing{}, c.named(c.topic("NORMAL"))
			for range topics {
				publishing.Topics = append(publishing.Topics, topic)
			}
			return c.sendSettings(&rmqpb.Settings{ClientType: new(rmqpb.ClientType_PRODUCER), PubSub: &rmqpb.Settings_Publishing{Publishing: publishing}})
		}
	}
	return []testCase{
		both("access point: no address", route(), ok),
		both("access point: 64 addresses", route(loopback(64)...), ok),
		both("access point: 65 addresses", route(loopback(65)...), ok),
		both("access point: port 0", route(&rmqpb.Address{Host: "127.0.0.1"}), ok),
		both("access point: port 65536", route(&rmqpb.Address{Host: "127.0.0.1", Port: 65536}), ok),
		both("access point: no host", route(&rmqpb.Address{Port: 8081}), ok),

		both("client id: none", clientID(""), "CLIENT_ID_REQUIRED"),
		both("client id: 512 bytes", clientID(text(512)), ok),
		refused("client id: 513 bytes", clientID(text(513)), ok, badRequest, oddID),

		both("settings: a producer of no topic", producer(0), ok),
		both("settings: a producer of 1,001 topics", producer(1001), ok),
		both("settings: a consumer of no topic", func(c *client) answer {
			c.check(c.server.createGroup(c.group, ""))
			return c.start(rmqpb.ClientType_PUSH_CONSUMER)
		}, ok),
		differ("heartbeat: before any settings", func(c *client) answer {
			return c.result(c.Heartbeat(c.context(), &rmqpb.HeartbeatRequest{Group: c.named(c.group), ClientType: rmqpb.ClientType_SIMPLE_CONSUMER}))
		}, "UNRECOGNIZED_CLIENT_TYPE", ok),
	}
}
