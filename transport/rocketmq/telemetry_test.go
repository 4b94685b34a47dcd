package rocketmq

import (
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

type telemetryClient = grpc.BidiStreamingClient[rmqpb.TelemetryCommand, rmqpb.TelemetryCommand]

// handshake opens a stream, sends settings and returns the first answer.
func handshake(t *testing.T, client rmqpb.MessagingServiceClient, settings *rmqpb.Settings) (telemetryClient, *rmqpb.TelemetryCommand) {
	t.Helper()
	stream, err := client.Telemetry(callContext(t))
	check(t, err)
	check(t, stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}))
	answer, err := stream.Recv()
	check(t, err)
	return stream, answer
}

func producerSettings(language rmqpb.Language) *rmqpb.Settings {
	return &rmqpb.Settings{
		ClientType: new(rmqpb.ClientType_PRODUCER),
		UserAgent:  &rmqpb.UA{Language: language},
		PubSub:     &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{Topics: []*rmqpb.Resource{resource("orders")}}},
	}
}

func consumerSettings(clientType rmqpb.ClientType, group string) *rmqpb.Settings {
	return &rmqpb.Settings{
		ClientType: &clientType,
		PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
			Group: resource(group), LongPollingTimeout: durationpb.New(7 * time.Second),
		}},
	}
}

func curve(attempts int32, first, longest time.Duration, multiplier float32) *rmqpb.RetryPolicy {
	return &rmqpb.RetryPolicy{MaxAttempts: attempts, Strategy: &rmqpb.RetryPolicy_ExponentialBackoff{
		ExponentialBackoff: &rmqpb.ExponentialBackoff{Initial: durationpb.New(first), Max: durationpb.New(longest), Multiplier: multiplier},
	}}
}

func schedule(attempts int32, steps ...time.Duration) *rmqpb.RetryPolicy {
	list := &rmqpb.CustomizedBackoff{}
	for _, step := range steps {
		list.Next = append(list.Next, durationpb.New(step))
	}
	return &rmqpb.RetryPolicy{MaxAttempts: attempts, Strategy: &rmqpb.RetryPolicy_CustomizedBackoff{CustomizedBackoff: list}}
}

func TestProducerSettings(t *testing.T) {
	for _, c := range []struct {
		language  rmqpb.Language
		own, want *rmqpb.RetryPolicy
	}{
		{rmqpb.Language_PYTHON, nil, curve(3, 10*time.Millisecond, time.Second, 2)},
		{rmqpb.Language_GOLANG, schedule(7, time.Hour), curve(7, 10*time.Millisecond, time.Second, 2)},
		{rmqpb.Language_NODE_JS, nil, curve(3, 10*time.Second, 1000*time.Second, 2)},
	} {
		t.Run(c.language.String(), func(t *testing.T) {
			settings := producerSettings(c.language)
			settings.BackoffPolicy, settings.Metric = c.own, &rmqpb.Metric{On: true}
			_, answer := handshake(t, serve(t, &fakeBroker{}), settings)
			expectCode(t, answer.Status, rmqpb.Code_OK)
			settings.BackoffPolicy, settings.Metric = c.want, &rmqpb.Metric{}
			settings.GetPublishing().MaxBodySize, settings.GetPublishing().ValidateMessageType = limits.BodyBytes, true
			expectEqual(t, answer.GetSettings(), settings)
		})
	}
}

func TestConsumerSettings(t *testing.T) {
	for _, c := range []struct {
		clientType          rmqpb.ClientType
		groupFIFO, wantFIFO bool
		wantPoll            time.Duration
	}{
		{rmqpb.ClientType_SIMPLE_CONSUMER, false, false, 7 * time.Second},
		{rmqpb.ClientType_PUSH_CONSUMER, false, false, 20 * time.Second},
		{rmqpb.ClientType_PUSH_CONSUMER, true, true, 20 * time.Second},
		{rmqpb.ClientType_LITE_PUSH_CONSUMER, false, true, 20 * time.Second},
		{rmqpb.ClientType_LITE_SIMPLE_CONSUMER, false, true, 7 * time.Second},
	} {
		t.Run(c.clientType.String(), func(t *testing.T) {
			group := &apipb.GroupConfig{MaxAttempts: new(uint32(5)), BackoffMs: []int64{1500}, Fifo: &c.groupFIFO, LiteQuota: new(uint32(2000))}
			_, answer := handshake(t, serve(t, &fakeBroker{group: group}), consumerSettings(c.clientType, "billing"))
			expectCode(t, answer.Status, rmqpb.Code_OK)
			expectEqual(t, answer.GetSettings(), &rmqpb.Settings{
				ClientType: &c.clientType, Metric: &rmqpb.Metric{}, BackoffPolicy: schedule(5, 1500*time.Millisecond),
				PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
					Group: resource("billing"), Fifo: &c.wantFIFO, ReceiveBatchSize: new(int32(32)), LongPollingTimeout: durationpb.New(c.wantPoll),
					LiteSubscriptionQuota: new(int32(2000)), MaxLiteTopicSize: new(int32(64)),
				}},
			})
		})
	}
}

