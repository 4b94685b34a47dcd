package grpcx

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func wrap(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

// decodeCost returns the bytes that the bounded codec allocates for a frame.
func decodeCost(frame []byte, into proto.Message) (allocated uint64, err error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err = codec{bounded: true}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(frame)}, into)
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc, err
}

// listsIn yields the path to each list and map, however deep.
func listsIn(message protoreflect.MessageDescriptor, path []protoreflect.FieldDescriptor, yield func([]protoreflect.FieldDescriptor)) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		path := append(slices.Clip(path), field)
		if field.IsList() || field.IsMap() {
			yield(path)
		}
		if field.Message() != nil {
			listsIn(field.Message(), path, yield)
		}
	}
}

func TestNoListOfAnyRequestCanBeFlooded(t *testing.T) {
	lists := 0
	for _, name := range []protoreflect.FullName{"ferry.v1.Admin", "apache.rocketmq.v2.MessagingService"} {
		service, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
		if err != nil {
			t.Fatal(err)
		}
		methods := service.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			kind, err := protoregistry.GlobalTypes.FindMessageByName(methods.Get(i).Input().FullName())
			if err != nil {
				t.Fatal(err)
			}
			listsIn(kind.Descriptor(), nil, func(path []protoreflect.FieldDescriptor) {
				list := path[len(path)-1]
				frame := bytes.Repeat(wrap(list.Number(), nil), 2*limits.RequestItems)
				if list.IsPacked() {
					frame = wrap(list.Number(), make([]byte, 2*limits.RequestItems))
				}
				for _, outer := range slices.Backward(path[:len(path)-1]) {
					frame = wrap(outer.Number(), frame)
				}
				request := kind.New().Interface()
				allocated, err := decodeCost(frame, request)
				if status.Code(err) != codes.ResourceExhausted || allocated > 1<<20 {
					t.Errorf("%s in %s took %d bytes, and gave %v", list.FullName(), methods.Get(i).Name(), allocated, err)
				}
				lists++
			})
		}
	}
	if lists < 20 {
		t.Errorf("found only %d lists", lists)
	}
}

func TestTheCostliestRequestThatIsDecodedTakesAFewFrames(t *testing.T) {
	var properties []byte
	for i := range limits.RequestItems {
		properties = append(properties, wrap(5, wrap(1, fmt.Append(nil, i)))...)
	}
	var request apipb.SendRequest
	allocated, err := decodeCost(append(bytes.Repeat(wrap(2, nil), limits.RequestParts-1), wrap(2, properties)...), &request)
	// The count includes what a growing list or map leaves behind.
	if err != nil || len(request.Messages) != limits.RequestParts || allocated > 4*limits.FrameBytes {
		t.Errorf("%d messages took %d bytes, and gave %v", len(request.Messages), allocated, err)
	}
}

func TestAMapKeyCannotRunOnPastItsEntry(t *testing.T) {
	const entries, overrun = 2000, 64 << 10
	for _, wireType := range []protowire.Type{protowire.BytesType, protowire.VarintType} {
		entry := protowire.AppendVarint(protowire.AppendTag(nil, 1, wireType), overrun)
		message := append(bytes.Repeat(wrap(5, entry), entries), wrap(2, make([]byte, overrun))...)
		if allocated, err := decodeCost(wrap(2, message), new(apipb.SendRequest)); err == nil || allocated > 1<<20 {
			t.Errorf("with the wire type %d it took %d bytes, and gave %v", wireType, allocated, err)
		}
	}
}

// counter answers with how much it was given.
type counter struct {
	apipb.UnimplementedAdminServer
}

func (counter) Send(_ context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	return nil, status.Errorf(codes.Aborted, "decoded %d", len(request.Messages))
}

func (counter) Ack(_ context.Context, request *apipb.AckRequest) (*apipb.AckResponse, error) {
	return nil, status.Errorf(codes.Aborted, "decoded %d", len(request.Handles))
}

type streamCounter struct {
	rmqpb.UnimplementedMessagingServiceServer
}

