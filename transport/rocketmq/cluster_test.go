package rocketmq_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// caller speaks raw gRPC to one node of a real cluster. A gRPC error fails the
// test, since every refusal belongs in the response.
type caller struct {
	rmqpb.MessagingServiceClient
	t    *testing.T
	ctx  context.Context
	conn *grpc.ClientConn
}

func connect(t *testing.T, address string, with credentials.TransportCredentials) caller {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(with))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return caller{rmqpb.NewMessagingServiceClient(conn), t, metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", "test"), conn}
}

func (c caller) expect(what string, got *rmqpb.Status, err error, want rmqpb.Code) {
	c.t.Helper()
	if err != nil || got.GetCode() != want {
		c.t.Fatalf("%s: got status %v and error %v, want %v", what, got, err, want)
	}
}

func (c caller) send(want rmqpb.Code, messages ...*rmqpb.Message) []*rmqpb.SendResultEntry {
	c.t.Helper()
	response, err := c.SendMessage(c.ctx, &rmqpb.SendMessageRequest{Messages: messages})
	c.expect("send", response.GetStatus(), err, want)
	return response.Entries
}

// startReceive returns once the poll is on its way. The result waits for its end.
func (c caller) startReceive(want rmqpb.Code, request *rmqpb.ReceiveMessageRequest) func() []*rmqpb.Message {
	c.t.Helper()
	stream, err := c.ReceiveMessage(c.ctx, request)
	if err != nil {
		c.t.Fatal(err)
	}
	return func() (messages []*rmqpb.Message) {
		c.t.Helper()
		frame, err := stream.Recv()
		c.expect("receive", frame.GetStatus(), err, want)
		for err == nil {
			if frame, err = stream.Recv(); frame.GetMessage() != nil {
				messages = append(messages, frame.GetMessage())
			}
		}
		if !errors.Is(err, io.EOF) {
			c.t.Fatal(err)
		}
		return messages
	}
}

// receive checks that a poll brings exactly the messages with these ids.
func (c caller) receive(request *rmqpb.ReceiveMessageRequest, ids ...string) []*rmqpb.Message {
	c.t.Helper()
	messages := c.startReceive(rmqpb.Code_OK, request)()
	expectIDs(c.t, messages, ids...)
	return messages
}

func (c caller) ack(want rmqpb.Code, topic, group string, handles ...string) {
	c.t.Helper()
	request := &rmqpb.AckMessageRequest{Topic: named(topic), Group: named(group)}
	for _, handle := range handles {
		request.Entries = append(request.Entries, &rmqpb.AckMessageEntry{ReceiptHandle: handle})
	}
	response, err := c.AckMessage(c.ctx, request)
	c.expect(fmt.Sprintf("ack %q in %s for %s", handles, topic, group), response.GetStatus(), err, want)
}

func (c caller) change(want rmqpb.Code, topic, group, handle string, invisible time.Duration) {
	c.t.Helper()
	response, err := c.ChangeInvisibleDuration(c.ctx, &rmqpb.ChangeInvisibleDurationRequest{
		Topic: named(topic), Group: named(group), ReceiptHandle: handle, InvisibleDuration: durationpb.New(invisible),
	})
	c.expect(fmt.Sprintf("change %q in %s for %s", handle, topic, group), response.GetStatus(), err, want)
}

func expectIDs(t *testing.T, messages []*rmqpb.Message, want ...string) {
	t.Helper()
	var got []string
	for _, message := range messages {
		got = append(got, message.SystemProperties.MessageId)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("received %q, want %q", got, want)
	}
}

func named(name string) *rmqpb.Resource { return &rmqpb.Resource{Name: name} }

func message(topic, id string) *rmqpb.Message {
	return &rmqpb.Message{Topic: named(topic), Body: []byte("body"), SystemProperties: &rmqpb.SystemProperties{MessageId: id}}
}

