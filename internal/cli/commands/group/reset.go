package group

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func resetCommand(env *cmdutil.Env) *cobra.Command {
	var request apipb.ResetRequest
	cmd := &cobra.Command{
		Use: "reset NAME", Short: "Move a group's place in a topic, to replay or to skip",
		Long: `Start a group again at the first message that became visible at or after a time. It gets
everything from there on, acked or not, and nothing before. Its leases in the topic end,
and it forgets the filters that no running consumer uses. In a broadcast group this moves
each client that reads the topic now, or only --client.`,
		Example: cmdutil.Examples(
			"ferry group reset billing --topic orders --to earliest",
			"ferry group reset billing --topic orders --to 2030-01-31T09:00:00Z"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	env.AddTopicFlag(cmd, &request.Topic, "the topic to move in (required)")
	flagtype.New("PLACE", views.ParsePosition).Var(cmd.Flags(), &request.FromMs, "to", "", "earliest, latest, or a time such as 2030-01-31T09:00:00Z (required)")
	cmdutil.AddClientIDFlag(cmd, &request.ClientId, "move only this client of a broadcast group")
	cmdutil.CompleteChoices(cmd, "to", "earliest", "latest")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		switch request.Group = args[0]; {
		case request.Topic == "":
			return cmdutil.Usagef("--topic is required: a group has a place in each topic that it reads")
		case !cmd.Flags().Changed("to"):
			return cmdutil.Usagef("--to is required: give earliest, latest or a time")
		}
		progress, err := cluster.ResetGroup(ctx, &request)
		if err == nil {
			env.Report(views.Reset{Name: request.Group, Progress: views.NewProgress(progress)},
				"reset group %s in %s; its backlog there is %d", request.Group, request.Topic, progress.Backlog)
		}
		return err
	})
}
