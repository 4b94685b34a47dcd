package server_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const broadcastClients = "ferry_broadcast_clients"

func broadcastPoll(client string, wait time.Duration) *apipb.ReceiveRequest {
	return &apipb.ReceiveRequest{Topic: "t", Group: "g", ClientId: client, MaxMessages: 100, InvisibleMs: time.Hour.Milliseconds(), WaitMs: wait.Milliseconds()}
}

func expectBroadcast(t *testing.T, n *nodetest.Node, client string, want ...string) []*apipb.Delivery {
	t.Helper()
	deliveries := n.Receive(broadcastPoll(client, 0))
	if got := nodetest.Bodies(deliveries); !slices.Equal(got, want) {
		t.Fatalf("client %s received %v, want %v", client, got, want)
	}
	return deliveries
}

func announce(t *testing.T, c *nodetest.Cluster, n *nodetest.Node, presence *apipb.Presence) {
	t.Helper()
	presence.Group = "g"
	_, err := n.Admin().(*broker.Broker).Presence(c.Context(), presence)
	must(t, err)
}

func TestLongEachBroadcastClientGetsEveryMessageAcrossFailovers(t *testing.T) {
	t.Parallel()
	const rounds, each, listeners = 3, 20, 4
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	c.Leader().Send("t", nodetest.Messages("old", 3)...)
	// One client starts and does not poll, and one holds a lease throughout.
	announce(t, c, c.Follower(), &apipb.Presence{ClientId: "late", Starting: true})
	expectBroadcast(t, c.Follower(), "holder")
	c.Leader().Send("t", nodetest.Messages("first", 1)...)
	held := expectBroadcast(t, c.Follower(), "holder", "first0")

	var sent []string
	for round := range rounds {
		via, messages := c.Follower(), nodetest.Messages(fmt.Sprint("r", round, "-"), each)
		var (
			polling sync.WaitGroup
			got     [listeners][]string
		)
		for i := range got {
			client := fmt.Sprint("c", i)
			expectBroadcast(t, via, client)
			polling.Go(func() {
				for ctx := c.Context(); len(got[i]) < each; {
					reply, err := via.Admin().Receive(ctx, broadcastPoll(client, time.Minute))
					if err != nil || len(reply.Deliveries) == 0 {
						t.Errorf("client %s has %v, and then %v", client, got[i], err)
						return
					}
					got[i] = append(got[i], nodetest.Bodies(reply.Deliveries)...)
				}
			})
		}
		for i, message := range messages {
			if i == each/2 && c.Leader() != via {
				failOver(c)
			}
			via.Send("t", message)
			sent = append(sent, message.Id)
		}
		polling.Wait()
		for i := range got {
			if !slices.Equal(got[i], sent[round*each:]) {
				t.Errorf("in round %d client c%d received %v", round, i, got[i])
			}
		}
	}
	c.Leader().Ack("g", held...)
	expectBroadcast(t, c.Leader(), "holder", sent...)
	expectBroadcast(t, c.Leader(), "late", append([]string{"first0"}, sent...)...)
	expectBroadcast(t, c.Leader(), "new")
	c.Verify()
}

