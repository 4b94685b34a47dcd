package broker

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/paging"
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
	return readAcross(ctx, b.router, use{topic: request.Topic}, listTimersCall, request, paging.Timers)
}

// CountTimers counts a topic's pending timers by due time.
func (b *Broker) CountTimers(ctx context.Context, request *apipb.CountTimersRequest) (*apipb.TimerCounts, error) {
	if err := limits.CheckTimerCount(request); err != nil {
		return nil, err
	}
	return readAcross(ctx, b.router, use{topic: request.Topic}, countTimersCall, request, paging.TimerCounts)
}

// ListTransactions returns a page of the undecided transactions.
func (b *Broker) ListTransactions(ctx context.Context, request *apipb.TransactionsRequest) (*apipb.TransactionList, error) {
	request.Match = strings.TrimSpace(request.Match)
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), limits.CheckMatch(request.Match)); err != nil {
		return nil, err
	} else if request.Match != "" {
		return readAcross(ctx, b.router, use{topic: request.Topic}, searchTransactionsCall, request, paging.Transactions)
	}
	return readAcross(ctx, b.router, use{topic: request.Topic}, listTransactionsCall, request, paging.Transactions)
}

// ListLiteTopics returns a page of a parent's lite topics.
func (b *Broker) ListLiteTopics(ctx context.Context, request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
	if request.Page != "" && !paging.SpansShards(request.Page) && limits.CheckLiteTopic(request.Page) != nil {
		return nil, fault.BadPage(request.Page, "a list of lite topics")
	}
	request.Match = strings.TrimSpace(request.Match)
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckMatch(request.Match)); err != nil {
		return nil, err
	} else if request.Match != "" {
		return readAcross(ctx, b.router, use{topic: request.Topic}, searchLiteTopicsCall, request, paging.LiteTopics)
	}
	return readAcross(ctx, b.router, use{topic: request.Topic}, listLiteTopicsCall, request, paging.LiteTopics)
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
	return readAcross(ctx, b.router, use{topic: request.Topic}, findMessagesCall, request, paging.Found)
}

// SkipMessage dead-letters a message that a group has not finished.
func (b *Broker) SkipMessage(ctx context.Context, request *apipb.SkipRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckMessageID(request.MessageId), limits.CheckClientID(request.ClientId))
	if err != nil {
		return nil, err
	}
	skip := request.CloneVT()
	skip.Shard = nil
	command := &statepb.Command{Kind: &statepb.Command_Skip{Skip: skip}}
	_, err = onShards(ctx, b.router, use{topic: request.Topic, group: request.Group}, func(ctx context.Context, all []*dispatcher) (*statepb.Result, error) {
		shards, err := paging.Narrow(idsOf(all), request.Shard, paging.TopicNamed(request.Topic))
		if err != nil {
			return nil, err
		} else if len(shards) > 1 {
			return nil, paging.NeedsShard(shards, paging.TopicNamed(request.Topic))
		}
		return b.router.shard(shards[0]).change(ctx, command)
	})
	return &apipb.Empty{}, err
}
