// Package cli is the root of the ferry command. Each family of subcommands has a package under
// commands/, and cmdutil holds what they share.
//
// Results go to stdout, as tables or with --json as JSON. Errors go to stderr, with the next step.
// The exit code is 0 on success, 1 on failure and 2 on bad usage.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/commands/apply"
	"github.com/ferrymq/ferry/internal/cli/commands/backup"
	"github.com/ferrymq/ferry/internal/cli/commands/bench"
	"github.com/ferrymq/ferry/internal/cli/commands/cert"
	"github.com/ferrymq/ferry/internal/cli/commands/client"
	"github.com/ferrymq/ferry/internal/cli/commands/cluster"
	"github.com/ferrymq/ferry/internal/cli/commands/dlq"
	"github.com/ferrymq/ferry/internal/cli/commands/group"
	"github.com/ferrymq/ferry/internal/cli/commands/lite"
	"github.com/ferrymq/ferry/internal/cli/commands/message"
	"github.com/ferrymq/ferry/internal/cli/commands/migrate"
	"github.com/ferrymq/ferry/internal/cli/commands/overview"
	"github.com/ferrymq/ferry/internal/cli/commands/receive"
	"github.com/ferrymq/ferry/internal/cli/commands/schedule"
	"github.com/ferrymq/ferry/internal/cli/commands/send"
	"github.com/ferrymq/ferry/internal/cli/commands/serve"
	"github.com/ferrymq/ferry/internal/cli/commands/shard"
	"github.com/ferrymq/ferry/internal/cli/commands/timer"
	"github.com/ferrymq/ferry/internal/cli/commands/topic"
	"github.com/ferrymq/ferry/internal/cli/commands/txn"
	"github.com/ferrymq/ferry/internal/cli/commands/user"
	"github.com/ferrymq/ferry/internal/cli/output"
)

// Main runs the process's command line and returns its exit code. Call it once in a process.
func Main(version string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal starts a graceful stop. A second kills the process.
	context.AfterFunc(ctx, stop)

	env := &cmdutil.Env{Version: version + serve.BuildNote, Out: output.New(os.Stdout), Notes: output.New(os.Stderr)}
	cmd, err := newRoot(env).ExecuteContextC(ctx)
	if flushErr := env.Out.Flush(); err == nil {
		err = flushErr
	}
	if err == nil {
		return 0
	}
	text, code := explain(env, cmd, err)
	fmt.Fprintln(os.Stderr, "ferry: "+output.EscapeLines(text))
	return code
}

func newRoot(env *cmdutil.Env) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := cmdutil.Parent("ferry", "A replicated message broker that speaks RocketMQ 5's protocol")
	root.Example = cmdutil.Examples("ferry dev", "ferry send orders hello --delay 5s", "ferry receive orders --group billing --wait 10s")
	root.Version = env.Version
	root.SetVersionTemplate("ferry {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(cmdutil.FlagError)
	env.AddGlobalFlags(root.PersistentFlags())

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Run nodes", serve.DevCommand(env), serve.Command(env))
	section("Send and receive", send.Command(env), receive.Command(env), message.Command(env),
		timer.Command(env), schedule.Command(env), lite.Command(env), txn.Command(env), dlq.Command(env), bench.Command(env))
	section("Manage a cluster", overview.Command(env), cluster.Command(env), shard.Command(env), topic.Command(env), group.Command(env), client.Command(env), apply.ExportCommand(env), apply.Command(env))
	section("Secure a cluster", cert.Command(env), user.Command(env))
	section("Keep data safe", backup.Command(env), backup.RestoreCommand(env), backup.InspectCommand(env), migrate.Command(env))
	root.AddCommand(versionCommand(env), completionCommand(env))
	root.SetHelpCommand(helpCommand())
	cmdutil.CompleteByPlaceholder(root)
	return root
}