func TestLongASilentBroadcastClientGoesOnEveryReplicaAndFreesItsMessages(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	_, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{RetentionMs: new(int64(1))}})
	must(t, err)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	expectBroadcast(t, c.Leader(), "dead")
	c.Leader().Send("t", nodetest.Messages("m", 3)...)
	stale := expectBroadcast(t, c.Leader(), "dead", "m0", "m1", "m2")
	announce(t, c, c.Leader(), &apipb.Presence{ClientId: "beating", Starting: true})

	// Neither a long time with no leader nor the leap of the cluster's clock is silence.
	for _, n := range c.Nodes {
		n.Stop()
	}
	c.Advance(24 * time.Hour)
	for _, n := range c.Nodes {
		n.Start()
	}
	via := c.Follower()
	ctx, stop := context.WithCancel(c.Context())
	var polling sync.WaitGroup
	defer polling.Wait()
	defer stop()
	polling.Go(func() { _, _ = via.Admin().Receive(ctx, broadcastPoll("waiting", time.Minute)) })
	c.AwaitMetric(broadcastClients, 3)
	if topic := via.Topic("t"); topic.FirstOffset != 0 || topic.Holder.GetGroup() != "g" {
		t.Fatalf("the topic is %v", topic)
	}
	if worst := via.Group("g").BroadcastClients[0]; worst.ClientId != "dead" || worst.Topics[0].Backlog != 3 || worst.SilentMs > nodetest.Timeout.Milliseconds() {
		t.Fatalf("the client that is furthest behind is %v", worst)
	}

	expectBroadcast(t, via, "dead", "m0", "m1", "m2") // Its last call. The leases ran out in the leap.
	_, err = via.Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{BroadcastTimeoutMs: new(int64(2000))}})
	must(t, err)
	c.AwaitMetric("ferry_broadcast_dropped_messages_total", 3)
	c.AwaitMetric("ferry_messages_expired_total", 3)
	c.AwaitMetric(broadcastClients, 2)
	c.Eventually(func() error {
		if len(c.Logged(`client="\"dead\"" unfinished=3`)) == 0 {
			return fmt.Errorf("no node has logged it: %v", c.Logged("broadcast"))
		}
		return nil
	})
	if listed := via.Group("g").ClientIds; slices.Contains(listed, "dead") {
		t.Errorf("the group still lists %v", listed)
	}
	reply, err := via.Admin().Ack(c.Context(), &apipb.AckRequest{Topic: "t", Group: "g", Handles: []string{stale[0].Handle}})
	if must(t, err); reply.Results[0].Code != apipb.Code_INVALID_HANDLE {
		t.Errorf("an ack from before the cleanup got %v", reply)
	}

	// Unregistering ends the poll too, and a heartbeat that it overtook brings nobody back.
	announce(t, c, via, &apipb.Presence{ClientId: "beating", Leaving: true})
	announce(t, c, via, &apipb.Presence{ClientId: "beating"})
	_, err = via.Admin().LeaveGroup(c.Context(), &apipb.LeaveRequest{Group: "g", ClientId: "waiting"})
	must(t, err)
	polling.Wait()
	c.AwaitMetric(broadcastClients, 0)
	via.Send("t", nodetest.Messages("unheard", 2)...)
	c.AwaitMetric("ferry_messages_expired_total", 5)
	c.AwaitMetric("ferry_messages_expired_unread_total", 0)
	c.Verify()
}

func TestRunningConsumersMissNothingWhenTheirGroupTurnsToBroadcast(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	expectBroadcast(t, n, "a")
	expectBroadcast(t, n, "b")
	shell := broadcastPoll("shell", 0)
	shell.SharedId = true
	n.Receive(shell)
	group, err := n.Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{Broadcast: new(true)}})
	if must(t, err); group.BroadcastClientCount != 2 {
		t.Fatalf("the group is %v", group)
	}
	n.Send("t", nodetest.Messages("m", 1)...)
	expectBroadcast(t, n, "a", "m0")
	// A stream that broke ends a client's leases, and not its place.
	announce(t, c, n, &apipb.Presence{ClientId: "b", Leaving: true, Presumed: true})
	expectBroadcast(t, n, "b", "m0")
}

