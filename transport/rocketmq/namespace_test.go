package rocketmq_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// A tenancy is one of the ways in which a client says what namespace it is in.
type tenancy func(c caller, namespace string) caller

func byHeader(c caller, namespace string) caller {
	c.ctx = metadata.AppendToOutgoingContext(c.ctx, "x-mq-namespace", namespace)
	return c
}

func byField(c caller, namespace string) caller {
	c.MessagingServiceClient = rmqpb.NewMessagingServiceClient(stampingConn{c.conn, namespace})
	return c
}

// stampingConn puts a namespace in each Resource that it sends.
type stampingConn struct {
	*grpc.ClientConn
	namespace string
}

func (c stampingConn) stamp(request any) any {
	stamped := proto.Clone(request.(proto.Message))
	_ = protorange.Range(stamped.ProtoReflect(), func(path protopath.Values) error {
		if message, is := path.Index(-1).Value.Interface().(interface{ Interface() proto.Message }); is {
			if resource, is := message.Interface().(*rmqpb.Resource); is {
				resource.ResourceNamespace = c.namespace
			}
		}
		return nil
	})
	return stamped
}

func (c stampingConn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return c.ClientConn.Invoke(ctx, method, c.stamp(request), reply, options...)
}

func (c stampingConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConn.NewStream(ctx, desc, method, options...)
	return stampingStream{stream, c}, err
}

type stampingStream struct {
	grpc.ClientStream
	conn stampingConn
}

func (s stampingStream) SendMsg(request any) error {
	return s.ClientStream.SendMsg(s.conn.stamp(request))
}

func TestLongNamespaces(t *testing.T) {
	cluster := nodetest.Start(t, 2)
	for way, in := range map[string]tenancy{"header": byHeader, "field": byField} {
		for name, run := range map[string]func(s stage, prod, staging caller){
			"messages": apartInMessages, "timers": apartInTimers, "dead-letters": apartInDeadLetters, "transactions": apartInTransactions,
			"lite": apartInLiteTopics, "settings": apartInSettings, "presence": apartInPresence, "no-way-out": noWayOut,
		} {
			t.Run(way+"-"+name, func(t *testing.T) {
				// They have one client id, too.
				s := stage{cluster, t, way + "-" + name}
				run(s, in(s.client(s.Follower(), "JAVA", "c"), "prod"), in(s.client(s.Follower(), "JAVA", "c"), "staging"))
			})
		}
	}
	t.Run("bad-namespaces", func(t *testing.T) { badNamespaces(stage{cluster, t, "bad"}) })
}

func (s stage) expectShown(got, want string) {
	s.t.Helper()
	if got != want {
		s.t.Errorf("the client is shown %q, want %q", got, want)
	}
}

func apartInMessages(s stage, prod, staging caller) {
	prod.send(ok, message(s.topic, "a"))
	staging.send(ok, message(s.topic, "a"), message(s.topic, "b"))
	s.client(s.Follower(), "JAVA", "outside").receive(poll(s.topic, 0))
	staging.receive(poll(s.topic, 0), "a", "b")
	received := prod.receive(poll(s.topic, 0), "a")[0]
	s.expectShown(received.Topic.Name, s.topic)
	staging.ack(rmqpb.Code_INVALID_RECEIPT_HANDLE, s.topic, s.topic, handleOf(received))
	staging.change(rmqpb.Code_INVALID_RECEIPT_HANDLE, s.topic, s.topic, handleOf(received), 0)
	prod.change(ok, s.topic, s.topic, handleOf(received), time.Minute)
	prod.ack(ok, s.topic, s.topic, handleOf(received))
	if group := s.Leader().Group("prod%" + s.topic); len(group.Topics) != 1 || group.Topics[0].Topic != "prod%"+s.topic || group.Backlog != 0 {
		s.t.Errorf("under its qualified name the group is %v", group)
	}
}

func (c caller) recall(want rmqpb.Code, topic, handle string) {
	c.t.Helper()
	response, err := c.RecallMessage(c.ctx, &rmqpb.RecallMessageRequest{Topic: named(topic), RecallHandle: handle})
	c.expect("recall", response.GetStatus(), err, want)
}

