package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) liteCommand() *cobra.Command {
	return parent("lite", "List and delete the lite topics within a topic", a.liteListCommand(), a.liteDeleteCommand())
}

type liteView struct {
	Name        string `json:"name"`
	Group       string `json:"group"`
	Owner       string `json:"owner"`
	Backlog     uint64 `json:"backlog"`
	Subscribers uint64 `json:"subscribers"`
	Messages    uint64 `json:"messages"`
	FirstOffset uint64 `json:"first_offset"`
	NextOffset  uint64 `json:"next_offset"`
}

func viewLite(lite *apipb.LiteTopic) liteView {
	return liteView{
		Name: lite.Name, Group: lite.Group, Owner: lite.Owner, Backlog: lite.Backlog, Subscribers: lite.Subscribers,
		Messages: lite.NextOffset - lite.FirstOffset, FirstOffset: lite.FirstOffset, NextOffset: lite.NextOffset,
	}
}

func (l liteView) cells() []any {
	return []any{l.Name, l.Group, l.Owner, l.Backlog, l.Subscribers, l.Messages}
}

func (a *app) liteListCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "list TOPIC", Aliases: []string{"ls"}, Short: "List a topic's lite topics, with their owners and backlogs",
		Long: `List lite topics by name, with a row for each group that is bound to TOPIC. Only an
exclusive group has owners.`,
		Example:           examples("ferry lite list chats --limit 10"),
		ValidArgsFunction: a.completeArgument(topicNames),
	}
	addLimitFlag(cmd, &limit)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		return a.list(limit, lister{
			header: []string{"NAME", "GROUP", "OWNER", "BACKLOG", "SUBSCRIBERS", "MESSAGES"},
			none:   "The topic has no lite topics. The first `ferry send --lite-topic NAME` makes one.",
			next: paged(func(page string, most uint32) ([]row, string, error) {
				reply, err := cluster.ListLiteTopics(ctx, &apipb.LiteTopicsRequest{Topic: args[0], Page: page, Limit: most})
				return rowsOf(reply.GetLiteTopics(), viewLite), reply.GetNextPage(), err
			}),
		})
	})
}

func (a *app) liteDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete TOPIC NAME", Short: "Delete a lite topic with its messages and offsets",
		Long:              "Delete a lite topic's messages, and every group's place in it. Its subscriptions stay, and\nthe next send makes it again.",
		Example:           examples("ferry lite delete chats room-42"),
		ValidArgsFunction: a.completeWithinTopic(liteNames),
	}
	cmd.Flags().BoolP("yes", "y", false, "not needed; taken because the other deletes take it")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		_, err := cluster.DeleteLiteTopic(ctx, &apipb.LiteTopicName{Topic: args[0], Name: args[1]})
		if err == nil {
			a.report(map[string]any{"topic": args[0], "name": args[1], "deleted": true}, "deleted lite topic %s of %s", args[1], args[0])
		}
		return err
	})
}
