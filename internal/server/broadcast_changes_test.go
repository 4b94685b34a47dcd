package server_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func setBroadcast(c *nodetest.Cluster, on bool) (*apipb.Group, error) {
	return c.Leader().Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{Broadcast: new(on)}})
}

func TestTurningBroadcastOffKeepsEachConsumersFilter(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	n.CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	red, blue := broadcastPoll("red", 0), broadcastPoll("blue", 0)
	red.TagFilter, blue.TagFilter = "red", "blue"
	n.Receive(red)
	n.Receive(blue)
	_, err := setBroadcast(c, false)
	must(t, err)
	n.Send("t", &apipb.Message{Id: "m", Body: []byte("m"), Tag: "blue"})
	n.Receive(red)
	if got := n.Receive(blue); len(got) != 1 {
		t.Errorf("the running consumer of blue received %v, and the backlog is %d", got, n.Group("g").Backlog)
	}
}

func TestABroadcastClientStartsAtItsEarliestRouteQuery(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	askRoute := func(n *nodetest.Node) {
		ctx := metadata.AppendToOutgoingContext(c.Context(), "x-mq-client-id", "a", "x-mq-language", "PYTHON")
		_, err := rmqpb.NewMessagingServiceClient(connect(t, n.Address, nil)).QueryRoute(ctx, &rmqpb.QueryRouteRequest{Topic: &rmqpb.Resource{Name: "t"}})
		must(t, err)
	}
	c.Verify()
	askRoute(c.Follower())
	c.Leader().Send("t", nodetest.Messages("m", 1)...)
	askRoute(c.Leader())
	expectBroadcast(t, c.Leader(), "a", "m0")
}

func TestABroadcastClientThatUnsubscribesHoldsNothing(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	_, err := n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{RetentionMs: new(int64(1000))}})
	must(t, err)
	n.CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	stream, err := rmqpb.NewMessagingServiceClient(connect(t, n.Address, nil)).Telemetry(
		metadata.AppendToOutgoingContext(c.Context(), "x-mq-client-id", "quitter", "x-mq-language", "JAVA"))
	must(t, err)
	subscribe := func(topics ...string) {
		subscription := &rmqpb.Subscription{Group: &rmqpb.Resource{Name: "g"}}
		for _, topic := range topics {
			subscription.Subscriptions = append(subscription.Subscriptions, &rmqpb.SubscriptionEntry{Topic: &rmqpb.Resource{Name: topic}})
		}
		must(t, stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{
			ClientType: rmqpb.ClientType_SIMPLE_CONSUMER.Enum(), PubSub: &rmqpb.Settings_Subscription{Subscription: subscription},
		}}}))
		_, err := stream.Recv()
		must(t, err)
	}
	subscribe("t", "u")
	subscribe("u")
	expectBroadcast(t, n, "reader")
	n.Send("t", nodetest.Messages("m", 1)...)
	n.Ack("g", expectBroadcast(t, n, "reader", "m0")...)

	// It keeps what it names, and what it polls without naming it.
	unnamed := broadcastPoll("quitter", 0)
	unnamed.Topic = "v"
	n.Send("u", nodetest.Messages("u", 1)...)
	c.Advance(time.Hour)
	n.Receive(unnamed)
	c.Eventually(func() error {
		if subscribe("u"); n.Topic("t").FirstOffset == 0 {
			return fmt.Errorf("the message is held by %v", n.Topic("t").Holder)
		}
		return nil
	})
	if left := n.Group("g").BroadcastClients[0].Topics; len(left) != 2 || left[0].Topic != "u" || left[0].Backlog != 1 || left[1].Topic != "v" {
		t.Errorf("the client is left with %v", left)
	}
	c.AwaitMetric("ferry_broadcast_dropped_messages_total", 1)
}

func TestTurningBroadcastOnKeepsHoldingWhatAClientIsOwed(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	expectBroadcast(t, n, "a")
	_, err := setBroadcast(c, true)
	must(t, err)
	n.Send("t", nodetest.Messages("m", 1)...)
	if holder := n.Topic("t").Holder; holder.GetMessages() != 1 {
		t.Errorf("the topic's holder is %v", holder)
	}
	if _, err = setBroadcast(c, false); fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION {
		t.Errorf("turning it off again gave %v", err)
	}
	expectBroadcast(t, n, "a", "m0")
}

func TestANewLeaderTurnsBroadcastOnOnlyOnceItKnowsTheConsumers(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	expectBroadcast(t, c.Leader(), "a")
	c.Leader().CreateGroup("unused", nil)
	c.Advance(time.Second)
	c.Elect(c.Follower())
	if _, err := setBroadcast(c, true); fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION {
		t.Errorf("the change gave %v", err)
	}
	_, err := c.Leader().Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "unused", Config: &apipb.GroupConfig{Broadcast: new(true)}})
	must(t, err)
}

func TestAWaitingPollWithASharedIDJoinsNoBroadcastGroup(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	n.CreateGroup("g", nil)
	shell, done := broadcastPoll("shell", time.Minute), make(chan *apipb.ReceiveResponse, 1)
	shell.SharedId = true
	go func() {
		reply, _ := n.Admin().Receive(c.Context(), shell)
		done <- reply
	}()
	awaitClients(c, "g", "shell")
	_, err := setBroadcast(c, true)
	must(t, err)
	if reply, clients := <-done, n.Group("g").BroadcastClients; !reply.GetNeedsOwnId() || len(clients) > 0 {
		t.Errorf("the poll got %v, and the group has %v", reply, clients)
	}
}
