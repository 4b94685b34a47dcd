package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) txnCommand() *cobra.Command {
	return parent("txn", "List and settle undecided transactions", a.txnListCommand(),
		a.txnEndCommand("commit", "Commit a transaction, so that its message is delivered", true),
		a.txnEndCommand("rollback", "Roll a transaction back, so that its message is never delivered", false))
}

// txnView is what is known of a transaction even after its decision.
type txnView struct {
	ID            string `json:"id"`
	TransactionID string `json:"transaction_id"`
	MessageID     string `json:"message_id"`
	Topic         string `json:"topic"`
	State         string `json:"state"`
}

func viewTxn(txn *apipb.Transaction) txnView {
	return txnView{txn.TransactionId, txn.TransactionId, txn.MessageId, txn.Topic, enumWord(txn.State, "TRANSACTION_STATE_")}
}

type undecidedView struct {
	txnView
	Checks   uint32 `json:"checks"`
	StoredAt string `json:"stored_at"`
	Producer string `json:"producer"`
}

func viewUndecided(txn *apipb.Transaction) undecidedView {
	return undecidedView{viewTxn(txn), txn.Checks, units.FormatTime(txn.StoredMs), txn.Producer}
}

func (u undecidedView) cells() []any {
	return []any{u.ID, u.MessageID, u.Topic, u.State, u.Checks, u.StoredAt, u.Producer}
}

func (a *app) txnListCommand() *cobra.Command {
	var (
		topic string
		limit int
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the transactions that are open or parked",
		Long: `List undecided transactions, oldest first. Producers are still asked about an open one.
A parked one has had all its checks, and waits for a commit or a rollback.`,
		Example: examples("ferry txn list --topic payments"),
	}
	a.addTopicFlag(cmd, &topic, "only those in this topic")
	addLimitFlag(cmd, &limit)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, _ []string) error {
		return a.list(limit, lister{
			header: []string{"ID", "MESSAGE ID", "TOPIC", "STATE", "CHECKS", "STORED", "PRODUCER"},
			none:   "No transaction is undecided.",
			next: paged(func(page string, most uint32) ([]row, string, error) {
				reply, err := cluster.ListTransactions(ctx, &apipb.TransactionsRequest{Topic: topic, Page: page, Limit: most})
				return rowsOf(reply.GetTransactions(), viewUndecided), reply.GetNextPage(), err
			}),
		})
	})
}

type decisionView struct {
	txnView
	Repeat bool `json:"repeat"`
}

func (d decisionView) String() string {
	text := fmt.Sprintf("%s transaction %s, of message %s in %s", strings.ReplaceAll(d.State, "_", " "), d.ID, d.MessageID, d.Topic)
	if d.Repeat {
		text += repeatNote
	}
	return text
}

func (a *app) txnEndCommand(verb, short string, commit bool) *cobra.Command {
	var topic string
	cmd := &cobra.Command{
		Use: verb + " ID", Short: short,
		Long: short + `.
ID is the transaction's or its message's. The first decision stands: a repeat succeeds,
and the opposite one fails.`,
		Example:           examples("ferry txn " + verb + ` "$id"`),
		ValidArgsFunction: a.completeArgument(transactionIDs),
	}
	a.addTopicFlag(cmd, &topic, "the transaction must be in this topic")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		if args[0] == "" {
			return usagef("ID is empty; give one from `ferry txn list`")
		}
		txn, err := cluster.EndTransaction(ctx, &apipb.EndTransactionRequest{TransactionId: args[0], MessageId: args[0], Topic: topic, Commit: commit})
		if client.MayHaveHappened(err) {
			return fmt.Errorf("%w\nIt may have been decided. Repeat the command to find out", err)
		}
		if err == nil {
			view := decisionView{viewTxn(txn), txn.StoredMs == 0}
			a.report(view, "%v", view)
		}
		return err
	})
}
