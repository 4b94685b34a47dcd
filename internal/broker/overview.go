package broker

import (
	"cmp"
	"context"
	"sync"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/stats"
)

var (
	overviewCall   = onLeader(forwardpb.LeaderServer.Overview)
	rankTopicsCall = onLeader(forwardpb.LeaderServer.RankTopics)
	rankGroupsCall = onLeader(forwardpb.LeaderServer.RankGroups)
	historyStub    = newStub(nodeMethods, forwardpb.NodeServer.History)
)

// overviewCalls serves the overview, sorted lists and history.
type overviewCalls struct {
	router *router
}

// Overview says what needs attention.
func (c overviewCalls) Overview(ctx context.Context, request *apipb.OverviewRequest) (*apipb.OverviewResponse, error) {
	return overviewCall.onMeta(ctx, c.router, request)
}

// RankTopics returns a page of a sorted list of topics.
func (c overviewCalls) RankTopics(ctx context.Context, request *apipb.RankRequest) (*apipb.TopicList, error) {
	if err := limits.CheckMatch(request.Match); err != nil {
		return nil, err
	}
	return rankTopicsCall.onMeta(ctx, c.router, request)
}

// RankGroups returns a page of a sorted list of groups.
func (c overviewCalls) RankGroups(ctx context.Context, request *apipb.RankRequest) (*apipb.GroupList, error) {
	if err := limits.CheckMatch(request.Match); err != nil {
		return nil, err
	}
	return rankGroupsCall.onMeta(ctx, c.router, request)
}

// History answers from this node's memory, and asks the other nodes about any gap. It needs no leader.
func (c overviewCalls) History(ctx context.Context, request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckGroup, request.Group)); err != nil {
		return nil, err
	}
	history, err := c.router.meta().hosted.Load().board.History(request)
	if err != nil || !stats.HasGaps(history) {
		return history, err
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, member := range c.router.catalog().Members() {
		if member.Id == c.router.nodes.selfID() {
			continue
		}
		asking.Go(func() {
			other := callNode(ctx, c.router.nodes, historyStub, member, request)
			mu.Lock()
			defer mu.Unlock()
			if stats.FillGaps(history, other); !stats.HasGaps(history) {
				cancel()
			}
		})
	}
	asking.Wait()
	return history, nil
}

// nodeHistory is the Node service's part of History.
type nodeHistory struct{ router *router }

func (n nodeHistory) History(_ context.Context, request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	return n.router.meta().hosted.Load().board.History(request)
}

func (n nodeHistory) ShardHistory(_ context.Context, ask *forwardpb.ShardHistoryRequest) (*apipb.HistoryResponse, error) {
	if shard := n.router.existing(ask.Shard); shard != nil {
		if hosted := shard.hosted.Load(); hosted != nil {
			return hosted.board.History(ask.Request)
		}
	}
	return &apipb.HistoryResponse{}, nil
}