func TestConsumerPolicy(t *testing.T) {
	const ms, second = time.Millisecond, time.Second
	for _, c := range []struct {
		name     string
		language rmqpb.Language
		steps    []int64
		want     *rmqpb.RetryPolicy
	}{
		{"Java gets the list", rmqpb.Language_JAVA, []int64{250, 1500}, schedule(4, 250*ms, 1500*ms)},
		{"Python gets whole seconds", rmqpb.Language_PYTHON, []int64{250, 1500, 3000}, schedule(4, second, 2*second, 3*second)},
		{"never an empty list", rmqpb.Language_GOLANG, nil, schedule(4, second)},
		{"no step is an illegal invisible time", rmqpb.Language_RUST, []int64{86_400_000}, schedule(4, 12*time.Hour)},
		{"Node gets a curve, in its own unit", rmqpb.Language_NODE_JS, []int64{100, 500, 900, 900}, curve(4, 100*second, 900*second, 3)},
		{"Node with one step", rmqpb.Language_NODE_JS, []int64{100}, curve(4, 100*second, 100*second, 1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			expectEqual(t, consumerPolicy(&apipb.GroupConfig{MaxAttempts: new(uint32(4)), BackoffMs: c.steps}, clients.Identify(c.language.String(), "").Traits), c.want)
		})
	}
}

func TestRefusedSettings(t *testing.T) {
	for name, c := range map[string]struct {
		settings *rmqpb.Settings
		want     rmqpb.Code
	}{
		"empty":           {&rmqpb.Settings{}, rmqpb.Code_UNRECOGNIZED_CLIENT_TYPE},
		"unknown type":    {consumerSettings(99, "billing"), rmqpb.Code_UNRECOGNIZED_CLIENT_TYPE},
		"no subscription": {&rmqpb.Settings{ClientType: new(rmqpb.ClientType_PUSH_CONSUMER)}, rmqpb.Code_ILLEGAL_CONSUMER_GROUP},
		"unknown group":   {consumerSettings(rmqpb.ClientType_PUSH_CONSUMER, "billing"), rmqpb.Code_CONSUMER_GROUP_NOT_FOUND},
	} {
		t.Run(name, func(t *testing.T) {
			_, answer := handshake(t, serve(t, &fakeBroker{groupErrs: []error{fault.New(apipb.Code_GROUP_NOT_FOUND, "none")}}), c.settings)
			expectCode(t, answer.Status, c.want)
			if answer.Command != nil {
				t.Errorf("a refusal came with %v", answer.Command)
			}
		})
	}
}

func TestSettingsWaitOutAnElection(t *testing.T) {
	noLeader := fault.New(apipb.Code_UNAVAILABLE, "no leader")
	broker := &fakeBroker{groupErrs: []error{noLeader, noLeader}, group: &apipb.GroupConfig{Fifo: new(true)}}
	_, answer := handshake(t, serve(t, broker), consumerSettings(rmqpb.ClientType_PUSH_CONSUMER, "billing"))
	if !answer.GetSettings().GetSubscription().GetFifo() {
		t.Errorf("got %v, want the group's own settings", answer)
	}
}

func TestNodeHearsItsSettingsAgain(t *testing.T) {
	stream, first := handshake(t, serve(t, &fakeBroker{}), producerSettings(rmqpb.Language_NODE_JS))
	again, err := stream.Recv()
	check(t, err)
	expectEqual(t, again, first)
}

func TestTelemetryEndsWithoutAnError(t *testing.T) {
	for name, end := range map[string]func(fakeServer, telemetryClient){
		"client leaves": func(_ fakeServer, stream telemetryClient) { _ = stream.CloseSend() },
		"server stops": func(server fakeServer, _ telemetryClient) {
			server.service.Close()
			server.server.GracefulStop()
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, &fakeBroker{})
			stream, err := server.Telemetry(callContext(t))
			check(t, err)
			// Like the Rust client, send nothing until the headers are here.
			_, err = stream.Header()
			check(t, err)
			check(t, stream.Send(&rmqpb.TelemetryCommand{}))
			end(server, stream)
			if command, err := stream.Recv(); !errors.Is(err, io.EOF) {
				t.Errorf("got %v and %v, want a clean end", command, err)
			}
		})
	}
}
