// Package txn implements `ferry txn`.
package txn

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry txn`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("txn", "List and settle undecided transactions", listCommand(env),
		endCommand(env, "commit", "Commit a transaction, so that its message is delivered", true),
		endCommand(env, "rollback", "Roll a transaction back, so that its message is never delivered", false))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var (
		topic, match string
		limit        int
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the transactions that are open or parked",
		Long: `List undecided transactions, oldest first. Producers are still asked about an open one.
A parked one has had all its checks, and waits for a commit or a rollback.`,
		Example: cmdutil.Examples("ferry txn list --topic payments"),
	}
	env.AddTopicFlag(cmd, &topic, "only those in this topic")
	cmd.Flags().StringVar(&match, "match", "", "only those with this `TEXT` in their topic, message id or producer")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		hidden := false
		err := env.List(limit, cmdutil.Lister{
			Header: []string{"ID", "MESSAGE ID", "TOPIC", "STATE", "CHECKS", "STORED", "PRODUCER"},
			Empty:  "No undecided transactions to show.",
			Next: cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
				reply, err := cluster.ListTransactions(ctx, &apipb.TransactionsRequest{Topic: topic, Match: match, Page: page, Limit: atMost})
				hidden = reply.GetPartlyHidden()
				return cmdutil.RowsOf(reply.GetTransactions(), views.NewUndecided), reply.GetNextPage(), err
			}),
		})
		if hidden {
			env.Note("Any in topics that you may not send to are hidden by your grants.")
		}
		return err
	})
}

func endCommand(env *cmdutil.Env, verb, short string, commit bool) *cobra.Command {
	var topic string
	cmd := &cobra.Command{
		Use: verb + " ID", Short: short,
		Long: short + `.
ID is the transaction's or its message's. The first decision stands: a repeat succeeds,
and the opposite one fails.`,
		Example:           cmdutil.Examples("ferry txn " + verb + ` "$id"`),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TransactionIDs),
	}
	env.AddTopicFlag(cmd, &topic, "the transaction must be in this topic")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if args[0] == "" {
			return cmdutil.Usagef("ID is empty; give one from `ferry txn list`")
		}
		txn, err := cluster.EndTransaction(ctx, &apipb.EndTransactionRequest{TransactionId: args[0], MessageId: args[0], Topic: topic, Commit: commit})
		if adminclient.MayHaveHappened(err) {
			return fmt.Errorf("%w\nIt may have been decided. Repeat the command to find out", err)
		}
		if err == nil {
			view := views.NewDecision(txn)
			env.Report(view, "%v", view)
		}
		return err
	})
}