// poll is by a group of the topic's name.
func poll(topic string, wait time.Duration) *rmqpb.ReceiveMessageRequest {
	return &rmqpb.ReceiveMessageRequest{
		Group: named(topic), MessageQueue: &rmqpb.MessageQueue{Topic: named(topic)}, BatchSize: 32,
		InvisibleDuration: durationpb.New(time.Hour), LongPollingTimeout: durationpb.New(wait),
	}
}

func handleOf(message *rmqpb.Message) string { return message.SystemProperties.GetReceiptHandle() }

// TestLongCluster runs each case through the leader in plaintext and through a
// follower over TLS, on one cluster, which must outlive all the bad input.
func TestLongCluster(t *testing.T) {
	cluster := nodetest.Start(t, 3)
	for _, way := range []struct {
		name, address string
		with          credentials.TransportCredentials
	}{
		{"leader", cluster.Leader().Address, insecure.NewCredentials()},
		{"follower", cluster.Follower().Address, credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})},
	} {
		for name, run := range map[string]func(c caller, topic string){
			"bad-sends": badSends, "bad-receives": badReceives, "bad-handles": badHandles, "bad-frames": badFrames,
			"long-polls": longPolls, "repeated-send": repeatedSend, "largest-body": largestBody,
		} {
			topic := way.name + "-" + name
			t.Run(topic, func(t *testing.T) { run(connect(t, way.address, way.with), topic) })
		}
	}

	t.Run("a handle works on any node", func(t *testing.T) {
		var nodes []caller
		for _, node := range cluster.Nodes {
			nodes = append(nodes, connect(t, node.Address, insecure.NewCredentials()))
		}
		nodes[0].send(rmqpb.Code_OK, message("roaming", "a"))
		handle := handleOf(nodes[1].receive(poll("roaming", 0), "a")[0])
		nodes[2].change(rmqpb.Code_OK, "roaming", "roaming", handle, time.Hour)
		for _, node := range nodes {
			node.ack(rmqpb.Code_OK, "roaming", "roaming", handle)
		}
	})

	t.Run("every node gives the same route", func(t *testing.T) {
		var members []string
		for _, node := range cluster.Nodes {
			members = append(members, node.Address)
		}
		var routes [][]string
		for _, address := range members {
			c := connect(t, address, insecure.NewCredentials())
			response, err := c.QueryRoute(metadata.AppendToOutgoingContext(c.ctx, "x-mq-language", "JAVA"), &rmqpb.QueryRouteRequest{Topic: named("routed")})
			c.expect("route", response.GetStatus(), err, rmqpb.Code_OK)
			var listed []string
			for _, member := range response.MessageQueues[0].Broker.Endpoints.Addresses {
				listed = append(listed, net.JoinHostPort(member.Host, strconv.Itoa(int(member.Port))))
			}
			routes = append(routes, listed)
			if !slices.Equal(listed, routes[0]) || !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(members))) {
				t.Fatalf("got routes %v, want each to be %v in one order", routes, members)
			}
		}
	})
}

