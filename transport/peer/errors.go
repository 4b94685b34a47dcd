package peer

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func toStatus(err error) error {
	if err == nil {
		return nil
	}
	detail := fault.Encode(err)
	detail.Message = strings.ToValidUTF8(detail.Message, "?")
	refusal := status.New(codes.Aborted, detail.Message)
	if detailed, err := refusal.WithDetails(detail); err == nil {
		refusal = detailed
	}
	return refusal.Err()
}

// fromStatus returns the peer's own refusal, or else what is known of the call's fate.
func fromStatus(err error, address string, sent bool) error {
	if err == nil {
		return nil
	}
	failure := status.Convert(err)
	for _, detail := range failure.Details() {
		if refusal, ok := detail.(*apipb.Fault); ok && refusal.Code != apipb.Code_CODE_UNSPECIFIED {
			return fault.Decode(refusal)
		}
	}
	if !sent {
		return fault.New(apipb.Code_UNAVAILABLE, "cannot reach the peer at %s: %s", address, failure.Message())
	}
	return fault.New(apipb.Code_OUTCOME_UNKNOWN, "no answer from the peer at %s: %s", address, failure.Message())
}
