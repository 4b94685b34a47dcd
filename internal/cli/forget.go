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
its consumers of that topic first: a poll ties the group to it again, as a new reader.

With --client, take a dead client out of a broadcast group before its timeout does.`,
		Example:           examples("ferry group forget billing --topic orders --yes", `ferry group forget caches --client "$id" --yes`),
		ValidArgsFunction: a.completeArgument(groupNames),
	}
	a.addTopicFlag(cmd, &request.Topic, "the topic to leave")
	addClientFlag(cmd, &request.ClientId, "only this client of a broadcast group; without --topic, in every topic")
	cmd.Flags().BoolVarP(&confirmed, "yes", "y", false, "confirm; this cannot be undone")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		switch request.Group = args[0]; {
		case request.ClientId != "" && request.Topic == "":
			return a.forgetClient(ctx, cluster, &apipb.LeaveRequest{Group: request.Group, ClientId: request.ClientId}, confirmed)
		case request.Topic == "":
			return usagef("--topic is required: a group has a place in each topic that it reads")
		case !confirmed:
			return usagef("this gives up what group %s has not finished in topic %s, for good; add --yes to go ahead",
				fault.Quote(request.Group), fault.Quote(request.Topic))
		}
		_, err := cluster.ForgetTopic(ctx, &request)
		switch {
		case err != nil:
		case request.ClientId != "":
			a.report(map[string]any{"name": request.Group, "topic": request.Topic, "client_id": request.ClientId, "forgotten": true},
				"client %s of group %s no longer reads %s", fault.Quote(request.ClientId), request.Group, request.Topic)
		default:
			a.report(map[string]any{"name": request.Group, "topic": request.Topic, "forgotten": true}, "group %s no longer reads %s", request.Group, request.Topic)
		}
		return err
	})
}

func (a *app) forgetClient(ctx context.Context, cluster *client.Client, request *apipb.LeaveRequest, confirmed bool) error {
	if !confirmed {
		return usagef("this gives up what client %s of group %s has not finished, for good; add --yes to go ahead",
			fault.Quote(request.ClientId), fault.Quote(request.Group))
	}
	_, err := cluster.LeaveGroup(ctx, request)
	if err == nil {
		a.report(map[string]any{"name": request.Group, "client_id": request.ClientId, "forgotten": true},
			"group %s no longer keeps a place for %s", request.Group, fault.Quote(request.ClientId))
	}
	return err
}
