// Package dlq implements `ferry dlq`.
package dlq

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry dlq`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("dlq", "List, redrive and purge a group's dead letters", listCommand(env), redriveCommand(env), purgeCommand(env))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "list GROUP", Aliases: []string{"ls"}, Short: "List the messages that used up their attempts",
		Long:              "List a group's dead letters, oldest first. Looking changes nothing.",
		Example:           cmdutil.Examples("ferry dlq list billing --limit 10 --json"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		var from uint64
		return env.List(limit, cmdutil.Lister{
			Header: append([]string{"MESSAGE ID", "FROM TOPIC", "ATTEMPTS"}, views.ContentHeader...),
			Empty:  "The group has no dead letters.",
			Next: func(atMost uint32) ([]cmdutil.Row, error) {
				page, err := cluster.ListDeadLetters(ctx, &apipb.DeadLettersRequest{Group: args[0], FromOffset: from, Limit: atMost})
				for _, delivery := range page.GetDeliveries() {
					from = delivery.Offset + 1
				}
				return cmdutil.RowsOf(page.GetDeliveries(), views.NewDeadLetter), err
			},
		})
	})
}
