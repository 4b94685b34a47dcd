package serve

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// replyCodes maps every fault code. Producers try another node after 1, 14, 16 and 17, and only
// 5.x does after 2. So overload is 14, and bad input 13. None maps to 22, which moves a consumer.
var replyCodes = map[apipb.Code]int{
	apipb.Code_BAD_REQUEST:               remoting.MessageIllegal,
	apipb.Code_ILLEGAL_TOPIC:             remoting.MessageIllegal,
	apipb.Code_ILLEGAL_GROUP:             remoting.MessageIllegal,
	apipb.Code_ILLEGAL_TAG:               remoting.MessageIllegal,
	apipb.Code_ILLEGAL_KEY:               remoting.MessageIllegal,
	apipb.Code_ILLEGAL_MESSAGE_GROUP:     remoting.MessageIllegal,
	apipb.Code_ILLEGAL_PROPERTY:          remoting.MessageIllegal,
	apipb.Code_ILLEGAL_MESSAGE_ID:        remoting.MessageIllegal,
	apipb.Code_ILLEGAL_LITE_TOPIC:        remoting.MessageIllegal,
	apipb.Code_ILLEGAL_INVISIBLE_TIME:    remoting.MessageIllegal,
	apipb.Code_ILLEGAL_DELIVERY_TIME:     remoting.MessageIllegal,
	apipb.Code_ILLEGAL_POLLING_TIME:      remoting.MessageIllegal,
	apipb.Code_INVALID_HANDLE:            remoting.MessageIllegal,
	apipb.Code_INVALID_TRANSACTION:       remoting.MessageIllegal,
	apipb.Code_TYPE_CONFLICT:             remoting.MessageIllegal,
	apipb.Code_BODY_EMPTY:                remoting.MessageIllegal,
	apipb.Code_BODY_TOO_LARGE:            remoting.MessageIllegal,
	apipb.Code_PROPERTIES_TOO_LARGE:      remoting.MessageIllegal,
	apipb.Code_REQUEST_TOO_LARGE:         remoting.MessageIllegal,
	apipb.Code_ILLEGAL_FILTER:            remoting.BadFilter,
	apipb.Code_TOPIC_NOT_FOUND:           remoting.TopicNotFound,
	apipb.Code_GROUP_NOT_FOUND:           remoting.GroupNotFound,
	apipb.Code_UNAUTHENTICATED:           remoting.NoPermission,
	apipb.Code_FORBIDDEN:                 remoting.NoPermission,
	apipb.Code_UNSUPPORTED:               remoting.Unsupported,
	apipb.Code_OVERLOADED:                remoting.Unavailable,
	apipb.Code_NOT_LEADER:                remoting.Unavailable,
	apipb.Code_STALE_ROUTE:               remoting.Unavailable,
	apipb.Code_UNAVAILABLE:               remoting.Unavailable,
	apipb.Code_OUTCOME_UNKNOWN:           remoting.Unavailable,
	apipb.Code_DISK_FULL:                 remoting.Unavailable,
	apipb.Code_NOT_FOUND:                 remoting.SystemError,
	apipb.Code_NOT_PENDING:               remoting.SystemError,
	apipb.Code_ALREADY_EXISTS:            remoting.SystemError,
	apipb.Code_FAILED_PRECONDITION:       remoting.SystemError,
	apipb.Code_LIMIT_REACHED:             remoting.SystemError,
	apipb.Code_LITE_QUOTA_EXCEEDED:       remoting.SystemError,
	apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED: remoting.SystemError,
	apipb.Code_DAMAGED:                   remoting.SystemError,
	apipb.Code_INTERNAL:                  remoting.SystemError,
}

// refusal is an error whose code only this protocol has.
type refusal struct {
	code    int
	message string
}

func (r *refusal) Error() string { return r.message }

// Refuse returns an error that is answered with a given code, and counted as a refusal.
func Refuse(code int, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

type hangUp struct{ error }

func (h hangUp) Unwrap() error { return h.error }

// HangUp returns an error that closes the call's connection instead of being answered.
func HangUp(cause error) error { return hangUp{cause} }

// CodeOf returns the code that an error is answered with.
func CodeOf(err error) int {
	code, _ := classify(err)
	return code
}

// classify also returns the error's label in metrics.
func classify(err error) (code int, label string) {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.code, strconv.Itoa(refused.code)
	}
	cause := fault.CodeOf(err)
	switch {
	case err == nil:
		return remoting.Success, ""
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		cause = apipb.Code_UNAVAILABLE
	}
	if code, known := replyCodes[cause]; known {
		return code, cause.String()
	}
	return remoting.SystemError, cause.String()
}

// mayPass reports whether the same call may succeed later, with no change by its caller.
func mayPass(err error) bool {
	code, label := classify(err)
	return code == remoting.Unavailable || code == remoting.SystemBusy || label == apipb.Code_INTERNAL.String() || label == apipb.Code_DAMAGED.String()
}

// manner is how a client is told of an error.
type manner int

const (
	byAnswer manner = iota
	byHangingUp
	// bySilence lets the call time out.
	bySilence
	// byEmptySuccess makes Java throw, as the reply lacks a field that it needs.
	byEmptySuccess
)

// refusalOf keeps a connection open for an error that may be one shard's, as the other shards' pulls share it.
func refusalOf(request *remoting.Frame, err error, split func() bool) manner {
	switch position := request.Code == remoting.QueryConsumerOffset; {
	case err == nil || !hangsUp(request, err):
		return byAnswer
	case !position && request.Code != remoting.SendBack || !mayPass(err) || !split():
		return byHangingUp
	case position && predates5(request, "JAVA"):
		return byEmptySuccess
	case request.Language == "JAVA" || position && isFromGo(request):
		return byAnswer
	}
	return bySilence
}

func predates5(request *remoting.Frame, language string) bool {
	const version5 = 412
	return request.Language == language && request.Version > 0 && request.Version < version5
}

// hangsUp reports whether an error must close the connection. After an error to a position, Java 4.9 skips
// to the queue's end. Go takes any reply to a send-back as success, and drops its queues if it gets no members.
func hangsUp(request *remoting.Frame, err error) bool {
	if _, asked := errors.AsType[hangUp](err); asked {
		return true
	}
	switch request.Code {
	case remoting.SendBack:
		// A grant may return before the commit that would then pass the failed message.
		return mayPass(err) || isFromGo(request) && CodeOf(err) == remoting.NoPermission
	case remoting.QueryConsumerOffset, remoting.GetConsumerList:
		return mayPass(err)
	}
	return false
}

// goVersion is what every release of the Go client gives.
const goVersion = 317

func isFromGo(request *remoting.Frame) bool {
	return request.Language == "GO" && request.Version == goVersion
}