func badSends(c caller, topic string) {
	type sent = rmqpb.Message
	for _, bad := range []struct {
		name  string
		spoil func(*sent)
		want  rmqpb.Code
	}{
		{"empty body", func(m *sent) { m.Body = nil }, rmqpb.Code_MESSAGE_BODY_EMPTY},
		{"large body", func(m *sent) { m.Body = make([]byte, limits.BodyBytes+1) }, rmqpb.Code_MESSAGE_BODY_TOO_LARGE},
		{"no id", func(m *sent) { m.SystemProperties.MessageId = "" }, rmqpb.Code_ILLEGAL_MESSAGE_ID},
		{"bar in tag", func(m *sent) { m.SystemProperties.Tag = new("a|b") }, rmqpb.Code_ILLEGAL_MESSAGE_TAG},
		{"blank key", func(m *sent) { m.SystemProperties.Keys = []string{" "} }, rmqpb.Code_ILLEGAL_MESSAGE_KEY},
		{"long message group", func(m *sent) { m.SystemProperties.MessageGroup = new(strings.Repeat("g", 64)) }, rmqpb.Code_ILLEGAL_MESSAGE_GROUP},
		{"reserved property", func(m *sent) { m.UserProperties = map[string]string{"TAGS": "x"} }, rmqpb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY},
		{"large properties", func(m *sent) { m.UserProperties = map[string]string{"k": strings.Repeat("v", limits.PropertyBytes)} }, rmqpb.Code_MESSAGE_PROPERTIES_TOO_LARGE},
		{"due past max-delay", func(m *sent) { m.SystemProperties.DeliveryTimestamp = timestamppb.New(time.Now().AddDate(11, 0, 0)) }, rmqpb.Code_ILLEGAL_DELIVERY_TIME},
		{"due in 9999", func(m *sent) { m.SystemProperties.DeliveryTimestamp = &timestamppb.Timestamp{Seconds: 253402300799} }, rmqpb.Code_ILLEGAL_DELIVERY_TIME},
		{"ordered and delayed", func(m *sent) {
			m.SystemProperties.MessageGroup, m.SystemProperties.DeliveryTimestamp = new("g"), timestamppb.Now()
		}, rmqpb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE},
	} {
		c.t.Log(bad.name)
		spoilt := message(topic, "bad")
		bad.spoil(spoilt)
		c.send(bad.want, message(topic, "beside the bad one"), spoilt)
	}
	for _, name := range []string{"", "a b", "../up", strings.Repeat("t", limits.TopicNameBytes+1)} {
		c.send(rmqpb.Code_ILLEGAL_TOPIC, message(name, "bad"))
		route, err := c.QueryRoute(c.ctx, &rmqpb.QueryRouteRequest{Topic: named(name)})
		c.expect("route", route.GetStatus(), err, rmqpb.Code_ILLEGAL_TOPIC)
	}
	heavy := []*rmqpb.Message{message(topic, "1"), message(topic, "2"), message(topic, "3")}
	for _, one := range heavy {
		one.Body = make([]byte, limits.RequestBytes/3+1)
	}
	c.send(rmqpb.Code_PAYLOAD_TOO_LARGE, heavy...)

	c.send(rmqpb.Code_OK, message(topic, "good"))
	c.receive(poll(topic, 0), "good")
}

func badReceives(c caller, topic string) {
	type request = rmqpb.ReceiveMessageRequest
	c.send(rmqpb.Code_OK, message(topic, "a"))
	for _, bad := range []struct {
		spoil func(*request)
		want  rmqpb.Code
	}{
		{func(r *request) { r.Group = nil }, rmqpb.Code_ILLEGAL_CONSUMER_GROUP},
		{func(r *request) { r.Group.Name = "a/b" }, rmqpb.Code_ILLEGAL_CONSUMER_GROUP},
		{func(r *request) { r.MessageQueue = nil }, rmqpb.Code_ILLEGAL_TOPIC},
		{func(r *request) { r.InvisibleDuration = durationpb.New(limits.ShortestInvisible / 2) }, rmqpb.Code_ILLEGAL_INVISIBLE_TIME},
		{func(r *request) { r.InvisibleDuration = durationpb.New(limits.LongestInvisible + time.Millisecond) }, rmqpb.Code_ILLEGAL_INVISIBLE_TIME},
		{func(r *request) { r.LongPollingTimeout = &durationpb.Duration{Seconds: 1, Nanos: -1} }, rmqpb.Code_ILLEGAL_POLLING_TIME},
		{func(r *request) { r.FilterExpression = &rmqpb.FilterExpression{Expression: "a|b"} }, rmqpb.Code_ILLEGAL_FILTER_EXPRESSION},
	} {
		spoilt := poll(topic, 0)
		bad.spoil(spoilt)
		expectIDs(c.t, c.startReceive(bad.want, spoilt)())
	}
	if got := c.receive(poll(topic, 0), "a")[0].SystemProperties.GetDeliveryAttempt(); got != 1 {
		c.t.Errorf("got attempt %d, want refused polls to spend none", got)
	}
}

