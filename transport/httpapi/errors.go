package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Error is the body of every answer that is not a success.
type Error struct {
	Code    string `json:"code" doc:"Why the call was refused, for a program."`
	Message string `json:"message" doc:"The cause and the way out, for a person."`

	status int
}

func (e *Error) Error() string { return e.Message }

// GetStatus implements huma.StatusError.
func (e *Error) GetStatus() int { return e.status }

func newError(err error) *Error {
	if ready, ok := errors.AsType[*Error](err); ok {
		return ready
	}
	code := fault.CodeOf(err)
	if code == apipb.Code_INTERNAL && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)) {
		code, err = apipb.Code_OUTCOME_UNKNOWN, errors.New("the call did not finish in time, and may have taken effect; repeat it, with a longer timeout parameter")
	}
	return &Error{code.String(), err.Error(), statusOf(code)}
}

func statusOf(code apipb.Code) int {
	switch code {
	case apipb.Code_UNAUTHENTICATED:
		return http.StatusUnauthorized
	case apipb.Code_FORBIDDEN:
		return http.StatusForbidden
	case apipb.Code_NOT_FOUND, apipb.Code_TOPIC_NOT_FOUND, apipb.Code_GROUP_NOT_FOUND, apipb.Code_NOT_PENDING:
		return http.StatusNotFound
	case apipb.Code_ALREADY_EXISTS, apipb.Code_FAILED_PRECONDITION, apipb.Code_UNSUPPORTED,
		apipb.Code_LIMIT_REACHED, apipb.Code_LITE_QUOTA_EXCEEDED, apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED:
		return http.StatusConflict
	case apipb.Code_REQUEST_TOO_LARGE, apipb.Code_BODY_TOO_LARGE, apipb.Code_PROPERTIES_TOO_LARGE:
		return http.StatusRequestEntityTooLarge
	case apipb.Code_OVERLOADED:
		return http.StatusTooManyRequests
	case apipb.Code_INTERNAL, apipb.Code_DAMAGED:
		return http.StatusInternalServerError
	case apipb.Code_NOT_LEADER, apipb.Code_OUTCOME_UNKNOWN, apipb.Code_UNAVAILABLE, apipb.Code_STALE_ROUTE:
		return http.StatusServiceUnavailable
	case apipb.Code_DISK_FULL:
		return http.StatusInsufficientStorage
	default:
		return http.StatusBadRequest
	}
}

// announce sets the headers that go with an error.
func (e *Error) announce(w http.ResponseWriter, r *http.Request) *Error {
	switch e.status {
	case http.StatusUnauthorized:
		scheme := "Basic"
		if _, bearer := bearerToken(r); bearer || fromPage(r) { // Basic would open the browser's own dialog.
			scheme = "Bearer"
		}
		w.Header().Set("WWW-Authenticate", scheme+` realm="Ferry"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	return e
}

// failure makes err the call's outcome.
func (c *call) failure(err error) *Error {
	refusal := newError(err).announce(c.reply, c.request)
	c.refusal = refusal.Code
	return refusal
}

// refuse answers a request that reaches no handler, and then discards its body. Many clients read no
// answer until they have written all, and would see only a broken connection.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	refusal := newError(err).announce(w, r)
	var body bytes.Buffer
	_ = encode(&body, refusal) // It has two strings.
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	if r.ContentLength != 0 { // Otherwise the server would read some of the body before it answers.
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(refusal.status)

	// Each of these fails only if the client has gone.
	connection, deadline := http.NewResponseController(w), time.Now().Add(defaultTimeout)
	_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline)
	_, _ = body.WriteTo(w)
	_ = connection.Flush()
	_, _ = io.CopyN(io.Discard, r.Body, 4*MaxSendBytes)
}

// rewordValidation gives huma's complaints about a request the usual shape. Its own hook for that is
// a global, which a program that embeds Ferry may be using too.
func rewordValidation(ctx huma.Context, _ string, body any) (any, error) {
	invalid, ok := body.(*huma.ErrorModel)
	if !ok {
		return body, nil
	}
	message := invalid.Detail
	if len(invalid.Errors) > 0 {
		first := invalid.Errors[0]
		switch _, parameter, _ := strings.Cut(first.Location, "."); {
		case parameter == "":
			message = first.Message
		case first.Value == "" || strings.HasPrefix(first.Message, "invalid value: "): // A parser's message has the value.
			message = parameter + ": " + strings.TrimPrefix(first.Message, "invalid value: ")
		default:
			message = fmt.Sprintf("%s is %s: %s", parameter, fault.Quote(fmt.Sprint(first.Value)), first.Message)
		}
	}
	ctx.SetHeader("Content-Type", jsonType)
	ctx.SetStatus(http.StatusBadRequest)
	return ctx.Context().Value(callKey{}).(*call).failure(badRequest("%s", message)), nil
}
