package broker

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	endTransactionCall     = onLeader(forwardpb.LeaderServer.EndTransaction)
	searchTransactionsCall = onLeader(forwardpb.LeaderServer.SearchTransactions)
	listTransactionsCall   = onLeader(forwardpb.LeaderServer.ListTransactions)
)

// EndTransaction commits or rolls back.
func (b *Broker) EndTransaction(ctx context.Context, request *apipb.EndTransactionRequest) (*apipb.Transaction, error) {
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckMessageID, request.MessageId)); err != nil {
		return nil, err
	}
	return endTransactionCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// ListTransactions returns a page of the undecided transactions.
func (b *Broker) ListTransactions(ctx context.Context, request *apipb.TransactionsRequest) (*apipb.TransactionList, error) {
	request.Match = strings.TrimSpace(request.Match)
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), limits.CheckMatch(request.Match)); err != nil {
		return nil, err
	} else if request.Match != "" {
		return searchTransactionsCall.call(ctx, b.router.shardOf(request.Topic), request)
	}
	return listTransactionsCall.call(ctx, b.router.shardOf(request.Topic), request)
}

func unlessEmpty(check func(string) error, text string) error {
	if text == "" {
		return nil
	}
	return check(text)
}
