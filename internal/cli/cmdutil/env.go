package cmdutil

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/output"
)

// Env is what the commands share.
type Env struct {
	Version string
	Out     *output.Printer // results
	Notes   *output.Printer // remarks, which stay out of a pipe

	Servers []string
	Timeout time.Duration
	JSON    bool

	credentials credentials

	// started is set once the arguments have parsed, so any error before it is
	// one of usage.
	started bool
}

// Run marks the end of parsing.
func (env *Env) Run(action func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		env.started = true
		return action(cmd, args)
	}
}

// Report prints a result as JSON, or else as a line.
func (env *Env) Report(value any, format string, args ...any) {
	if env.JSON {
		env.Out.JSON(value)
	} else {
		env.Out.Linef(format, args...)
	}
}

// Note makes a remark to a person. Losing one is no reason to fail.
func (env *Env) Note(format string, args ...any) {
	if !env.JSON {
		env.Notes.Linef(format, args...)
		_ = env.Notes.Flush()
	}
}
