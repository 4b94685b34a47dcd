package rocketmq_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// These let a test act as one of the official clients, on a real cluster.

const (
	ok       = rmqpb.Code_OK
	longPoll = limits.LongestPoll
)

// stage is one test's part of a shared cluster: a topic, and a group of its name.
type stage struct {
	*nodetest.Cluster
	t     *testing.T
	topic string
}

// client connects to a node. Its id is its own among all the tests.
func (s stage) client(node *nodetest.Node, language, name string) caller {
	c := connect(s.t, node.Address, insecure.NewCredentials())
	c.ctx = metadata.NewOutgoingContext(c.ctx, metadata.Pairs("x-mq-client-id", s.topic+"@"+name, "x-mq-language", language))
	return c
}

func (s stage) create(topicType apipb.TopicType) {
	s.t.Helper()
	if _, err := s.Leader().Admin().CreateTopic(s.Context(), &apipb.TopicRequest{Name: s.topic, Config: &apipb.TopicConfig{Type: &topicType}}); err != nil {
		s.t.Fatal(err)
	}
}

func (s stage) producing() *rmqpb.Settings {
	return &rmqpb.Settings{
		ClientType: new(rmqpb.ClientType_PRODUCER),
		PubSub:     &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{Topics: []*rmqpb.Resource{named(s.topic)}}},
	}
}

func (s stage) consuming(clientType rmqpb.ClientType) *rmqpb.Settings {
	return &rmqpb.Settings{ClientType: &clientType, PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
		Group: named(s.topic), Subscriptions: []*rmqpb.SubscriptionEntry{{Topic: named(s.topic)}},
	}}}
}

func (s stage) push(wait time.Duration) *rmqpb.ReceiveMessageRequest {
	request := poll(s.topic, wait)
	request.AutoRenew, request.InvisibleDuration = true, nil
	return request
}

func (s stage) inGroup(id, group string) *rmqpb.Message {
	sent := message(s.topic, id)
	sent.SystemProperties.MessageType, sent.SystemProperties.MessageGroup = rmqpb.MessageType_FIFO, &group
	return sent
}

func (s stage) inLite(id, liteTopic string) *rmqpb.Message {
	sent := message(s.topic, id)
	sent.SystemProperties.MessageType, sent.SystemProperties.LiteTopic = rmqpb.MessageType_LITE, &liteTopic
	return sent
}

func (s stage) half(id string, checkAfter time.Duration) *rmqpb.Message {
	sent := message(s.topic, id)
	sent.SystemProperties.MessageType = rmqpb.MessageType_TRANSACTION
	sent.SystemProperties.OrphanedTransactionRecoveryDuration = durationpb.New(checkAfter)
	return sent
}

// awaitRenewal polls again, as a push consumer does once it has a reply, and waits
// until its first, short lease has been renewed.
func (s stage) awaitRenewal(holder caller, id string) {
	s.t.Helper()
	s.awaitRenewalUnder("", holder, id)
}

func (s stage) awaitRenewalUnder(prefix string, holder caller, id string) {
	s.t.Helper()
	holder.receive(s.push(0))
	s.Eventually(func() error {
		list, err := s.Leader().Admin().FindMessages(s.Context(), &apipb.FindRequest{Topic: prefix + s.topic, MessageId: id})
		if err != nil || len(list.Found) != 1 || len(list.Found[0].Fates) != 1 {
			return cmp.Or(err, fmt.Errorf("found %v", list))
		}
		delivery := list.Found[0].Fates[0]
		if short := delivery.NextVisibleMs != nil && *delivery.NextVisibleMs < s.Now().Add(time.Minute).UnixMilli(); short || delivery.State != apipb.GroupState_GROUP_STATE_IN_FLIGHT {
			return fmt.Errorf("the lease of %s has not been renewed: %v", id, delivery)
		}
		return nil
	})
}

