package grpcx

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Status converts err for callers of Ferry's own services: a matching gRPC code, with the
// Fault as a detail.
func Status(err error) *status.Status {
	_, refused := errors.AsType[*fault.Error](err)
	if !refused && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return status.FromContextError(err)
	}
	return WithFault(grpcCode(fault.CodeOf(err)), err)
}

// WithFault returns a status of the given code, with err's Fault as a detail.
func WithFault(code codes.Code, err error) *status.Status {
	detail := fault.Encode(err)
	// Protobuf will not encode a string that is not UTF-8.
	detail.Message = strings.ToValidUTF8(detail.Message, "\uFFFD")
	plain := status.New(code, detail.Message)
	detailed, err := plain.WithDetails(detail)
	if err != nil {
		return plain
	}
	return detailed
}

// FaultIn returns the refusal that WithFault put in a status, or nil.
func FaultIn(failure *status.Status) error {
	for _, detail := range failure.Details() {
		if refusal, ok := detail.(*apipb.Fault); ok {
			return fault.Decode(refusal)
		}
	}
	return nil
}

func grpcCode(code apipb.Code) codes.Code {
	switch code {
	case apipb.Code_BAD_REQUEST, apipb.Code_ILLEGAL_TOPIC, apipb.Code_ILLEGAL_GROUP, apipb.Code_ILLEGAL_TAG,
		apipb.Code_ILLEGAL_KEY, apipb.Code_ILLEGAL_MESSAGE_GROUP, apipb.Code_ILLEGAL_PROPERTY,
		apipb.Code_ILLEGAL_MESSAGE_ID, apipb.Code_ILLEGAL_LITE_TOPIC, apipb.Code_ILLEGAL_FILTER,
		apipb.Code_ILLEGAL_INVISIBLE_TIME, apipb.Code_ILLEGAL_DELIVERY_TIME, apipb.Code_ILLEGAL_POLLING_TIME,
		apipb.Code_INVALID_HANDLE, apipb.Code_TYPE_CONFLICT, apipb.Code_BODY_EMPTY, apipb.Code_BODY_TOO_LARGE,
		apipb.Code_PROPERTIES_TOO_LARGE, apipb.Code_REQUEST_TOO_LARGE, apipb.Code_INVALID_TRANSACTION:
		return codes.InvalidArgument
	case apipb.Code_TOPIC_NOT_FOUND, apipb.Code_GROUP_NOT_FOUND, apipb.Code_NOT_FOUND, apipb.Code_NOT_PENDING:
		return codes.NotFound
	case apipb.Code_ALREADY_EXISTS:
		return codes.AlreadyExists
	case apipb.Code_FAILED_PRECONDITION:
		return codes.FailedPrecondition
	case apipb.Code_LIMIT_REACHED, apipb.Code_LITE_QUOTA_EXCEEDED, apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED, apipb.Code_OVERLOADED, apipb.Code_DISK_FULL:
		return codes.ResourceExhausted
	case apipb.Code_NOT_LEADER, apipb.Code_OUTCOME_UNKNOWN, apipb.Code_UNAVAILABLE, apipb.Code_STALE_ROUTE:
		return codes.Unavailable
	case apipb.Code_UNAUTHENTICATED:
		return codes.Unauthenticated
	case apipb.Code_FORBIDDEN:
		return codes.PermissionDenied
	case apipb.Code_UNSUPPORTED:
		return codes.Unimplemented
	case apipb.Code_DAMAGED:
		return codes.DataLoss
	default:
		return codes.Internal
	}
}
