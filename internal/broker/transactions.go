package broker

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/broker/spread"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/refusal"
)

var (
	countUndecidedCall = onLeader(forwardpb.LeaderServer.CountUndecided)
	endTransactionCall = onLeader(forwardpb.LeaderServer.EndTransaction)
)

// transactionCalls decides transactions.
type transactionCalls struct{ router *router }

// EndTransaction commits or rolls back.
func (c transactionCalls) EndTransaction(ctx context.Context, request *apipb.EndTransactionRequest) (*apipb.Transaction, error) {
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckMessageID, request.MessageId)); err != nil {
		return nil, err
	}
	if request.MessageId == "" || handle.IsTransaction(request.TransactionId) {
		return onHandle(ctx, c.router, request.TransactionId, func(shard *dispatcher) (*apipb.Transaction, error) {
			return endTransactionCall.call(ctx, shard, request)
		})
	}
	return onShards(ctx, c.router, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.Transaction, error) {
		if len(shards) == 1 {
			return endTransactionCall.call(ctx, shards[0], request)
		}
		return endByMessageID(ctx, shards, request)
	})
}

// endByMessageID first counts the transactions with the id on every shard, since it must not end two.
func endByMessageID(ctx context.Context, shards []*dispatcher, request *apipb.EndTransactionRequest) (*apipb.Transaction, error) {
	counts, errs := onEach(shards, func(_ int, shard *dispatcher) (*forwardpb.Count, error) {
		return countUndecidedCall.call(ctx, shard, request)
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, unsent(err)
	}
	undecided, holders := 0, shards
	for i, count := range counts {
		if undecided += int(count.Count); count.Count > 0 {
			holders = shards[i : i+1]
		}
	}
	if undecided > 1 {
		return nil, refusal.AmbiguousTransaction(undecided, request.MessageId)
	}
	// With none undecided, any shard may remember the decision.
	return spread.Decision(onEach(holders, func(_ int, shard *dispatcher) (*apipb.Transaction, error) {
		return endTransactionCall.call(ctx, shard, request)
	}))
}

func unlessEmpty(check func(string) error, text string) error {
	if text == "" {
		return nil
	}
	return check(text)
}
