// Package repair finds damage in a node's files, and brings a node back from damage, from a
// diverged history and from an epoch that was superseded.
//
// While a node runs, a Monitor scrubs its files and watches its replica's disputes. Either may
// stop the node with a cause for which Needed is true, as may opening it. Run then takes the
// cheapest way back that is safe. Inspect makes the same checks, and changes nothing.
package repair

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// DamageError lists damaged files of the state. Raft's own files are not among
// them, so the node has forgotten no vote and no entry.
type DamageError struct {
	files []snapshot.File
	cause error
}

func (e *DamageError) Error() string {
	if len(e.files) > 1 {
		return fmt.Sprintf("%v (and %d more files)", e.cause, len(e.files)-1)
	}
	return e.cause.Error()
}

func (e *DamageError) Unwrap() error { return e.cause }

// DivergedError says that a quorum follows a history which contradicts this node's.
type DivergedError struct{ Reason string }

func (e *DivergedError) Error() string { return "its history differs from the cluster's: " + e.Reason }

// SupersededError says that a node with intact files cannot go on under its identity.
type SupersededError struct {
	// Epoch is the newest that the node has heard of.
	Epoch  uint64
	Reason string
}

func (e *SupersededError) Error() string { return e.Reason }

// Needed reports whether an error is one that Run deals with.
func Needed(err error) bool {
	_, superseded := errors.AsType[*SupersededError](err)
	return superseded || IsDiverged(err) || disk.IsDamage(err) || fault.CodeOf(err) == apipb.Code_DAMAGED
}

// IsDiverged reports whether an error that needs repair is of a diverged history, and not of damage.
func IsDiverged(err error) bool {
	_, diverged := errors.AsType[*DivergedError](err)
	return diverged
}
