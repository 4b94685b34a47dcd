// Package cmdutil holds what the ferry subcommands share: global flags, connections, usage errors,
// paged lists and shell completion.
package cmdutil

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/output"
)

// Env holds the output streams and global flags of one run.
type Env struct {
	Version string
	Out     *output.Printer // stdout, for results
	Notes   *output.Printer // stderr, for remarks

	Servers []string
	Timeout time.Duration
	JSON    bool

	credentials credentials

	// started is set once the arguments have been parsed. Any earlier error is a usage error.
	started bool
}

// Run wraps an action for cobra's RunE, and records that parsing succeeded.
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

// Note prints a remark on stderr, unless --json is given. Write errors are ignored.
func (env *Env) Note(format string, args ...any) {
	if !env.JSON {
		env.Notes.Linef(format, args...)
		_ = env.Notes.Flush()
	}
}
