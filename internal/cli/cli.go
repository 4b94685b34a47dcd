// Package cli is the ferry command. Results go to stdout, as tables or with
// --json as JSON, and errors go to stderr with what to do next. The exit code is
// 0 on success, 1 on failure and 2 on bad usage. Main runs once in a process.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/output"
)

// app is what the commands share.
type app struct {
	version string
	out     *output.Printer // results
	notes   *output.Printer // remarks, which stay out of a pipe

	servers []string
	timeout time.Duration
	json    bool

	credentials credentials

	// started is set once the arguments have parsed, so any error before it is
	// one of usage.
	started bool
}

// Main runs the process's command line and returns its exit code.
func Main(version string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks for a clean stop. A second has its usual effect.
	context.AfterFunc(ctx, stop)

	a := &app{version: version + buildNote, out: output.New(os.Stdout), notes: output.New(os.Stderr)}
	cmd, err := a.root().ExecuteContextC(ctx)
	if unwritten := a.out.Flush(); err == nil {
		err = unwritten
	}
	if err == nil {
		return 0
	}
	text, code := a.explain(cmd, err)
	fmt.Fprintln(os.Stderr, "ferry: "+output.EscapeLines(text))
	return code
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := parent("ferry", "A replicated message broker that speaks RocketMQ 5's protocol")
	root.Example = examples("ferry dev", "ferry send orders hello --delay 5s", "ferry receive orders --group billing --wait 10s")
	root.Version = a.version
	root.SetVersionTemplate("ferry {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(flagError)
	a.addClientFlags(root.PersistentFlags())

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Run nodes", a.devCommand(), a.serveCommand())
	section("Send and receive", a.sendCommand(), a.receiveCommand(), a.messageCommand(),
		a.timerCommand(), a.liteCommand(), a.txnCommand(), a.dlqCommand(), a.benchCommand())
	section("Manage a cluster", a.clusterCommand(), a.topicCommand(), a.groupCommand())
	section("Secure a cluster", a.certCommand(), a.userCommand())
	section("Keep data safe", a.backupCommand(), a.restoreCommand(), a.inspectCommand())
	root.AddCommand(a.versionCommand(), a.completionCommand())
	root.SetHelpCommand(helpCommand())
	completeByPlaceholder(root)
	return root
}

// run marks the end of parsing.
func (a *app) run(action func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a.started = true
		return action(cmd, args)
	}
}

// repeatNote ends the line of a change that found its work done.
const repeatNote = " (a repeat: it was done before)"

// report prints a result as JSON, or else as a line.
func (a *app) report(value any, format string, args ...any) {
	if a.json {
		a.out.JSON(value)
	} else {
		a.out.Linef(format, args...)
	}
}

// note makes a remark to a person. Losing one is no reason to fail.
func (a *app) note(format string, args ...any) {
	if !a.json {
		a.notes.Linef(format, args...)
		_ = a.notes.Flush()
	}
}

func examples(lines ...string) string {
	return "  " + strings.Join(lines, "\n  ")
}

// enumWord returns a value of the API as commands show it: in_flight for
// GROUP_STATE_IN_FLIGHT.
func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// counted returns "1 message" or "2 messages".
func counted[N int | int64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}
