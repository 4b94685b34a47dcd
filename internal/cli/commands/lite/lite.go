// Package lite implements `ferry lite`.
package lite

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry lite`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("lite", "List and delete the lite topics within a topic", listCommand(env), deleteCommand(env))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var (
		match string
		limit int
	)
	cmd := &cobra.Command{
		Use: "list TOPIC", Aliases: []string{"ls"}, Short: "List a topic's lite topics, with their owners and backlogs",
		Long: `List lite topics by name, with a row for each group that is bound to TOPIC. Only an
exclusive group has owners. With no bound group, the backlog is the greatest among the
groups that read TOPIC.`,
		Example:           cmdutil.Examples("ferry lite list chats --limit 10"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	cmd.Flags().StringVar(&match, "match", "", "only the names that contain this `TEXT`, in either case")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		empty := "The topic has no lite topics. The first `ferry send --lite-topic NAME` makes one."
		if match != "" {
			empty = "No lite topic matches."
		}
		return env.List(limit, cmdutil.Lister{
			Header: []string{"NAME", "GROUP", "OWNER", "BACKLOG", "SUBSCRIBERS", "MESSAGES"},
			Empty:  empty,
			Next: cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
				reply, err := cluster.ListLiteTopics(ctx, &apipb.LiteTopicsRequest{Topic: args[0], Match: match, Page: page, Limit: atMost})
				return cmdutil.RowsOf(reply.GetLiteTopics(), views.NewLiteTopic), reply.GetNextPage(), err
			}),
		})
	})
}

func deleteCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete TOPIC NAME", Short: "Delete a lite topic with its messages and offsets",
		Long:              "Delete a lite topic's messages, and every group's place in it. Its subscriptions stay, and\nthe next send makes it again.",
		Example:           cmdutil.Examples("ferry lite delete chats room-42"),
		ValidArgsFunction: env.CompleteWithinTopic(cmdutil.LiteNames),
	}
	cmd.Flags().BoolP("yes", "y", false, "not needed; taken because the other deletes take it")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		err := env.GoClient(ctx, cluster).Admin().DeleteLiteTopic(ctx, args[0], args[1])
		if err == nil {
			env.Report(map[string]any{"topic": args[0], "name": args[1], "deleted": true}, "deleted lite topic %s of %s", args[1], args[0])
		}
		return err
	})
}
