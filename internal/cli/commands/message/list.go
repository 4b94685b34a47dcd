package message

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func listCommand(env *cmdutil.Env) *cobra.Command {
	var (
		request apipb.BrowseRequest
		limit   int
	)
	cmd := &cobra.Command{
		Use: "list TOPIC", Aliases: []string{"ls"}, Short: "List a topic's messages by time, with no group",
		Long: `List the messages that a topic holds, in the order in which they entered it. A timer enters
when it fires, and a transaction when it commits. Looking changes nothing.`,
		Example: cmdutil.Examples(
			"ferry message list orders --newest-first --limit 10", "ferry message list orders --from 2030-01-31T09:00:00Z --to 2030-01-31T09:05:00Z --json"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	flagtype.Time.OptionalVar(cmd.Flags(), &request.FromMs, "from", "only those that entered the topic at this time or later, as in 2030-01-31T09:00:00Z")
	flagtype.Time.OptionalVar(cmd.Flags(), &request.ToMs, "to", "only those that entered it at this time or earlier")
	flagtype.NonEmpty("NAME", "the name is empty; give a lite topic's").Var(cmd.Flags(), &request.LiteTopic, "lite-topic", "", "only those of this lite topic")
	env.AddShardFlag(cmd, &request.Shard, "only those on this shard")
	cmd.Flags().BoolVar(&request.NewestFirst, "newest-first", false, "start with the newest")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.CheckRange(request.FromMs, request.ToMs); err != nil {
			return err
		}
		request.Topic = args[0]
		none := "The topic has no messages."
		if request.FromMs != nil || request.ToMs != nil || request.LiteTopic != "" || request.Shard != nil {
			none = "No message matches."
		}
		return env.List(limit, cmdutil.Lister{
			Header: append([]string{"VISIBLE", "MESSAGE ID"}, views.ContentHeader...),
			Empty:  none,
			Next: cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
				request.Page, request.Limit = page, atMost
				reply, err := cluster.BrowseMessages(ctx, &request)
				return cmdutil.RowsOf(reply.GetDeliveries(), views.NewBrowsed), reply.GetNextPage(), err
			}),
		})
	})
}
