package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// timeout ends a test that would otherwise hang.
const timeout = 60 * time.Second

// fakeBroker records requests and gives set answers.
type fakeBroker struct {
	err        error
	receipts   []*apipb.Receipt
	deliveries []*apipb.Delivery
	tooLarge   []*apipb.TooLarge
	results    []*apipb.Fault
	cancelled  []*apipb.Cancelled
	topicType  apipb.TopicType
	group      *apipb.GroupConfig
	members    []string

	mu         sync.Mutex
	groupErrs  []error
	syncErrs   []error
	tieErrs    []error
	requests   []proto.Message
	subscribed []*apipb.ReceiveRequest
	lastStart  time.Time
}

func (b *fakeBroker) record(request proto.Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requests = append(b.requests, request)
	return b.err
}

// expect checks that the broker got just these requests.
func (b *fakeBroker) expect(t *testing.T, want ...proto.Message) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.requests) != len(want) {
		t.Fatalf("the broker got %v, want %v", b.requests, want)
	}
	for i := range want {
		expectEqual(t, b.requests[i], want[i])
	}
}

func (b *fakeBroker) Send(_ context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	return &apipb.SendResponse{Receipts: b.receipts}, b.record(request)
}

func (b *fakeBroker) Receive(_ context.Context, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	return &apipb.ReceiveResponse{Deliveries: b.deliveries, TooLarge: b.tooLarge}, b.record(request)
}

func (b *fakeBroker) Tie(_ context.Context, request *apipb.ReceiveRequest) error {
	err := b.next(&b.tieErrs)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.subscribed = append(b.subscribed, request)
	}
	return err
}

func (b *fakeBroker) Ack(_ context.Context, request *apipb.AckRequest) (*apipb.AckResponse, error) {
	return &apipb.AckResponse{Results: b.results}, b.record(request)
}

func (b *fakeBroker) ChangeInvisible(_ context.Context, request *apipb.ChangeInvisibleRequest) (*apipb.Empty, error) {
	return &apipb.Empty{}, b.record(request)
}

func (b *fakeBroker) Delivered(request *apipb.AckRequest) { _ = b.record(request) }

// Undelivered records its request inside another, to tell it from Delivered's.
func (b *fakeBroker) Undelivered(request *apipb.AckRequest) { _ = b.record(undelivered(request)) }

func undelivered(request *apipb.AckRequest) proto.Message {
	wrapped, _ := anypb.New(request)
	return wrapped
}

func (b *fakeBroker) DeadLetter(_ context.Context, request *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	return &apipb.Empty{}, b.record(request)
}

func (b *fakeBroker) EndTransaction(_ context.Context, request *apipb.EndTransactionRequest) (*apipb.Transaction, error) {
	return &apipb.Transaction{}, b.record(request)
}

func (b *fakeBroker) SyncLite(_ context.Context, request *apipb.SyncLiteRequest) (*apipb.Empty, error) {
	return &apipb.Empty{}, cmp.Or(b.record(request), b.next(&b.syncErrs))
}

func (b *fakeBroker) Presence(_ context.Context, request *apipb.Presence) (*apipb.Empty, error) {
	return &apipb.Empty{}, b.record(request)
}

func (b *fakeBroker) Arrive(context.Context, string) {}

func (b *fakeBroker) TopicType(context.Context, string) (apipb.TopicType, error) {
	return b.topicType, b.err
}

func (b *fakeBroker) GroupConfig(context.Context, string) (*apipb.GroupConfig, error) {
	return b.group, b.next(&b.groupErrs)
}

// next takes the first of a list of errors, if there is one.
func (b *fakeBroker) next(errs *[]error) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(*errs) > 0 {
		err, *errs = (*errs)[0], (*errs)[1:]
	}
	return err
}

func (b *fakeBroker) Members() []*apipb.Member {
	var members []*apipb.Member
	for _, address := range b.members {
		members = append(members, &apipb.Member{Address: address})
	}
	return members
}

// fakeServer is the service over real gRPC, in front of a fakeBroker.
type fakeServer struct {
	rmqpb.MessagingServiceClient
	service *Service
	server  *grpc.Server
	address string
}

func serve(t *testing.T, broker *fakeBroker) fakeServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer(grpc.ForceServerCodecV2(grpcx.Codec))
	service := Register(server, Config{Broker: broker, Streams: NewStreams()})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	t.Cleanup(service.Close)
	address := listener.Addr().String()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return fakeServer{rmqpb.NewMessagingServiceClient(conn), service, server, address}
}

// callContext carries the given headers, as name and value.
func callContext(t *testing.T, headers ...string) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, headers...)
}

// incoming is the context of a call from a client, for a test without gRPC.
func incoming(t *testing.T, clientID string, headers ...string) context.Context {
	return metadata.NewIncomingContext(t.Context(), metadata.Pairs(append(headers, clientIDHeader, clientID)...))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectEqual(t *testing.T, got, want proto.Message) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func expectCode(t *testing.T, status *rmqpb.Status, want rmqpb.Code) {
	t.Helper()
	if status.GetCode() != want {
		t.Fatalf("got status %v, want %v", status, want)
	}
	if want != rmqpb.Code_OK && status.Message == "" {
		t.Errorf("status %v has no message", want)
	}
}

func resource(name string) *rmqpb.Resource { return &rmqpb.Resource{Name: name} }

func plainMessage(topic, id string) *rmqpb.Message {
	return &rmqpb.Message{
		Topic:            resource(topic),
		Body:             []byte("body of " + id),
		SystemProperties: &rmqpb.SystemProperties{MessageId: id},
	}
}

func simplePoll(topic, group string, wait time.Duration) *rmqpb.ReceiveMessageRequest {
	return &rmqpb.ReceiveMessageRequest{
		Group:              resource(group),
		MessageQueue:       &rmqpb.MessageQueue{Topic: resource(topic)},
		BatchSize:          32,
		InvisibleDuration:  durationpb.New(time.Hour),
		LongPollingTimeout: durationpb.New(wait),
	}
}

// receiveFrames reads a receive's stream to its end.
func receiveFrames(ctx context.Context, client rmqpb.MessagingServiceClient, request *rmqpb.ReceiveMessageRequest) ([]*rmqpb.ReceiveMessageResponse, error) {
	stream, err := client.ReceiveMessage(ctx, request)
	if err != nil {
		return nil, err
	}
	var frames []*rmqpb.ReceiveMessageResponse
	for {
		frame, err := stream.Recv()
		if errors.Is(err, io.EOF) && len(frames) > 0 {
			return frames, nil
		}
		if err != nil {
			return nil, err
		}
		frames = append(frames, frame)
	}
}
