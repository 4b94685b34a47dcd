package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// statusOK is shared by all responses, and never changed.
var statusOK = &rmqpb.Status{Code: rmqpb.Code_OK}

// statusCodes maps every fault code. None maps to MESSAGE_NOT_FOUND or MULTIPLE_RESULTS,
// which some clients treat as success. Only transient errors map to TOO_MANY_REQUESTS,
// since clients retry that code quickly.
var statusCodes = map[apipb.Code]rmqpb.Code{
	apipb.Code_BAD_REQUEST:               rmqpb.Code_BAD_REQUEST,
	apipb.Code_ILLEGAL_TOPIC:             rmqpb.Code_ILLEGAL_TOPIC,
	apipb.Code_ILLEGAL_GROUP:             rmqpb.Code_ILLEGAL_CONSUMER_GROUP,
	apipb.Code_ILLEGAL_TAG:               rmqpb.Code_ILLEGAL_MESSAGE_TAG,
	apipb.Code_ILLEGAL_KEY:               rmqpb.Code_ILLEGAL_MESSAGE_KEY,
	apipb.Code_ILLEGAL_MESSAGE_GROUP:     rmqpb.Code_ILLEGAL_MESSAGE_GROUP,
	apipb.Code_ILLEGAL_PROPERTY:          rmqpb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY,
	apipb.Code_ILLEGAL_MESSAGE_ID:        rmqpb.Code_ILLEGAL_MESSAGE_ID,
	apipb.Code_ILLEGAL_LITE_TOPIC:        rmqpb.Code_ILLEGAL_LITE_TOPIC,
	apipb.Code_ILLEGAL_FILTER:            rmqpb.Code_ILLEGAL_FILTER_EXPRESSION,
	apipb.Code_ILLEGAL_INVISIBLE_TIME:    rmqpb.Code_ILLEGAL_INVISIBLE_TIME,
	apipb.Code_ILLEGAL_DELIVERY_TIME:     rmqpb.Code_ILLEGAL_DELIVERY_TIME,
	apipb.Code_ILLEGAL_POLLING_TIME:      rmqpb.Code_ILLEGAL_POLLING_TIME,
	apipb.Code_INVALID_HANDLE:            rmqpb.Code_INVALID_RECEIPT_HANDLE,
	apipb.Code_INVALID_TRANSACTION:       rmqpb.Code_INVALID_TRANSACTION_ID,
	apipb.Code_TYPE_CONFLICT:             rmqpb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
	apipb.Code_BODY_EMPTY:                rmqpb.Code_MESSAGE_BODY_EMPTY,
	apipb.Code_BODY_TOO_LARGE:            rmqpb.Code_MESSAGE_BODY_TOO_LARGE,
	apipb.Code_PROPERTIES_TOO_LARGE:      rmqpb.Code_MESSAGE_PROPERTIES_TOO_LARGE,
	apipb.Code_REQUEST_TOO_LARGE:         rmqpb.Code_PAYLOAD_TOO_LARGE,
	apipb.Code_TOPIC_NOT_FOUND:           rmqpb.Code_TOPIC_NOT_FOUND,
	apipb.Code_GROUP_NOT_FOUND:           rmqpb.Code_CONSUMER_GROUP_NOT_FOUND,
	apipb.Code_NOT_FOUND:                 rmqpb.Code_NOT_FOUND,
	apipb.Code_NOT_PENDING:               rmqpb.Code_NOT_FOUND,
	apipb.Code_ALREADY_EXISTS:            rmqpb.Code_PRECONDITION_FAILED,
	apipb.Code_FAILED_PRECONDITION:       rmqpb.Code_PRECONDITION_FAILED,
	apipb.Code_UNAUTHENTICATED:           rmqpb.Code_UNAUTHORIZED,
	apipb.Code_FORBIDDEN:                 rmqpb.Code_FORBIDDEN,
	apipb.Code_LIMIT_REACHED:             rmqpb.Code_FORBIDDEN,
	apipb.Code_DISK_FULL:                 rmqpb.Code_FORBIDDEN,
	apipb.Code_LITE_QUOTA_EXCEEDED:       rmqpb.Code_LITE_SUBSCRIPTION_QUOTA_EXCEEDED,
	apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED: rmqpb.Code_LITE_TOPIC_QUOTA_EXCEEDED,
	apipb.Code_OVERLOADED:                rmqpb.Code_TOO_MANY_REQUESTS,
	apipb.Code_NOT_LEADER:                rmqpb.Code_HA_NOT_AVAILABLE,
	apipb.Code_STALE_ROUTE:               rmqpb.Code_HA_NOT_AVAILABLE,
	apipb.Code_UNAVAILABLE:               rmqpb.Code_HA_NOT_AVAILABLE,
	apipb.Code_OUTCOME_UNKNOWN:           rmqpb.Code_MASTER_PERSISTENCE_TIMEOUT,
	apipb.Code_UNSUPPORTED:               rmqpb.Code_UNSUPPORTED,
	apipb.Code_DAMAGED:                   rmqpb.Code_INTERNAL_SERVER_ERROR,
	apipb.Code_INTERNAL:                  rmqpb.Code_INTERNAL_SERVER_ERROR,
}

