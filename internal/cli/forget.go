package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) groupForgetCommand() *cobra.Command {
	var (
		request   apipb.ForgetRequest
		confirmed bool
	)
	cmd := &cobra.Command{
		Use: "forget NAME", SuggestFor: []string{"leave", "unsubscribe"}, Short: "Stop a group reading a topic, and holding its messages",
		Long: `Drop a group's place in a topic, so that retention no longer keeps messages for it. Stop
its consumers of that topic first: a poll ties the group to it again, as a new reader.`,
		Example:           examples("ferry group forget billing --topic orders --yes"),
		ValidArgsFunction: a.completeArgument(groupNames),
	}
	a.addTopicFlag(cmd, &request.Topic, "the topic to leave (required)")
	cmd.Flags().BoolVarP(&confirmed, "yes", "y", false, "confirm; this cannot be undone")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		switch request.Group = args[0]; {
		case request.Topic == "":
			return usagef("--topic is required: a group has a place in each topic that it reads")
		case !confirmed:
			return usagef("this gives up what group %s has not finished in topic %s, for good; add --yes to go ahead",
				fault.Quote(request.Group), fault.Quote(request.Topic))
		}
		_, err := cluster.ForgetTopic(ctx, &request)
		if err == nil {
			a.report(map[string]any{"name": request.Group, "topic": request.Topic, "forgotten": true}, "group %s no longer reads %s", request.Group, request.Topic)
		}
		return err
	})
}
