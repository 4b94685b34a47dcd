package adminclient

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// MayHaveHappened reports whether a call that failed with err may still have taken effect.
func MayHaveHappened(err error) bool {
	return errors.Is(err, context.Canceled) || errors.As(err, new(unknownOutcomeError))
}

// unknownOutcomeError marks the failure of a call in which some attempt had an unknown outcome.
type unknownOutcomeError struct{ error }

func (e unknownOutcomeError) Unwrap() error { return e.error }

// fromStatus converts a gRPC error to the broker's fault, or to a fault that describes the
// transport failure.
func fromStatus(address string, err error) error {
	failure := status.Convert(err)
	if refusal := grpcx.FaultIn(failure); refusal != nil {
		return refusal
	}
	switch failure.Code() {
	case codes.DeadlineExceeded:
		return fault.New(apipb.Code_OUTCOME_UNKNOWN, "%s did not answer in time", address)
	case codes.Unavailable, codes.Canceled:
		return fault.New(apipb.Code_OUTCOME_UNKNOWN, "lost the connection to %s (%s)", address, reason(err))
	case codes.Unimplemented:
		return fault.New(apipb.Code_UNSUPPORTED, "%s does not know this call; it may run an older version of Ferry", address)
	case codes.ResourceExhausted:
		return fault.New(apipb.Code_REQUEST_TOO_LARGE, "%s: %s; send less at a time", address, failure.Message())
	default:
		return fault.New(apipb.Code_INTERNAL, "%s: %s", address, failure.Message())
	}
}

// asAuthError returns an error if err is an authentication or TLS failure, which no retry would
// fix. Otherwise it returns nil.
func asAuthError(address string, err error, application bool) error {
	trustAdvice, certAdvice := "give --ca the ca.pem of its cluster, and --server a host", "give --tls-cert one"
	if application {
		trustAdvice, certAdvice = "put the ca.pem of its cluster in the TLS config's RootCAs, and connect to a host", "present one"
	}
	failure := status.Convert(err)
	_, cause, unverified := strings.Cut(strings.ReplaceAll(failure.Message(), `\"`, `"`), "x509: ")
	switch {
	case failure.Code() == codes.Unauthenticated:
		return fromStatus(address, err)
	case unverified:
		return fault.New(apipb.Code_UNAUTHENTICATED, "cannot trust %s: %s; %s that its certificate names",
			address, strings.TrimSuffix(cause, `"`), trustAdvice)
	case strings.Contains(failure.Message(), "remote error: tls: "):
		return fault.New(apipb.Code_UNAUTHENTICATED, "%s refuses the certificate (%s); %s that the cluster's authority signed", address, reason(err), certAdvice)
	}
	return nil
}

// reason says in a few words why a server could not be reached. gRPC keeps the
// cause only as text.
func reason(err error) string {
	failure := status.Convert(err)
	text := failure.Message()
	switch {
	case failure.Code() == codes.DeadlineExceeded:
		return "no answer in time"
	case failure.Code() == codes.Unimplemented:
		return "not Ferry's client port; give the node's --listen address"
	case strings.Contains(text, "server preface"):
		return "it does not speak gRPC; give the node's --listen address"
	}
	return strings.Trim(text[strings.LastIndex(text, ": ")+1:], ` "`)
}