// protocolError is a refusal whose code only RocketMQ has.
type protocolError struct {
	code    rmqpb.Code
	message string
}

func (e *protocolError) Error() string { return e.message }

func refuse(code rmqpb.Code, format string, args ...any) error {
	return &protocolError{code: code, message: fmt.Sprintf(format, args...)}
}

func statusCode(err error) rmqpb.Code {
	if refusal, ok := errors.AsType[*protocolError](err); ok {
		return refusal.code
	}
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		if code, known := statusCodes[refusal.Code]; known {
			return code
		}
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return rmqpb.Code_PROXY_TIMEOUT
	}
	return rmqpb.Code_INTERNAL_SERVER_ERROR
}

// status converts err, which may be nil, for a client. It logs internal errors.
func (h *handler) status(err error) *rmqpb.Status {
	if err == nil {
		return statusOK
	}
	code := statusCode(err)
	if code == rmqpb.Code_INTERNAL_SERVER_ERROR {
		h.failures.Do(func() {
			h.logger.Error("a client's call failed; ferry_calls_total counts them all", "error", hclog.Quote(err.Error()))
		})
	}
	return &rmqpb.Status{Code: code, Message: validText(err.Error())}
}

// olderCodes replaces the send errors that RocketMQ 5.0 lacked.
var olderCodes = map[rmqpb.Code]rmqpb.Code{
	rmqpb.Code_MESSAGE_BODY_EMPTY:        rmqpb.Code_BAD_REQUEST,
	rmqpb.Code_ILLEGAL_LITE_TOPIC:        rmqpb.Code_BAD_REQUEST,
	rmqpb.Code_LITE_TOPIC_QUOTA_EXCEEDED: rmqpb.Code_FORBIDDEN,
}

// sendStatus is status, limited to the codes that the sender's library knows.
func (h *handler) sendStatus(ctx context.Context, err error) *rmqpb.Status {
	status := h.status(err)
	if older, isNew := olderCodes[status.Code]; isNew && libraryOf(ctx).PanicsOnNewCodes {
		status.Code = older
	}
	return status
}

// leaseStatus is status for a call that takes a receipt handle. Deleting a topic or group
// invalidates its handles, and a push consumer retries for ever on any code but
// INVALID_RECEIPT_HANDLE.
func (h *handler) leaseStatus(err error) *rmqpb.Status {
	if code := fault.CodeOf(err); code == apipb.Code_TOPIC_NOT_FOUND || code == apipb.Code_GROUP_NOT_FOUND {
		err = refuse(rmqpb.Code_INVALID_RECEIPT_HANDLE, "the receipt handle is not valid: %v", err)
	}
	return h.status(err)
}

// validText replaces invalid UTF-8, which would make a client drop the whole frame.
func validText(text string) string {
	if utf8.ValidString(text) { // Many times faster than the call below.
		return text
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Refusal returns the name of a reply's status code, or "" if the code is OK or the reply
// is another service's.
func Refusal(reply any) string {
	if reply, ok := reply.(interface{ GetStatus() *rmqpb.Status }); ok {
		if status := reply.GetStatus(); status != nil && status.Code != rmqpb.Code_OK {
			return status.Code.String()
		}
	}
	return ""
}
