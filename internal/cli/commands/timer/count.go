package timer

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func countCommand(env *cmdutil.Env) *cobra.Command {
	var request apipb.CountTimersRequest
	cmd := &cobra.Command{
		Use: "count TOPIC", Short: "Count a topic's pending timers",
		Long: `Print how many pending timers are due in a range. The count is exact, and takes no longer
for millions. With --step, print a row for each bucket of that width, up to 1,000.`,
		Example: cmdutil.Examples(
			"ferry timer count reminders --from 2030-01-31T09:00:00Z --to 2030-01-31T17:00:00Z", "ferry timer count reminders --step 1d"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	flagtype.Time.OptionalVar(cmd.Flags(), &request.FromMs, "from", "only those due at this time or later, as in 2030-01-31T09:00:00Z")
	flagtype.Time.OptionalVar(cmd.Flags(), &request.ToMs, "to", "only those due at this time or earlier")
	flagtype.PositiveMillis.Var(cmd.Flags(), &request.StepMs, "step", "", "count in buckets of this width, from --from or else from round times in UTC")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.CheckRange(request.FromMs, request.ToMs); err != nil {
			return err
		}
		request.Topic = args[0]
		counts, err := cluster.CountTimers(ctx, &request)
		if err != nil {
			return err
		}
		view := views.NewTimerCounts(request.Topic, counts)
		switch {
		case env.JSON || request.StepMs == 0:
			env.Report(view, "%d", view.Count)
		case len(view.Buckets) == 0:
			env.Note("No pending timer matches.")
		default:
			table := env.Out.Table("FROM", "TO", "TIMERS")
			for _, bucket := range view.Buckets {
				table.Row(bucket.From, bucket.To, bucket.Count)
			}
			table.Print()
		}
		return nil
	})
}
