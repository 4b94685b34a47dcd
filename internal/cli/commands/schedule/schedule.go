// Package schedule implements `ferry schedule`.
package schedule

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry schedule`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("schedule", "Send a message by a cron expression, or at an interval",
		createCommand(env), listCommand(env), describeCommand(env), updateCommand(env),
		pauseCommand(env, "pause", "Stop a schedule's ticks"),
		pauseCommand(env, "resume", "Start a schedule's ticks again; those of the pause fire as one"),
		triggerCommand(env), env.DeleteCommand("schedule", "its future ticks", names, client.Admin.DeleteSchedule))
}

func names(ctx context.Context, cluster *adminclient.Client, prefix string) []string {
	page, _ := cluster.ListSchedules(ctx, &apipb.SchedulesRequest{Prefix: prefix})
	return views.Each(page.GetSchedules(), (*apipb.Schedule).GetName)
}

// report prints what a change has made of a schedule.
func report(env *cmdutil.Env, verb string, schedule *apipb.Schedule) {
	view, outlook := views.NewSchedule(schedule), ""
	switch {
	case view.Paused && verb != "paused":
		outlook = ", which is paused"
	case view.Paused:
	case view.TopicPaused:
		outlook = fmt.Sprintf(", which waits for `ferry timer resume %s`", view.Topic)
	case len(view.Next) > 0:
		outlook = ", next tick " + view.Next[0]
	}
	env.Report(view, "%s schedule %s%s", verb, view.Name, outlook)
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var (
		request apipb.SchedulesRequest
		limit   int
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the schedules",
		Example: cmdutil.Examples("ferry schedule list", "ferry schedule list --topic jobs --json"),
	}
	env.AddTopicFlag(cmd, &request.Topic, "only those that send to this topic")
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "only those whose names start with this `TEXT`")
	cmdutil.AddMatchFlag(cmd, &request.Match)
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		empty := "There are no schedules. Make one with `ferry schedule create`."
		if request.Topic != "" || request.Prefix != "" || request.Match != "" {
			empty = "No schedule matches."
		}
		request.Bodies = env.JSON
		return env.List(limit, cmdutil.Lister{
			Header: []string{"NAME", "TOPIC", "WHEN", "STATE", "NEXT", "FIRED", "MISSED"}, Empty: empty,
			Next: cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
				request.Page, request.Limit = page, atMost
				list, err := cluster.ListSchedules(ctx, &request)
				return cmdutil.RowsOf(list.GetSchedules(), views.NewSchedule), list.GetNextPage(), err
			}),
		})
	})
}

func pauseCommand(env *cmdutil.Env, verb, short string) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: verb + " NAME", Short: short,
		Example:           cmdutil.Examples("ferry schedule " + verb + " nightly-report"),
		ValidArgsFunction: env.CompleteArgument(names),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		schedule, err := cluster.PauseSchedule(ctx, &apipb.PauseScheduleRequest{Name: args[0], Paused: verb == "pause"})
		if err == nil {
			report(env, verb+"d", schedule)
		}
		return err
	})
}

func triggerCommand(env *cmdutil.Env) *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use: "trigger NAME", SuggestFor: []string{"run", "fire"}, Short: "Send a schedule's message now, and move no tick",
		Example:           cmdutil.Examples("ferry schedule trigger nightly-report"),
		ValidArgsFunction: env.CompleteArgument(names),
	}
	cmd.Flags().StringVar(&id, "id", "", "the message's `ID`; inside the dedup window a repeat sends nothing (default: a new one)")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		id = cmp.Or(id, adminclient.NewIDs().Next())
		sent, err := cluster.TriggerSchedule(ctx, &apipb.TriggerRequest{Name: args[0], MessageId: id})
		if adminclient.MayHaveHappened(err) {
			return fmt.Errorf("%w\nIt may have been sent. To repeat it without a double, add --id %s", err, id)
		} else if err != nil {
			return err
		}
		view := views.Receipt{
			MessageID: id, Topic: sent.Topic, Offset: new(int64(sent.Receipt.GetOffset())),
			Due: units.FormatTime(sent.Receipt.GetDueMs()), Duplicate: sent.Receipt.GetDuplicate(),
		}
		env.Report(view, "%v", view)
		return nil
	})
}
