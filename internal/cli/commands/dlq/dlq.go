// Package dlq implements `ferry dlq`.
package dlq

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry dlq`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("dlq", "Search, export, redrive and purge a group's dead letters",
		listCommand(env), exportCommand(env), redriveCommand(env), purgeCommand(env))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "list GROUP", Aliases: []string{"ls"}, Short: "List the messages that used up their attempts",
		Long:              "List a group's dead letters, oldest first, or those that match every flag. Looking changes nothing.",
		Example:           cmdutil.Examples("ferry dlq list billing --limit 10 --json", "ferry dlq list billing --topic refunds --text EUR"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	cmdutil.AddLimitFlag(cmd, &limit)
	chosen := addFilterFlags(env, cmd)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		filter, err := chosen.filter()
		if err != nil {
			return err
		}
		list := cmdutil.Lister{
			Header: append([]string{"MESSAGE ID", "OFFSET", "FROM TOPIC", "ATTEMPTS"}, views.ContentHeader...),
			Empty:  "No dead letter matches.",
			Next: cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
				found, err := cluster.SearchDeadLetters(ctx, &apipb.DeadLetterSearch{Group: args[0], Filter: filter, Page: page, Limit: atMost})
				return cmdutil.RowsOf(found.GetLetters(), views.NewDeadLetter), found.GetNextPage(), err
			}),
		}
		if letters.IsEmpty(filter) {
			list.Empty, list.Next = "The group has no dead letters.", allLetters(ctx, cluster, args[0])
		}
		return env.List(limit, list)
	})
}

// allLetters pages with the call that every release knows, so that it works during a rolling upgrade.
func allLetters(ctx context.Context, cluster *adminclient.Client, group string) func(atMost uint32) ([]cmdutil.Row, error) {
	return cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
		list, next, err := letters.List(ctx, cluster, group, page, atMost)
		return cmdutil.RowsOf(list, views.NewDeadLetter), next, err
	})
}

func exportCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export GROUP", Short: "Print dead letters as a file that `ferry send --file` takes",
		Long: `Print a group's dead letters, or those that match every flag, as a JSON object on each
line. They stay in the queue. A send of the file makes new messages, for every group of
its topic.`,
		Example:           cmdutil.Examples("ferry dlq export billing --topic refunds > refunds.jsonl"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	chosen := addFilterFlags(env, cmd)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		filter, err := chosen.filter()
		if err != nil {
			return err
		}
		for request, exported := (&apipb.DeadLetterSearch{Group: args[0], Filter: filter}), 0; ; {
			found, err := cluster.SearchDeadLetters(ctx, request)
			if err != nil {
				return err
			}
			for _, letter := range found.Letters {
				env.Out.JSON(views.NewExportedLetter(letter))
			}
			if err := env.Out.Flush(); err != nil {
				return err
			}
			if exported, request.Page = exported+len(found.Letters), found.NextPage; request.Page == "" {
				env.Note("Exported %s.", units.Count(exported, "dead letter"))
				return nil
			}
		}
	})
}
