package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) messageCommand() *cobra.Command {
	return parent("message", "Find out what became of a message, or skip a stuck one",
		a.messageGetCommand(), a.messageFindCommand(), a.messageSkipCommand())
}

func (a *app) messageGetCommand() *cobra.Command {
	var topic string
	cmd := &cobra.Command{
		Use: "get ID", Short: "Show a message, what became of it in each group, and why it waits",
		Long:    "Show the message with this id, and its state in each group that reads its topic. Looking\nchanges nothing. Exit 1 if there is no such message.",
		Example: examples(`ferry message get "$id"`, `ferry message get "$id" --topic orders --json`),
	}
	a.addTopicFlag(cmd, &topic, "look only in this topic")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		all, err := messagesWith(ctx, cluster, args[0], topic)
		if err != nil {
			return err
		}
		if len(all) > 1 {
			a.note("Clients gave this id to %d messages.", len(all))
		}
		for i, message := range all {
			if a.json {
				a.out.JSON(viewFound(message))
				continue
			} else if i > 0 {
				a.out.Linef("")
			}
			viewFound(message).describe(a.out)
		}
		return nil
	})
}

func (a *app) messageFindCommand() *cobra.Command {
	var (
		key   string
		limit int
	)
	cmd := &cobra.Command{
		Use: "find TOPIC", Short: "List the messages with a key, and what became of them",
		Long:              "List a topic's messages that have --key, newest first. Looking changes nothing.",
		Example:           examples("ferry message find orders --key order-42"),
		ValidArgsFunction: a.completeArgument(topicNames),
	}
	keyFlag.flag(cmd.Flags(), &key, "key", "", "a key that they were sent with (required)")
	addLimitFlag(cmd, &limit)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		if key == "" {
			return usagef("--key is required; to look by id, use `ferry message get`")
		}
		var messages gatherer
		return a.list(limit, lister{
			header: append([]string{"MESSAGE ID", "STORED", "STATE", "GROUPS"}, contentHeader...),
			none:   "No message in the topic has that key.",
			next: paged(func(page string, _ uint32) ([]row, string, error) {
				reply, err := cluster.FindMessages(ctx, &apipb.FindRequest{Topic: args[0], Key: key, Page: page})
				if err != nil {
					return nil, "", err
				}
				return rowsOf(messages.add(reply.Found, reply.NextPage == ""), viewFound), reply.NextPage, nil
			}),
		})
	})
}