func (streamCounter) ReceiveMessage(request *rmqpb.ReceiveMessageRequest, _ grpc.ServerStreamingServer[rmqpb.ReceiveMessageResponse]) error {
	return status.Errorf(codes.Aborted, "decoded %d", request.SizeVT())
}

func (streamCounter) Telemetry(stream grpc.BidiStreamingServer[rmqpb.TelemetryCommand, rmqpb.TelemetryCommand]) error {
	command, err := stream.Recv()
	if err != nil {
		return err
	}
	const around = 2 // the settings and their publishing
	return status.Errorf(codes.Aborted, "decoded %d", around+len(command.GetSettings().GetPublishing().GetTopics()))
}

func TestEachBoundPassesAndOneMoreIsRefused(t *testing.T) {
	gate := &Gate{
		Budget: memory.New(memory.Config{}), FrameBytes: limits.FrameBytes,
		Codec: Bounded(func(request any) bool { _, is := request.(*apipb.AckRequest); return is }),
	}
	server := grpc.NewServer(grpc.Creds(gate.Credentials(insecure.NewCredentials())), grpc.ForceServerCodecV2(gate.Codec), grpc.StreamInterceptor(gate.Stream))
	server.RegisterService(gate.Unary(&apipb.Admin_ServiceDesc), counter{})
	rmqpb.RegisterMessagingServiceServer(server, streamCounter{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(Codec)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	ctx, admin, rocketmq := t.Context(), apipb.NewAdminClient(conn), rmqpb.NewMessagingServiceClient(conn)

	for name, test := range map[string]struct {
		limit int
		call  func(int) error
	}{
		"parts": {limits.RequestParts, func(n int) error {
			_, err := admin.Send(ctx, &apipb.SendRequest{Messages: slices.Repeat([]*apipb.Message{{}}, n)})
			return err
		}},
		"items": {limits.RequestItems, func(n int) error {
			_, err := admin.Ack(ctx, &apipb.AckRequest{Handles: make([]string, n)})
			return err
		}},
		"parts on a stream": {limits.RequestParts, func(n int) error {
			stream, err := rocketmq.Telemetry(ctx)
			if err != nil {
				return err
			}
			topics := &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{Topics: slices.Repeat([]*rmqpb.Resource{{}}, n-2)}}
			_ = stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{PubSub: topics}}})
			_, err = stream.Recv()
			return err
		}},
		"bytes on a stream": {limits.StreamedBytes, func(n int) error {
			const framing = 4
			stream, err := rocketmq.ReceiveMessage(ctx, &rmqpb.ReceiveMessageRequest{AttemptId: new(strings.Repeat("x", n-framing))})
			if err == nil {
				_, err = stream.Recv()
			}
			return err
		}},
	} {
		if got := status.Convert(test.call(test.limit)); got.Message() != fmt.Sprint("decoded ", test.limit) {
			t.Errorf("%s at the limit: %v", name, got)
		}
		got := status.Convert(test.call(test.limit + 1))
		if got.Code() != codes.ResourceExhausted || !strings.Contains(got.Message(), fmt.Sprint(test.limit)) || len(got.Details()) != 1 {
			t.Errorf("%s past the limit: %v", name, got)
		}
	}
}

func BenchmarkDecodeSend(b *testing.B) {
	for _, count := range []int{1, 100} {
		frame, err := (&rmqpb.SendMessageRequest{Messages: slices.Repeat([]*rmqpb.Message{{
			Topic: &rmqpb.Resource{Name: "orders"}, Body: make([]byte, 1<<10),
			SystemProperties: &rmqpb.SystemProperties{MessageId: strings.Repeat("0", 34), BornHost: "host", Keys: []string{"order-42"}},
		}}, count)}).MarshalVT()
		if err != nil {
			b.Fatal(err)
		}
		for _, bounded := range []bool{false, true} {
			b.Run(fmt.Sprintf("messages=%d/bounded=%v", count, bounded), func(b *testing.B) {
				decoder := codec{shares: func(any) bool { return true }, bounded: bounded}
				for b.Loop() {
					request := new(rmqpb.SendMessageRequest)
					if err := decoder.Unmarshal(mem.BufferSlice{mem.SliceBuffer(frame)}, request); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
