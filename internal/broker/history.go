package broker

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/stats"
)

var (
	historyStub      = newStub(nodeMethods, forwardpb.NodeServer.History)
	shardHistoryStub = newStub(nodeMethods, forwardpb.NodeServer.ShardHistory)
)

// History answers from this node's memory, and asks the other nodes about any gap. It needs no leader.
func (c overviewCalls) History(ctx context.Context, request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	if err := cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckGroup, request.Group)); err != nil {
		return nil, err
	} else if c.router.split() {
		return c.shardsHistory(ctx, request)
	}
	history, err := nodeHistory(c).History(ctx, request)
	if err != nil {
		return nil, err
	}
	history = c.fillGaps(ctx, history, c.router.catalog().Members(), func(ctx context.Context, node *apipb.Member) *apipb.HistoryResponse {
		return callNode(ctx, c.router.nodes, historyStub, node, request)
	})
	if history == nil {
		return nil, errStopping
	}
	return history, nil
}

// shardsHistory adds up that of each shard, from the nodes that have a replica of it.
func (c overviewCalls) shardsHistory(ctx context.Context, request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	catalog := c.router.catalog()
	location, err := catalog.Query().Locate(&forwardpb.Use{Topic: request.Topic, Group: request.Group})
	if code := fault.CodeOf(err); code == apipb.Code_TOPIC_NOT_FOUND || code == apipb.Code_GROUP_NOT_FOUND {
		return stats.SumHistories(nil), nil
	} else if err != nil {
		return nil, err
	}
	replicas := make(map[uint32][]string)
	for _, placement := range catalog.Sharding().GetPlacements() {
		replicas[placement.Shard] = placement.Replicas
	}
	parts, errs := onEach(c.router.dispatchersOf(location), func(_ int, shard *dispatcher) (*apipb.HistoryResponse, error) {
		ask := &forwardpb.ShardHistoryRequest{Shard: shard.id, Request: request}
		own, err := nodeHistory(c).ShardHistory(ctx, ask)
		if err != nil {
			return nil, err
		}
		nodes := slices.DeleteFunc(slices.Clone(catalog.Members()), func(node *apipb.Member) bool { return !slices.Contains(replicas[shard.id], node.Name) })
		return c.fillGaps(ctx, own, nodes, func(ctx context.Context, node *apipb.Member) *apipb.HistoryResponse {
			return callNode(ctx, c.router.nodes, shardHistoryStub, node, ask)
		}), nil
	})
	sum := stats.SumHistories(parts)
	for i, part := range parts {
		if part == nil {
			sum.MissingShards = append(sum.MissingShards, location.Shards[i])
		}
	}
	return sum, cmp.Or(errs...)
}

// fillGaps asks other nodes until a history has no gap. It returns nil if neither this node nor one that answered has the replica.
func (c overviewCalls) fillGaps(
	ctx context.Context, history *apipb.HistoryResponse, nodes []*apipb.Member, ask func(context.Context, *apipb.Member) *apipb.HistoryResponse,
) *apipb.HistoryResponse {
	timeout := shortTimeout
	if history.StepMs == 0 {
		history, timeout = nil, nodeTimeout
	} else if !stats.HasGaps(history) {
		return history
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range nodes {
		if node.Id == c.router.nodes.selfID() {
			continue
		}
		asking.Go(func() {
			other := ask(ctx, node)
			mu.Lock()
			defer mu.Unlock()
			if other.GetStepMs() == 0 {
				return
			} else if history == nil {
				history = other
			}
			if stats.FillGaps(history, other); !stats.HasGaps(history) {
				cancel()
			}
		})
	}
	asking.Wait()
	return history
}

// nodeHistory is the Node service's part of History.
type nodeHistory struct{ router *router }

func (n nodeHistory) History(_ context.Context, request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	if hosted := n.hosted(0); hosted != nil {
		return hosted.board.History(request)
	}
	return &apipb.HistoryResponse{}, nil
}

func (n nodeHistory) ShardHistory(_ context.Context, ask *forwardpb.ShardHistoryRequest) (*apipb.HistoryResponse, error) {
	if hosted := n.hosted(ask.Shard); hosted != nil {
		return hosted.board.ShardHistory(cmp.Or(ask.Request, &apipb.HistoryRequest{}))
	}
	return &apipb.HistoryResponse{}, nil
}

func (n nodeHistory) hosted(shard uint32) *hostedReplica {
	if d := n.router.existing(shard); d != nil {
		return d.hosted.Load()
	}
	return nil
}