func apartInTimers(s stage, prod, staging caller) {
	timer := message(s.topic, "timer")
	timer.SystemProperties.Keys, timer.SystemProperties.DeliveryTimestamp = []string{"order-42"}, timestamppb.New(time.Now().Add(time.Hour))
	handle := prod.send(ok, timer)[0].RecallHandle
	staging.send(ok, timer)
	staging.recall(rmqpb.Code_INVALID_RECEIPT_HANDLE, s.topic, handle)
	staging.recall(ok, s.topic, "key:order-42")
	if kept, gone := s.Leader().Topic("prod%"+s.topic).TimersPending, s.Leader().Topic("staging%"+s.topic).TimersPending; kept != 1 || gone != 0 {
		s.t.Errorf("prod has %d timers, and staging %d", kept, gone)
	}
	prod.recall(ok, s.topic, handle)
}

func apartInDeadLetters(s stage, prod, staging caller) {
	prod.send(ok, message(s.topic, "a"))
	handle := handleOf(prod.receive(poll(s.topic, 0), "a")[0])
	staging.forward(s.topic, handle)
	if letters := s.Leader().Group("prod%" + s.topic).DeadLetters; letters != 0 {
		s.t.Fatalf("staging made %d dead letters in prod", letters)
	}
	prod.forward(s.topic, handle)
	request := poll("%DLQ%"+s.topic, 0)
	request.Group = named(s.topic + "-undertaker")
	staging.receive(request)
	letter := prod.receive(request, "a")[0]
	s.expectShown(letter.Topic.Name, "%DLQ%"+s.topic)
	s.expectShown(letter.SystemProperties.DeadLetterQueue.GetTopic(), s.topic)
	prod.ack(ok, letter.Topic.Name, request.Group.Name, handleOf(letter))
}

func apartInTransactions(s stage, prod, staging caller) {
	stream := prod.start(s.producing())
	newer := staging.start(s.producing())
	sent := prod.send(ok, s.half("a", time.Millisecond))[0]
	theirs := staging.send(ok, s.half("b", time.Millisecond))[0]
	staging.end(rmqpb.Code_INVALID_TRANSACTION_ID, s.topic, sent.TransactionId, rmqpb.TransactionResolution_ROLLBACK)
	answerCheck(s, newer, theirs)
	answerCheck(s, stream, sent)
}

func apartInLiteTopics(s stage, prod, staging caller) {
	s.Leader().CreateGroup("prod%"+s.topic, &apipb.GroupConfig{Exclusive: new(true)})
	stream := prod.start(s.consuming(rmqpb.ClientType_LITE_PUSH_CONSUMER))
	staging.start(s.consuming(rmqpb.ClientType_LITE_PUSH_CONSUMER))
	s.expectShown(s.Leader().Group("prod%"+s.topic).Config.GetLiteParent(), "prod%"+s.topic)
	prod.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "chat")
	staging.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "chat")
	prod.send(ok, s.inLite("a", "chat"))
	staging.receive(s.push(0))
	prod.receive(s.push(0), "a")

	byHeader(s.client(s.Leader(), "JAVA", "winner"), "prod").sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "chat")
	s.expectShown(stream.next().GetNotifyUnsubscribeLiteCommand().GetLiteTopic(), "chat")
}