func badHandles(c caller, topic string) {
	const invalid = rmqpb.Code_INVALID_RECEIPT_HANDLE
	other := topic + "-other"
	lease := func(from, group string) string {
		request := poll(from, 0)
		request.Group = named(group)
		return handleOf(c.receive(request, "a")[0])
	}
	c.send(rmqpb.Code_OK, message(topic, "a"))
	c.send(rmqpb.Code_OK, message(other, "a"))
	timer := message(topic, "timer")
	timer.SystemProperties.DeliveryTimestamp = timestamppb.New(time.Now().Add(time.Hour))
	genuine := lease(topic, topic)
	bad := []string{
		"", "nonsense", genuine[:len(genuine)-1], genuine + "A", strings.Repeat(genuine, 50),
		lease(topic, other), lease(other, topic), c.send(rmqpb.Code_OK, timer)[0].RecallHandle,
	}
	for i := range len(genuine) {
		forged := []byte(genuine)
		if forged[i] = 'A'; genuine[i] == 'A' {
			forged[i] = 'B'
		}
		bad = append(bad, string(forged))
	}
	for _, handle := range bad {
		c.ack(invalid, topic, topic, handle)
		c.change(invalid, topic, topic, handle, 0)
	}
	c.ack(invalid, topic+"-unknown", topic, genuine)
	c.ack(invalid, topic, topic+"-unknown", genuine)
	c.change(rmqpb.Code_ILLEGAL_INVISIBLE_TIME, topic, topic, genuine, limits.LongestInvisible+time.Millisecond)

	// None of that ended the lease or acked the message.
	c.receive(poll(topic, 0))
	c.change(rmqpb.Code_OK, topic, topic, genuine, 0)
	again := handleOf(c.receive(poll(topic, time.Minute), "a")[0])
	c.ack(rmqpb.Code_MULTIPLE_RESULTS, topic, topic, "nonsense", again)
	c.ack(rmqpb.Code_OK, topic, topic, again)
}

func badFrames(c caller, topic string) {
	// An Empty carries any bytes as unknown fields.
	frame := func(data []byte) *emptypb.Empty {
		carrier := &emptypb.Empty{}
		carrier.ProtoReflect().SetUnknown(data)
		return carrier
	}
	var methods []string
	for _, method := range rmqpb.MessagingService_ServiceDesc.Methods {
		methods = append(methods, method.MethodName)
	}
	for _, stream := range rmqpb.MessagingService_ServiceDesc.Streams {
		methods = append(methods, stream.StreamName)
	}
	for _, method := range methods {
		path := "/" + rmqpb.MessagingService_ServiceDesc.ServiceName + "/" + method
		for _, garbage := range []string{"\x0a\x7f", "\xff\xff\xff", "\x0a\xff\xff\xff\xff\xff\xff\xff\xff\x7f", "\x00\x00"} {
			if err := c.conn.Invoke(c.ctx, path, frame([]byte(garbage)), &emptypb.Empty{}); status.Code(err) != codes.Internal || !strings.Contains(err.Error(), "unmarshal") {
				c.t.Errorf("%s of %q: got %v, want a failure to unmarshal", method, garbage, err)
			}
		}
		if method != "Telemetry" { // It has no answer to an empty command.
			if err := c.conn.Invoke(c.ctx, path, frame(nil), &emptypb.Empty{}); err != nil {
				c.t.Errorf("%s of nothing: got %v, want an answer", method, err)
			}
		}
	}

	// A stored string that is not UTF-8 would make every consumer drop its batch.
	const marker = "TEXT"
	for _, put := range []func(*rmqpb.Message){
		func(m *rmqpb.Message) { m.SystemProperties.MessageId = marker },
		func(m *rmqpb.Message) { m.SystemProperties.Tag = new(marker) },
		func(m *rmqpb.Message) { m.SystemProperties.Keys = []string{marker} },
		func(m *rmqpb.Message) { m.SystemProperties.MessageGroup = new(marker) },
		func(m *rmqpb.Message) { m.SystemProperties.BornHost = marker },
		func(m *rmqpb.Message) { m.SystemProperties.TraceContext = new(marker) },
		func(m *rmqpb.Message) { m.UserProperties = map[string]string{marker: "v"} },
		func(m *rmqpb.Message) { m.UserProperties = map[string]string{"k": marker} },
	} {
		spoilt := message(topic, "bad")
		put(spoilt)
		data, _ := (&rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{spoilt}}).MarshalVT()
		var response rmqpb.SendMessageResponse
		err := c.conn.Invoke(c.ctx, rmqpb.MessagingService_SendMessage_FullMethodName, frame(bytes.Replace(data, []byte(marker), []byte("a\xff\xfez"), 1)), &response)
		if err != nil || response.GetStatus().GetCode()/10000 != 4 {
			c.t.Errorf("%v with its %s spoilt: got %v and error %v, want a refusal", spoilt, marker, response.Status, err)
		}
	}

	c.send(rmqpb.Code_OK, message(topic, "good"))
	c.receive(poll(topic, 0), "good")
}

