package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// explain returns the text of a failure, with its next step, and the exit code.
func explain(env *cmdutil.Env, cmd *cobra.Command, err error) (string, int) {
	if env.IsUsageError(err) {
		if cmd.Name() == "help" {
			cmd = cmd.Root()
		}
		return fmt.Sprintf("%v\nRun `%s --help` for usage.", err, cmd.CommandPath()), exitUsage
	}
	if err == context.Canceled { //nolint:errorlint // a wrapped one says more, and is printed as it is
		return cmdutil.ErrInterrupted.Error(), exitFailure
	}
	if step := nextStep(err); step != "" {
		return err.Error() + "\n" + step, exitFailure
	}
	return err.Error(), exitFailure
}

// nextStep returns advice for an error that does not already suggest a command.
func nextStep(err error) string {
	switch {
	case errors.Is(err, adminclient.ErrUnreachable):
		return "Start a node with `ferry dev`, or name a running one with --server or FERRY_SERVER."
	case fault.Transient(err) && !strings.Contains(err.Error(), "`ferry "):
		return "Look at the nodes with `ferry cluster status`, or allow more time with --timeout."
	}
	return ""
}
