package parity

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// callTimeout is longer than every poll, and than RocketMQ's start on a busy machine.
const callTimeout = 3 * time.Minute

type (
	message = rmqpb.Message
	system  = rmqpb.SystemProperties
	poll    = rmqpb.ReceiveMessageRequest
)

// client makes one case's calls, and identifies itself as the Java client.
type client struct {
	rmqpb.MessagingServiceClient
	t      *testing.T
	server *server
	// A case may change these before its first call.
	id, group, namespace string
	// lastText is the status message of the last answer.
	lastText string
}

func newClient(t *testing.T, to *server) *client {
	conn, err := grpc.NewClient(to.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	name := to.newName()
	return &client{MessagingServiceClient: rmqpb.NewMessagingServiceClient(conn), t: t, server: to, id: name, group: name}
}

func (c *client) context() context.Context { return c.contextFor(callTimeout) }

func (c *client) contextFor(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	c.t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx,
		"x-mq-client-id", c.id, "x-mq-language", "JAVA", "x-mq-client-version", "5.2.2", "x-mq-namespace", c.namespace)
}

// result converts any call's return values to an answer.
func (c *client) result(reply interface{ GetStatus() *rmqpb.Status }, err error) answer {
	if err != nil {
		c.lastText = err.Error()
		return answer(status.Code(err).String())
	}
	c.lastText = reply.GetStatus().GetMessage()
	return answerOf(reply.GetStatus().GetCode())
}

// must is for a step that only prepares the case.
func (c *client) must(step string, got answer) {
	c.t.Helper()
	if got != ok {
		c.t.Fatalf("%s: got %s: %s", step, got, c.lastText)
	}
}

func (c *client) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) named(name string) *rmqpb.Resource {
	return &rmqpb.Resource{ResourceNamespace: c.namespace, Name: name}
}

func (c *client) newTopic(kind string) string {
	name := c.server.newName()
	c.check(c.server.createTopic(name, kind))
	return name
}

// topic returns a topic of a type, to send to.
func (c *client) topic(kind string) string {
	return c.server.share(kind, func() string { return c.newTopic(kind) })
}

func (c *client) message(topic string) *message {
	return &message{Topic: c.named(topic), Body: []byte("x"), SystemProperties: &system{
		MessageId: c.server.newName(), MessageType: rmqpb.MessageType_NORMAL, BodyEncoding: rmqpb.Encoding_IDENTITY,
		BornHost: "sender.example.com", BornTimestamp: timestamppb.Now(),
	}}
}

func (c *client) send(messages ...*message) (answer, []*rmqpb.SendResultEntry) {
	response, err := c.SendMessage(c.context(), &rmqpb.SendMessageRequest{Messages: messages})
	return c.result(response, err), response.GetEntries()
}

// seededTopic returns a topic with one message, which has the tag "paid" and the property a = 1.
func (c *client) seededTopic() string {
	return c.server.share("stocked", func() string {
		sent := c.message(c.newTopic("NORMAL"))
		sent.SystemProperties.Tag, sent.UserProperties = new("paid"), map[string]string{"a": "1"}
		got, _ := c.send(sent)
		c.must("send", got)
		return sent.Topic.Name
	})
}

// warmUp waits for RocketMQ to accept a send. Its first internal calls time out, and it caches that failure for
// the topic, so each attempt uses a new topic.
func warmUp(t *testing.T, of *server) {
	c := newClient(t, of)
	for end := time.Now().Add(callTimeout); ; {
		if got, _ := c.send(c.message(c.newTopic("NORMAL"))); got == ok || time.Now().After(end) {
			c.must("warm up", got)
			return
		}
	}
}

// sendSettings sends Settings on a stream that stays open. RocketMQ serves no consumer without them.
func (c *client) sendSettings(settings *rmqpb.Settings) answer {
	stream, err := c.Telemetry(c.context())
	c.check(err)
	settings.RequestTimeout = durationpb.New(3 * time.Second)
	settings.UserAgent = &rmqpb.UA{Language: rmqpb.Language_JAVA, Version: "5.2.2"}
	// Recv says why a send failed.
	_ = stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}})
	return c.result(stream.Recv())
}

// start announces a consumer, and its subscription if it has one.
func (c *client) start(kind rmqpb.ClientType, subscriptions ...*rmqpb.SubscriptionEntry) answer {
	return c.sendSettings(&rmqpb.Settings{ClientType: &kind, PubSub: &rmqpb.Settings_Subscription{
		Subscription: &rmqpb.Subscription{Group: c.named(c.group), Subscriptions: subscriptions},
	}})
}

func (c *client) startSimple() {
	c.t.Helper()
	c.check(c.server.createGroup(c.group, ""))
	c.must("start", c.start(rmqpb.ClientType_SIMPLE_CONSUMER))
}

func (c *client) poll(topic string) *poll {
	return &poll{
		Group: c.named(c.group), MessageQueue: &rmqpb.MessageQueue{Topic: c.named(topic)}, BatchSize: 32,
		FilterExpression:  &rmqpb.FilterExpression{Type: rmqpb.FilterType_TAG, Expression: "*"},
		InvisibleDuration: durationpb.New(time.Minute), LongPollingTimeout: durationpb.New(0),
	}
}

func (c *client) receive(ctx context.Context, request *poll) (got answer, messages []*message) {
	stream, err := c.ReceiveMessage(ctx, request)
	for err == nil {
		var frame *rmqpb.ReceiveMessageResponse
		if frame, err = stream.Recv(); frame.GetStatus() != nil {
			got = c.result(frame, nil)
		} else if frame.GetMessage() != nil {
			messages = append(messages, frame.GetMessage())
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return c.result(nil, err), nil
	case got == ok && len(messages) == 0:
		return empty, nil
	}
	return cmp.Or(got, "no status"), messages
}

func text(bytes int) string { return strings.Repeat("x", bytes) }