func longPolls(c caller, topic string) {
	const wait = 300 * time.Millisecond
	started := time.Now()
	c.receive(poll(topic, wait))
	if took := time.Since(started); took < wait {
		c.t.Errorf("an empty poll of %v ended after %v", wait, took)
	}

	waiting := c.startReceive(rmqpb.Code_OK, poll(topic, limits.LongestPoll))
	c.receive(poll(topic, wait)) // Lets the other poll start to wait.
	c.send(rmqpb.Code_OK, message(topic, "sent"))
	expectIDs(c.t, waiting(), "sent")

	timer, due := message(topic, "timer"), time.Now().Add(wait+999*time.Microsecond)
	timer.SystemProperties.DeliveryTimestamp = timestamppb.New(due)
	c.send(rmqpb.Code_OK, timer)
	c.receive(poll(topic, limits.LongestPoll), "timer")
	if early := time.Until(due); early > 0 {
		c.t.Errorf("a timer arrived %v early", early)
	}

	// Rust's deadline is its poll time, and Go gives a deadline alone. Both need
	// an answer before it.
	const deadline = 3 * time.Second
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(c.ctx, deadline)
	defer cancel()
	rust, golang := poll(topic, deadline), poll(topic, 0)
	golang.LongPollingTimeout = nil
	waiting = c.startReceive(rmqpb.Code_OK, rust)
	c.receive(golang)
	expectIDs(c.t, waiting())
}

func repeatedSend(c caller, topic string) {
	timer := message(topic, "timer")
	timer.SystemProperties.DeliveryTimestamp = timestamppb.New(time.Now().Add(time.Hour))
	batch := []*rmqpb.Message{message(topic, "a"), message(topic, "b"), timer}
	first, second := c.send(rmqpb.Code_OK, batch...), c.send(rmqpb.Code_OK, batch...)
	if fmt.Sprint(first) != fmt.Sprint(second) || first[1].Offset != 1 || first[2].RecallHandle == "" {
		c.t.Errorf("got receipts %v and then %v, want the same, with offsets and a recall handle", first, second)
	}
	c.receive(poll(topic, 0), "a", "b")
}

// largestBody is of the largest message for the 4 MiB frame that a client reads by default, give or take its labels.
func largestBody(c caller, topic string) {
	sent := message(topic, "a")
	sent.Body = bytes.Repeat([]byte{0xfe}, limits.SmallFrameBytes-limits.PropertyBytes-100)
	sent.UserProperties = map[string]string{"k": strings.Repeat("v", limits.PropertyBytes-1)}
	c.send(rmqpb.Code_OK, sent)
	if !bytes.Equal(c.receive(poll(topic, 0), "a")[0].Body, sent.Body) {
		c.t.Error("the body changed")
	}
}
