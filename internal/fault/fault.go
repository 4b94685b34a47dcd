// Package fault is the error that every layer returns to refuse a call: a code
// that each protocol maps to its own, and a message for a person. Errors are
// immutable, so any goroutine may share them.
package fault

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Error is a refusal with a code.
type Error struct {
	Code    apipb.Code
	Message string
	// Holder is nil, or the group that the message ends by naming.
	Holder *apipb.Holder
}

func (e *Error) Error() string { return e.Message }

// New returns a refusal. Its message should name the value, the limit and what
// to do about it.
func New(code apipb.Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// BadPage refuses a page token that did not come from giver, such as "a list of timers".
func BadPage(page, giver string) error {
	return New(apipb.Code_BAD_REQUEST, "page %s is not a next_page that %s gave", Quote(page), giver)
}

// CodeOf returns the code inside err: INTERNAL if it has none, and
// CODE_UNSPECIFIED for nil.
func CodeOf(err error) apipb.Code {
	if err == nil {
		return apipb.Code_CODE_UNSPECIFIED
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return apipb.Code_INTERNAL
}

// Transient reports whether the same call may succeed once the cluster has a
// leader that can be reached.
func Transient(err error) bool {
	code := CodeOf(err)
	return code == apipb.Code_NOT_LEADER || code == apipb.Code_OUTCOME_UNKNOWN || code == apipb.Code_UNAVAILABLE
}

// Encode turns err into its wire form. Nil becomes an empty Fault.
func Encode(err error) *apipb.Fault {
	if err == nil {
		return &apipb.Fault{}
	}
	encoded := &apipb.Fault{Code: CodeOf(err), Message: err.Error()}
	if refusal, ok := errors.AsType[*Error](err); ok {
		encoded.Holder = refusal.Holder
	}
	return encoded
}

// Decode undoes Encode.
func Decode(encoded *apipb.Fault) error {
	if encoded.GetCode() == apipb.Code_CODE_UNSPECIFIED {
		return nil
	}
	return &Error{Code: encoded.GetCode(), Message: encoded.GetMessage(), Holder: encoded.GetHolder()}
}

// Quote renders a user's text for a message: escaped, and cut short if long.
func Quote(text string) string {
	const longest = 140
	if len(text) > longest {
		return fmt.Sprintf("%q...", text[:longest])
	}
	return fmt.Sprintf("%q", text)
}
