package client

import (
	"context"
	"errors"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The kinds of failure, for errors.Is. An error's text has the details.
var (
	// ErrInvalid is input that the cluster will never take, or not in its present state.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound is a topic, a group or the like that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrExists is a topic, a group or a schedule that exists already.
	ErrExists = errors.New("already exists")
	// ErrNotPending is a timer that has fired, or that never was.
	ErrNotPending = errors.New("no such timer is pending")
	// ErrDenied is a wrong credential, or a missing grant.
	ErrDenied = errors.New("denied")
	// ErrFull is a limit that the cluster has reached, such as that of its disks.
	ErrFull = errors.New("the cluster is full")
	// ErrUnavailable is a cluster that could not serve the call in time. A later call may succeed.
	ErrUnavailable = errors.New("the cluster is unavailable")
	// ErrOutcomeUnknown comes with any other kind, and says that the call may have taken effect.
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
	// ErrClosed is a call after Close.
	ErrClosed = adminclient.ErrClosed
)

// failure gives a cause its kinds.
type failure struct {
	cause, kind error
	unknown     bool
}

func (f *failure) Error() string { return f.cause.Error() }
func (f *failure) Unwrap() error { return f.cause }

func (f *failure) Is(target error) bool {
	return target == f.kind || f.unknown && target == ErrOutcomeUnknown
}

func invalid(format string, args ...any) error {
	return public(fault.New(apipb.Code_BAD_REQUEST, format, args...))
}

// public is for every error that leaves the package.
func public(err error) error {
	if _, done := errors.AsType[*failure](err); done || err == nil {
		return err
	}
	return &failure{cause: err, kind: kindOf(err), unknown: adminclient.MayHaveHappened(err)}
}

func unknownOutcome(err error) error { return &failure{cause: err, kind: kindOf(err), unknown: true} }

func kindOf(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, ErrClosed) {
		return nil
	}
	switch fault.CodeOf(err) {
	case apipb.Code_TOPIC_NOT_FOUND, apipb.Code_GROUP_NOT_FOUND, apipb.Code_NOT_FOUND:
		return ErrNotFound
	case apipb.Code_ALREADY_EXISTS:
		return ErrExists
	case apipb.Code_NOT_PENDING:
		return ErrNotPending
	case apipb.Code_UNAUTHENTICATED, apipb.Code_FORBIDDEN:
		return ErrDenied
	case apipb.Code_DISK_FULL, apipb.Code_LIMIT_REACHED, apipb.Code_LITE_QUOTA_EXCEEDED, apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED:
		return ErrFull
	case apipb.Code_OVERLOADED, apipb.Code_NOT_LEADER, apipb.Code_OUTCOME_UNKNOWN, apipb.Code_UNAVAILABLE, apipb.Code_DAMAGED, apipb.Code_INTERNAL:
		return ErrUnavailable
	default:
		return ErrInvalid
	}
}
