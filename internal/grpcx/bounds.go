package grpcx

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bounded returns the codec for a public server's gate. It is like Sharing, but rejects a
// request whose decoded form would take far more memory than its frame.
func Bounded(shares func(request any) bool) encoding.CodecV2 {
	return codec{shares: shares, bounded: true}
}

// checkDecodeLimit returns an error unless a frame may be decoded.
func checkDecodeLimit(frame []byte, request proto.Message) error {
	if len(frame) <= uncountedBytes {
		return nil
	}
	switch err := new(decodeCounter).count(frame, shapeOf(request.ProtoReflect().Descriptor())); {
	case errors.Is(err, errTooManyParts):
		return tooLarge("the request has over %d nested protobuf messages, which is the limit; put at most %d messages or entries in one",
			limits.RequestParts, limits.Batch)
	case errors.Is(err, errTooManyItems):
		return tooLarge("the request has over %d keys, properties and other items of lists, which is the limit; split it", limits.RequestItems)
	default:
		return err
	}
}

// tooLarge has the code that gRPC gives a frame that is too long.
func tooLarge(format string, args ...any) error {
	return WithFault(codes.ResourceExhausted, fault.New(apipb.Code_REQUEST_TOO_LARGE, format, args...)).Err()
}
