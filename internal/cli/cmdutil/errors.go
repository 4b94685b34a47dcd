package cmdutil

import (
	"errors"
	"fmt"
)

// ErrInterrupted is the error of a command that a signal stopped.
var ErrInterrupted = errors.New("interrupted")

type usageError struct{ error }

// Usage marks err as a mistake in the command line, the environment variables or the
// config file. The command then exits with 2, and points to its help.
func Usage(err error) error { return usageError{err} }

// Usagef is Usage for a formatted message.
func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }

// IsUsageError reports whether err was marked by Usage, or occurred before the command's action
// started. The second test catches cobra's parse errors, which have no type of their own.
func (env *Env) IsUsageError(err error) bool {
	_, marked := errors.AsType[usageError](err)
	return marked || !env.started
}