func TestABroadcastClientBelongsToItsUser(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	n := c.Leader()
	n.CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	conn := connect(t, n.Address, c.TLS())
	user := func(name string, right apipb.Right, topics string) visitor {
		return signed(conn, name, c.AddUser(name, grant(right, topics, "g")))
	}
	ann, bob := user("ann", apipb.Right_RIGHT_CONSUME, "t"), user("bob", apipb.Right_RIGHT_CONSUME, "t")
	elsewhere, admin := user("elsewhere", apipb.Right_RIGHT_CONSUME, "u"), user("admin", apipb.Right_RIGHT_ADMIN, "t")
	service, group := rmqpb.NewMessagingServiceClient(conn), &rmqpb.Resource{Name: "g"}
	_, err := service.Heartbeat(ann.context(c.Context()), &rmqpb.HeartbeatRequest{Group: group, ClientType: rmqpb.ClientType_SIMPLE_CONSUMER}, grpc.WaitForReady(true))
	must(t, err)
	c.AwaitMetric(broadcastClients, 1)
	n.Send("t", nodetest.Messages("m", 1)...)

	poll := broadcastPoll("me", 0)
	poll.User = "ann"
	_, polled := bob.admin().Receive(bob.context(c.Context()), poll)
	_, left := bob.admin().LeaveGroup(bob.context(c.Context()), &apipb.LeaveRequest{Group: "g", ClientId: "me", User: "ann"})
	for _, err := range []error{polled, left} {
		if code := fault.CodeOf(grpcx.FaultIn(status.Convert(err))); code != apipb.Code_FORBIDDEN {
			t.Errorf("another user's call got %v", err)
		}
	}
	stream, err := service.ReceiveMessage(bob.context(c.Context()), &rmqpb.ReceiveMessageRequest{
		Group: group, MessageQueue: &rmqpb.MessageQueue{Topic: &rmqpb.Resource{Name: "t"}},
		BatchSize: 1, InvisibleDuration: durationpb.New(time.Hour), LongPollingTimeout: durationpb.New(0),
	})
	must(t, err)
	if first, err := stream.Recv(); first.GetStatus().GetCode() != rmqpb.Code_FORBIDDEN {
		t.Errorf("another user's poll got %v, %v", first, err)
	}
	_, err = service.NotifyClientTermination(bob.context(c.Context()), &rmqpb.NotifyClientTerminationRequest{Group: group})
	must(t, err)

	reply, err := ann.admin().Receive(ann.context(c.Context()), broadcastPoll("me", 0))
	if must(t, err); len(reply.Deliveries) != 1 {
		t.Fatalf("its own user received %v", reply)
	}
	seen, err := elsewhere.admin().DescribeGroup(elsewhere.context(c.Context()), &apipb.Name{Name: "g"})
	if must(t, err); len(seen.BroadcastClients) != 1 || len(seen.BroadcastClients[0].Topics) > 0 {
		t.Errorf("a user with no grant on the topic sees %v", seen)
	}
	_, err = admin.admin().LeaveGroup(admin.context(c.Context()), &apipb.LeaveRequest{Group: "g", ClientId: "me"})
	must(t, err)
	c.AwaitMetric(broadcastClients, 0)
}

func TestABroadcastClientStartsAtItsFirstRouteQuery(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Broadcast: new(true)})
	askRoute := func(n *nodetest.Node, client string) {
		ctx := metadata.AppendToOutgoingContext(c.Context(), "x-mq-client-id", client, "x-mq-language", "PYTHON")
		route, err := rmqpb.NewMessagingServiceClient(connect(t, n.Address, nil)).QueryRoute(ctx, &rmqpb.QueryRouteRequest{Topic: &rmqpb.Resource{Name: "t"}})
		if must(t, err); route.Status.Code != rmqpb.Code_OK {
			t.Fatal(route.Status)
		}
	}
	c.Verify() // So each node knows the cluster's feature level.
	via := c.Follower()
	via.Send("t", nodetest.Messages("old", 1)...)
	askRoute(via, "polls")
	askRoute(via, "settles")
	via.Send("t", nodetest.Messages("before", 1)...)
	askRoute(via, "polls")

	// With no leader to ask, the node goes by the time.
	others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *nodetest.Node) bool { return n == via })
	for _, n := range others {
		n.Crash()
	}
	c.Advance(time.Second)
	askRoute(via, "leaderless")
	for _, n := range others {
		n.Start()
	}
	c.Elect(others[0])
	others[0].Send("t", nodetest.Messages("after", 1)...)

	announce(t, c, others[1], &apipb.Presence{ClientId: "settles", Starting: true})
	expectBroadcast(t, others[1], "settles", "before0", "after0")
	expectBroadcast(t, others[1], "polls", "before0", "after0")
	expectBroadcast(t, others[1], "leaderless", "after0")
	c.Verify()
}
