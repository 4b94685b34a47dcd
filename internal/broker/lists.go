package broker

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var (
	listTimersCall         = onLeader(forwardpb.LeaderServer.ListTimers)
	countTimersCall        = onLeader(forwardpb.LeaderServer.CountTimers)
	searchTransactionsCall = onLeader(forwardpb.LeaderServer.SearchTransactions)
	listTransactionsCall   = onLeader(forwardpb.LeaderServer.ListTransactions)
	listLiteTopicsCall     = onLeader(forwardpb.LeaderServer.ListLiteTopics)
	searchLiteTopicsCall   = onLeader(forwardpb.LeaderServer.SearchLiteTopics)
	findMessagesCall       = onLeader(forwardpb.LeaderServer.FindMessages)
)

// ListTimers returns a page of a topic's pending timers.
func (b *Broker) ListTimers(ctx context.Context, request *apipb.TimersRequest) (*apipb.TimerList, error) {
	err := limits.CheckTopic(request.Topic)
	if request.Key != "" {
		err = cmp.Or(err, limits.CheckKey(request.Key))
	}
	if err != nil {
		return nil, err
	}
	return listTimersCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// CountTimers counts a topic's pending timers by due time.
func (b *Broker) CountTimers(ctx context.Context, request *apipb.CountTimersRequest) (*apipb.TimerCounts, error) {
	if err := limits.CheckTimerCount(request); err != nil {
		return nil, err
	}
	return countTimersCall.call(ctx, b.router.shardOf(request.Topic), request)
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

// ListLiteTopics returns a page of a parent's lite topics.
func (b *Broker) ListLiteTopics(ctx context.Context, request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
	if request.Page != "" && limits.CheckLiteTopic(request.Page) != nil {
		return nil, fault.BadPage(request.Page, "a list of lite topics")
	}
	request.Match = strings.TrimSpace(request.Match)
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckMatch(request.Match)); err != nil {
		return nil, err
	} else if request.Match != "" {
		return searchLiteTopicsCall.call(ctx, b.router.shardOf(request.Topic), request)
	}
	return listLiteTopicsCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// FindMessages returns a page of the messages with an id or a key.
func (b *Broker) FindMessages(ctx context.Context, request *apipb.FindRequest) (*apipb.FoundList, error) {
	var err error
	switch {
	case request.Key == "":
		err = cmp.Or(limits.CheckMessageID(request.MessageId), unlessEmpty(limits.CheckTopic, request.Topic))
	case request.MessageId == "":
		err = cmp.Or(limits.CheckKey(request.Key), unlessEmpty(limits.CheckTopic, request.Topic))
	default:
		err = fault.New(apipb.Code_BAD_REQUEST, "the look-up has both a message id and a key; give one")
	}
	if err != nil {
		return nil, err
	}
	return findMessagesCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// SkipMessage dead-letters a message that a group has not finished.
func (b *Broker) SkipMessage(ctx context.Context, request *apipb.SkipRequest) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_Skip{Skip: request}},
		limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckMessageID(request.MessageId), limits.CheckClientID(request.ClientId))
	return &apipb.Empty{}, err
}
