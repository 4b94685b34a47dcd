package broker

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	endTransactionCall = onLeader(forwardpb.LeaderServer.EndTransaction)
)

// EndTransaction commits or rolls back.
func (b *Broker) EndTransaction(ctx context.Context, request *apipb.EndTransactionRequest) (*apipb.Transaction, error) {
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckMessageID, request.MessageId)); err != nil {
		return nil, err
	}
	return endTransactionCall.call(ctx, b.router.shardOf(request.Topic), request)
}

func unlessEmpty(check func(string) error, text string) error {
	if text == "" {
		return nil
	}
	return check(text)
}
