package wire

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// These codes are definite failures, and every other error is indeterminate. A node may propose a forwarded
// call twice and report only the second try, but these codes still mean that neither took effect: after a try
// that may commit, a node reports a full disk, overload or a missing leader as an unknown outcome, and calls
// are idempotent, so the retry of one that succeeded is answered OK.
var (
	protocolFailures = map[rmqpb.Code]call.Refusal{
		rmqpb.Code_UNAUTHORIZED:           call.UnknownUser,
		rmqpb.Code_FORBIDDEN:              "",
		rmqpb.Code_TOO_MANY_REQUESTS:      "",
		rmqpb.Code_HA_NOT_AVAILABLE:       "",
		rmqpb.Code_INVALID_RECEIPT_HANDLE: call.Stale,
		rmqpb.Code_NOT_FOUND:              call.NotPending,
		rmqpb.Code_PRECONDITION_FAILED:    call.Decided,
		rmqpb.Code_INVALID_TRANSACTION_ID: call.NoTransaction,
	}
	adminFailures = map[apipb.Code]call.Refusal{
		apipb.Code_DISK_FULL:       "",
		apipb.Code_OVERLOADED:      "",
		apipb.Code_NOT_LEADER:      "",
		apipb.Code_UNAVAILABLE:     "",
		apipb.Code_NOT_PENDING:     call.NotPending,
		apipb.Code_ALREADY_EXISTS:  call.Exists,
		apipb.Code_TOPIC_NOT_FOUND: call.Missing,
		apipb.Code_GROUP_NOT_FOUND: call.Missing,
	}
)

var errIDTaken = errors.New("the id is taken")

// statusError is a response's status, other than OK.
type statusError struct{ status *rmqpb.Status }

func (e statusError) Error() string {
	return fmt.Sprintf("%s: %s", e.status.GetCode(), e.status.GetMessage())
}

// errorOf returns gRPC's error, or else the response's own.
func errorOf(response interface{ GetStatus() *rmqpb.Status }, err error) error {
	if err == nil && response.GetStatus().GetCode() != rmqpb.Code_OK {
		return statusError{response.GetStatus()}
	}
	return err
}

func faultCode(err error) apipb.Code {
	for _, detail := range status.Convert(err).Details() {
		if fault, ok := detail.(*apipb.Fault); ok {
			return fault.Code
		}
	}
	return apipb.Code_CODE_UNSPECIFIED
}

func classify(err error) Result {
	if err == nil {
		return Result{Outcome: history.OK}
	}
	if errors.Is(err, errIDTaken) {
		return Result{Outcome: history.Failed, Refusal: call.IDTaken}
	}
	refusal, certain := adminFailures[faultCode(err)]
	if refused, ok := errors.AsType[statusError](err); ok {
		refusal, certain = protocolFailures[refused.status.GetCode()]
	}
	if certain || errors.Is(err, errNoNode) {
		return Result{Outcome: history.Failed, Refusal: refusal}
	}
	return Result{Outcome: history.Unknown}
}