func apartInSettings(s stage, prod, staging caller) {
	s.Leader().CreateGroup("prod%"+s.topic, &apipb.GroupConfig{Fifo: new(true)})
	if _, err := s.Leader().Admin().CreateTopic(s.Context(), &apipb.TopicRequest{
		Name: "prod%" + s.topic, Config: &apipb.TopicConfig{Type: new(apipb.TopicType_TOPIC_TYPE_FIFO)},
	}); err != nil {
		s.t.Fatal(err)
	}
	for c, fifo := range map[*caller]bool{&prod: true, &staging: false} {
		subscription := c.open().settle(s.consuming(rmqpb.ClientType_PUSH_CONSUMER)).GetSubscription()
		route, err := c.QueryRoute(c.ctx, &rmqpb.QueryRouteRequest{Topic: named(s.topic)})
		c.expect("route", route.GetStatus(), err, ok)
		assigned, err := c.QueryAssignment(c.ctx, &rmqpb.QueryAssignmentRequest{Topic: named(s.topic), Group: named(s.topic)})
		c.expect("assignment", assigned.GetStatus(), err, ok)
		s.expectShown(subscription.Group.Name, s.topic)
		s.expectShown(subscription.Subscriptions[0].Topic.Name, s.topic)
		for _, queue := range []*rmqpb.MessageQueue{route.MessageQueues[0], assigned.Assignments[0].MessageQueue} {
			if s.expectShown(queue.Topic.Name, s.topic); subscription.GetFifo() != fifo || (len(queue.AcceptMessageTypes) == 1) != fifo {
				s.t.Errorf("got %v and %v, want FIFO to be %t", subscription, queue, fifo)
			}
		}
	}
}

func apartInPresence(s stage, prod, staging caller) {
	s.Leader().CreateGroup("prod%"+s.topic, nil)
	beat, err := prod.Heartbeat(prod.ctx, &rmqpb.HeartbeatRequest{Group: named(s.topic)})
	prod.expect("heartbeat", beat.GetStatus(), err, ok)
	if clients := s.Leader().Group("prod%" + s.topic).ClientIds; len(clients) != 1 {
		s.t.Errorf("the group has the clients %q", clients)
	}
	prod.send(ok, message(s.topic, "a"))
	prod.receive(s.push(0), "a")
	s.awaitRenewalUnder("prod%", prod, "a")
	staging.unregister(s.topic)
	prod.receive(s.push(0))
	prod.unregister(s.topic)
	prod.receive(s.push(longPoll), "a")
}

func noWayOut(s stage, prod, staging caller) {
	prod.send(ok, message(s.topic, "a"), message(s.topic, "dead"))
	prod.forward(s.topic, handleOf(prod.receive(poll(s.topic, 0), "a", "dead")[1]))
	for _, name := range []string{"prod%" + s.topic, "%" + s.topic, "staging%prod%" + s.topic} {
		staging.receive(poll(name, 0))
		staging.send(ok, message(name, "planted"))
	}
	request := poll("%DLQ%prod%"+s.topic, 0)
	request.Group = named(s.topic)
	staging.receive(request)
	if next := s.Leader().Topic("prod%" + s.topic).NextOffset; next != 2 {
		s.t.Errorf("prod's topic has %d messages, not its own 2", next)
	}
	staging.send(ok, message("%DLQ%prod%"+s.topic, "planted"))
	if letters := s.Leader().DeadLetters("prod%" + s.topic); len(letters) != 1 {
		s.t.Errorf("prod has %d dead letters, not its own 1", len(letters))
	}
	// A namespace makes no name legal.
	for _, name := range []string{"", "%DLQ%", strings.Repeat("t", 120)} {
		staging.send(rmqpb.Code_ILLEGAL_TOPIC, message(name, "bad"))
	}
	request = poll(s.topic, 0)
	request.Group = named("")
	staging.startReceive(rmqpb.Code_ILLEGAL_CONSUMER_GROUP, request)()
}

func badNamespaces(s stage) {
	const refused = rmqpb.Code_BAD_REQUEST
	c := s.client(s.Follower(), "JAVA", "c")
	// With % in it, one namespace would lie inside another, or among the dead letters.
	for _, namespace := range []string{"prod%eu", "%DLQ", "a b", "*", strings.Repeat("n", 65)} {
		byHeader(c, namespace).send(refused, message(s.topic, "a"))
		byField(c, namespace).startReceive(refused, poll(s.topic, 0))()
	}
	byField(byHeader(c, "staging"), "prod").send(refused, message(s.topic, "a"))
	theirs, request := message(s.topic, "b"), poll(s.topic, 0)
	theirs.Topic.ResourceNamespace = "prod"
	c.send(refused, message(s.topic, "a"), theirs)
	request.Group.ResourceNamespace, request.MessageQueue.Topic.ResourceNamespace = "staging", "prod"
	c.startReceive(refused, request)()
}
