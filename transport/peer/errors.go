package peer

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func toStatus(err error) error {
	if err == nil {
		return nil
	}
	return grpcx.WithFault(codes.Aborted, err).Err()
}

// fromStatus returns the peer's own error if there is one, and otherwise an error that
// says whether the call may have been served.
func fromStatus(err error, address string, sent bool) error {
	if err == nil {
		return nil
	}
	failure := status.Convert(err)
	if refusal := grpcx.FaultIn(failure); refusal != nil {
		return refusal
	}
	if !sent {
		return fault.New(apipb.Code_UNAVAILABLE, "cannot reach the peer at %s: %s", address, failure.Message())
	}
	return fault.New(apipb.Code_OUTCOME_UNKNOWN, "no answer from the peer at %s: %s", address, failure.Message())
}
