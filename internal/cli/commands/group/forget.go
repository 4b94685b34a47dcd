package group

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func forgetCommand(env *cmdutil.Env) *cobra.Command {
	var (
		request   apipb.ForgetRequest
		confirmed bool
	)
	cmd := &cobra.Command{
		Use: "forget NAME", SuggestFor: []string{"leave", "unsubscribe"}, Short: "Stop a group reading a topic, and holding its messages",
		Long: `Drop a group's place in a topic, so that retention no longer keeps messages for it. Stop
its consumers of that topic first: a poll ties the group to it again, as a new reader.

With --client, take a dead client out of a broadcast group before its timeout does.`,
		Example:           cmdutil.Examples("ferry group forget billing --topic orders --yes", `ferry group forget caches --client "$id" --yes`),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	env.AddTopicFlag(cmd, &request.Topic, "the topic to leave")
	cmdutil.AddClientIDFlag(cmd, &request.ClientId, "only this client of a broadcast group; without --topic, in every topic")
	cmdutil.AddYesFlag(cmd, &confirmed)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		switch request.Group = args[0]; {
		case request.ClientId != "" && request.Topic == "":
			return forgetClient(ctx, env, cluster, &apipb.LeaveRequest{Group: request.Group, ClientId: request.ClientId}, confirmed)
		case request.Topic == "":
			return cmdutil.Usagef("--topic is required: a group has a place in each topic that it reads")
		case !confirmed:
			return cmdutil.Usagef("this gives up what group %s has not finished in topic %s, for good; add --yes to go ahead",
				fault.Quote(request.Group), fault.Quote(request.Topic))
		}
		_, err := cluster.ForgetTopic(ctx, &request)
		switch {
		case err != nil:
		case request.ClientId != "":
			env.Report(map[string]any{"name": request.Group, "topic": request.Topic, "client_id": request.ClientId, "forgotten": true},
				"client %s of group %s no longer reads %s", fault.Quote(request.ClientId), request.Group, request.Topic)
		default:
			env.Report(map[string]any{"name": request.Group, "topic": request.Topic, "forgotten": true}, "group %s no longer reads %s", request.Group, request.Topic)
		}
		return err
	})
}

func forgetClient(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, request *apipb.LeaveRequest, confirmed bool) error {
	if !confirmed {
		return cmdutil.Usagef("this gives up what client %s of group %s has not finished, for good; add --yes to go ahead",
			fault.Quote(request.ClientId), fault.Quote(request.Group))
	}
	_, err := cluster.LeaveGroup(ctx, request)
	if err == nil {
		env.Report(map[string]any{"name": request.Group, "client_id": request.ClientId, "forgotten": true},
			"group %s no longer keeps a place for %s", request.Group, fault.Quote(request.ClientId))
	}
	return err
}
