package grpcx

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bounded returns the options of a server that anyone may call. Its codec is that
// of Sharing, but does not decode a request that would take far more memory than
// its frame, and its interceptors refuse that request. They must come before any
// interceptor that reads requests.
func Bounded(shares func(request any) bool) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{shares: shares, bounded: true}),
		grpc.ChainUnaryInterceptor(refuseUnary),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return handler(server, boundedStream{stream})
		}),
	}
}

// gRPC answers any error of a codec with INTERNAL, which tells a client that the
// fault is the server's. So the codec leaves the request empty but for one of
// these unknown fields, which the interceptors look for.
var (
	partsMark = mark(1)
	itemsMark = mark(2)
)

func mark(value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.VarintType), value)
}

// admit reports whether a frame may be decoded. If not, it has marked the request
// or returns an error.
func admit(frame []byte, request proto.Message) (bool, error) {
	if len(frame) <= harmlessBytes {
		return true, nil
	}
	message, count := request.ProtoReflect(), census{}
	switch err := count.take(frame, shapeOf(message.Descriptor())); {
	case errors.Is(err, errTooManyParts):
		message.SetUnknown(partsMark[:len(partsMark):len(partsMark)])
	case errors.Is(err, errTooManyItems):
		message.SetUnknown(itemsMark[:len(itemsMark):len(itemsMark)])
	default:
		return err == nil, err
	}
	return false, nil
}

func refusalOf(request any) error {
	message, ok := request.(proto.Message)
	if !ok {
		return nil
	}
	switch unknown := message.ProtoReflect().GetUnknown(); string(unknown) {
	case string(partsMark):
		return tooLarge("the request has over %d nested protobuf messages, which is the limit; put at most %d messages or entries in one",
			limits.RequestParts, limits.Batch)
	case string(itemsMark):
		return tooLarge("the request has over %d keys, properties and other items of lists, which is the limit; split it", limits.RequestItems)
	}
	return nil
}

// tooLarge has the code that gRPC gives a frame that is too long.
func tooLarge(format string, args ...any) error {
	return WithFault(codes.ResourceExhausted, fault.New(apipb.Code_REQUEST_TOO_LARGE, format, args...)).Err()
}

func refuseUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := refusalOf(request); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

// boundedStream also bounds a request's size, since a stream's handler may keep
// it for as long as a long poll or a client lasts.
type boundedStream struct{ grpc.ServerStream }

func (s boundedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	size := 0
	switch message := request.(type) {
	case generated:
		size = message.SizeVT()
	case proto.Message:
		size = proto.Size(message)
	}
	if size > limits.StreamedBytes {
		return tooLarge("the request has %d bytes, and the limit on a stream is %d; shorten its filter, or name fewer topics", size, limits.StreamedBytes)
	}
	return refusalOf(request)
}