func (s stage) expectAttempt(received *rmqpb.Message, want int32) {
	s.t.Helper()
	if got := received.SystemProperties.GetDeliveryAttempt(); got != want {
		s.t.Fatalf("%s came on attempt %d, want %d", received.SystemProperties.MessageId, got, want)
	}
}

// telemetry is a client's end of its stream.
type telemetry struct {
	grpc.BidiStreamingClient[rmqpb.TelemetryCommand, rmqpb.TelemetryCommand]
	caller caller
	// cut breaks the stream, as the end of the client's process would.
	cut context.CancelFunc
}

// open waits only for the stream's headers.
func (c caller) open() telemetry {
	c.t.Helper()
	ctx, cut := context.WithCancel(c.ctx)
	stream, err := c.Telemetry(ctx)
	if err == nil {
		_, err = stream.Header()
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return telemetry{stream, c, cut}
}

func (c caller) start(settings *rmqpb.Settings) telemetry {
	c.t.Helper()
	stream := c.open()
	stream.settle(settings)
	return stream
}

func (s telemetry) settle(settings *rmqpb.Settings) *rmqpb.Settings {
	s.caller.t.Helper()
	if err := s.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}); err != nil {
		s.caller.t.Fatal(err)
	}
	answer := s.next()
	if answer.GetSettings() == nil {
		s.caller.t.Fatalf("got %v, want Settings", answer)
	}
	return answer.GetSettings()
}

func (s telemetry) next() *rmqpb.TelemetryCommand {
	s.caller.t.Helper()
	command, err := s.Recv()
	s.caller.expect("read the stream", command.GetStatus(), err, ok)
	return command
}

// within gives the client's calls a deadline.
func (c caller) within(deadline time.Duration) caller {
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(c.ctx, deadline)
	c.t.Cleanup(cancel)
	return c
}

// end leaves the source unset, as the Go client does.
func (c caller) end(want rmqpb.Code, topic, id string, resolution rmqpb.TransactionResolution) {
	c.t.Helper()
	response, err := c.EndTransaction(c.ctx, &rmqpb.EndTransactionRequest{Topic: named(topic), TransactionId: id, Resolution: resolution})
	c.expect(fmt.Sprintf("end %q with %v", id, resolution), response.GetStatus(), err, want)
}

func (c caller) sync(topic string, action rmqpb.LiteSubscriptionAction, option *rmqpb.OffsetOption, names ...string) {
	c.t.Helper()
	response, err := c.SyncLiteSubscription(c.ctx, &rmqpb.SyncLiteSubscriptionRequest{
		Topic: named(topic), Group: named(topic), Action: action, OffsetOption: option, LiteTopicSet: names,
	})
	c.expect(fmt.Sprintf("%v of %q", action, names), response.GetStatus(), err, ok)
}

func (c caller) suspend(topic, handle string, pause time.Duration) {
	c.t.Helper()
	response, err := c.ChangeInvisibleDuration(c.ctx, &rmqpb.ChangeInvisibleDurationRequest{
		Topic: named(topic), Group: named(topic), ReceiptHandle: handle, InvisibleDuration: durationpb.New(pause), Suspend: new(true),
	})
	c.expect("suspend", response.GetStatus(), err, ok)
}

func (c caller) forward(topic, handle string) {
	c.t.Helper()
	response, err := c.ForwardMessageToDeadLetterQueue(c.ctx, &rmqpb.ForwardMessageToDeadLetterQueueRequest{
		Topic: named(topic), Group: named(topic), ReceiptHandle: handle,
	})
	c.expect(fmt.Sprintf("forward %q", handle), response.GetStatus(), err, ok)
}

func (c caller) unregister(group string) {
	c.t.Helper()
	response, err := c.NotifyClientTermination(c.ctx, &rmqpb.NotifyClientTerminationRequest{Group: named(group)})
	c.expect("unregister", response.GetStatus(), err, ok)
}
