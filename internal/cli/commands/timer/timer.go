// Package timer implements `ferry timer`.
package timer

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry timer`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("timer", "List, count, cancel, move and pause delayed messages",
		listCommand(env), countCommand(env), cancelCommand(env), rescheduleCommand(env), pauseCommand(env), resumeCommand(env))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var (
		request apipb.TimersRequest
		limit   int
	)
	cmd := &cobra.Command{
		Use: "list TOPIC", Aliases: []string{"ls"}, Short: "List a topic's pending timers",
		Long:              "List pending timers by due time or, with --key, in the order of sending.",
		Example:           cmdutil.Examples("ferry timer list reminders --limit 10", "ferry timer list reminders --key order-42 --json"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	flagtype.Time.OptionalVar(cmd.Flags(), &request.FromMs, "from", "only those due at this time or later, as in 2030-01-31T09:00:00Z")
	flagtype.Time.OptionalVar(cmd.Flags(), &request.ToMs, "to", "only those due at this time or earlier")
	flagtype.MessageKey.Var(cmd.Flags(), &request.Key, "key", "", "only those with this key")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.CheckRange(request.FromMs, request.ToMs); err != nil {
			return err
		}
		request.Topic = args[0]
		none := "The topic has no pending timers."
		if request.FromMs != nil || request.ToMs != nil || request.Key != "" {
			none = "No pending timer matches."
		}
		return env.List(limit, cmdutil.Lister{
			Header: []string{"DUE", "MESSAGE ID", "TAG", "KEYS", "HANDLE"},
			Empty:  none,
			Next:   timerPages(ctx, cluster, &request),
		})
	})
}

func timerPages(ctx context.Context, admin apipb.AdminClient, request *apipb.TimersRequest) func(atMost uint32) ([]cmdutil.Row, error) {
	return cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
		request.Page, request.Limit = page, atMost
		reply, err := admin.ListTimers(ctx, request)
		return cmdutil.RowsOf(reply.GetTimers(), views.NewTimer), reply.GetNextPage(), err
	})
}

func cancelCommand(env *cmdutil.Env) *cobra.Command {
	var key string
	cmd := &cobra.Command{
		Use: "cancel TOPIC [HANDLE]", Short: "Cancel a timer, or every timer with a key",
		Long: `Cancel the timer with HANDLE, or all of the topic's pending timers with --key. Success
means that they never fire, and a repeat within cancel-memory succeeds again. Exit 1 if
nothing was pending.`,
		Example:           cmdutil.Examples("ferry timer cancel reminders --key order-42", `ferry timer cancel reminders "$handle"`),
		ValidArgsFunction: env.CompleteWithinTopic(cmdutil.TimerHandles),
	}
	flagtype.MessageKey.Var(cmd.Flags(), &key, "key", "", "cancel every pending timer with this key")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		handle, err := handleOrKey("cancel", args, key)
		if err != nil {
			return err
		}
		request := &apipb.CancelRequest{Topic: args[0], Handles: []string{handle}}
		result, err := cancelOne(ctx, cluster, request)
		if err == nil {
			view := views.NewCancelled(request.Topic, result)
			env.Report(view, "%v", view)
		}
		return err
	})
}

func cancelOne(ctx context.Context, cluster *adminclient.Client, request *apipb.CancelRequest) (*apipb.Cancelled, error) {
	reply, err := cluster.CancelTimers(ctx, request)
	switch {
	case adminclient.MayHaveHappened(err):
		return nil, fmt.Errorf("%w\nIt may have been cancelled. Repeat the command to find out", err)
	case err != nil:
		return nil, err
	case len(reply.Results) != 1:
		return nil, fmt.Errorf("the cluster gave %d results for one handle", len(reply.Results))
	}
	return reply.Results[0], fault.Decode(reply.Results[0].Fault)
}

func rescheduleCommand(env *cmdutil.Env) *cobra.Command {
	var (
		request apipb.RescheduleRequest
		key     string
	)
	cmd := &cobra.Command{
		Use: "reschedule TOPIC [HANDLE]", Short: "Give a timer, or every timer with a key, a new due time",
		Long: `Move the timer with HANDLE, or all of the topic's pending timers with --key, in one step.
Handles stay valid. A time in the past means now. Exit 1 if nothing was pending.`,
		Example: cmdutil.Examples(
			"ferry timer reschedule reminders --key order-42 --delay 2h", `ferry timer reschedule reminders "$handle" --at 2030-01-31T09:00:00Z`),
		ValidArgsFunction: env.CompleteWithinTopic(cmdutil.TimerHandles),
	}
	flagtype.MessageKey.Var(cmd.Flags(), &key, "key", "", "move every pending timer with this key")
	flagtype.Millis.OptionalVar(cmd.Flags(), &request.DelayMs, "delay", "deliver it this long from now")
	flagtype.Time.OptionalVar(cmd.Flags(), &request.DueMs, "at", "deliver it at this time, as in 2030-01-31T09:00:00Z")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) (err error) {
		request.Topic = args[0]
		request.Handle, err = handleOrKey("move", args, key)
		if err := cmp.Or(err, cmdutil.NotBoth(cmd, "delay", "at")); err != nil {
			return err
		}
		if request.DelayMs == nil && request.DueMs == nil {
			return cmdutil.Usagef("say what to change: --delay, --at")
		}
		timer, err := cluster.RescheduleTimer(ctx, &request)
		if err != nil {
			return err
		}
		view, what := views.NewTimer(timer), timer.MessageId
		if view.Moved > 1 || what == "" {
			what = units.Count(view.Moved, "timer")
		}
		env.Report(view, "rescheduled %s in %s, due %s", what, request.Topic, view.Due)
		return nil
	})
}

// handleOrKey returns the recall handle for the argument after the topic, or for --key.
func handleOrKey(verb string, args []string, key string) (string, error) {
	switch {
	case key != "" && len(args) > 1:
		return "", cmdutil.Usagef("give HANDLE or --key, not both")
	case key != "":
		return "key:" + key, nil
	case len(args) < 2:
		return "", cmdutil.Usagef("say what to %s: give HANDLE or --key", verb)
	}
	return args[1], nil
}
