package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/merge"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/stats"
)

var (
	overviewCall     = onLeader(forwardpb.LeaderServer.Overview)
	rankTopicsCall   = onLeader(forwardpb.LeaderServer.RankTopics)
	rankGroupsCall   = onLeader(forwardpb.LeaderServer.RankGroups)
	readFiguresCall  = onLeader(forwardpb.LeaderServer.ReadFigures)
	countHoldersCall = onLeader(forwardpb.LeaderServer.CountHolders)
	readRowsCall     = onLeader(forwardpb.LeaderServer.ReadRows)
)

// overviewCalls serves the overview, sorted lists and history.
type overviewCalls struct {
	router *router
}

// Overview says what needs attention.
func (c overviewCalls) Overview(ctx context.Context, request *apipb.OverviewRequest) (*apipb.OverviewResponse, error) {
	ask := &forwardpb.FiguresRequest{Scope: request.Scope, TopicsFrom: new(""), GroupsFrom: new(""), Transactions: true}
	return fromFigures(ctx, c.router, overviewCall, request, ask, func(ctx context.Context, all *census, sum *stats.Sum) (*apipb.OverviewResponse, error) {
		overview := sum.Overview(request.Scope)
		holders := stats.HoldersOf(overview)
		if len(holders) > 0 {
			counts := askAll(ctx, all, countHoldersCall, &forwardpb.Holders{Holders: holders})
			for i, holder := range holders {
				holder.Messages = 0
				for _, own := range counts {
					holder.Messages, holder.Overdue = holder.Messages+own.Holders[i].Messages, holder.Overdue+own.Holders[i].Overdue
				}
			}
		}
		overview.Missing = all.missing
		return overview, nil
	})
}

// RankTopics returns a page of a sorted list of topics.
func (c overviewCalls) RankTopics(ctx context.Context, request *apipb.RankRequest) (*apipb.TopicList, error) {
	if err := limits.CheckMatch(request.Match); err != nil {
		return nil, err
	}
	ask := &forwardpb.FiguresRequest{Scope: request.Scope, Match: request.Match, TopicsFrom: new("")}
	return fromFigures(ctx, c.router, rankTopicsCall, request, ask, func(ctx context.Context, all *census, sum *stats.Sum) (*apipb.TopicList, error) {
		names, ranking, err := all.board.RankTopicsIn(sum, request)
		if err != nil {
			return nil, err
		}
		topics, err := readRows(ctx, all, &forwardpb.RowsRequest{Topics: names}, (*forwardpb.Rows).GetTopics, merge.Topics)
		for _, topic := range topics {
			for _, missing := range all.missing {
				if strings.HasPrefix(topic.Name, limits.DeadLetterPrefix) || slices.Contains(topic.Shards, missing.Shard) {
					topic.Fault = cmp.Or(topic.Fault, shardFault(fault.Decode(missing.Fault)))
				}
			}
		}
		ranking.Missing = all.missing
		return &apipb.TopicList{Topics: stats.InRank(topics, names, ranking), Ranking: ranking}, err
	})
}

// RankGroups returns a page of a sorted list of groups.
func (c overviewCalls) RankGroups(ctx context.Context, request *apipb.RankRequest) (*apipb.GroupList, error) {
	if err := limits.CheckMatch(request.Match); err != nil {
		return nil, err
	}
	ask := &forwardpb.FiguresRequest{Scope: request.Scope, Match: request.Match, GroupsFrom: new("")}
	return fromFigures(ctx, c.router, rankGroupsCall, request, ask, func(ctx context.Context, all *census, sum *stats.Sum) (*apipb.GroupList, error) {
		names, ranking, err := all.board.RankGroupsIn(sum, request)
		if err != nil {
			return nil, err
		}
		groups, err := readRows(ctx, all, &forwardpb.RowsRequest{Groups: names, Scope: request.Scope}, (*forwardpb.Rows).GetGroups, merge.Groups)
		if ranking.Missing = all.missing; len(all.missing) > 0 {
			for _, group := range groups {
				group.Fault = cmp.Or(group.Fault, shardFault(fault.Decode(all.missing[0].Fault)))
			}
		}
		return &apipb.GroupList{Groups: stats.InRank(groups, names, ranking), Ranking: ranking}, err
	})
}

// A census asks every shard, and goes on without those that do not answer.
type census struct {
	router *router
	// board is that of this node's catalog.
	board    *stats.Board
	answered []*dispatcher
	missing  []*apipb.MissingShard
}

// fromFigures has the one leader answer until the split. After it this node sums up the figures of all shards, and answers from those.
func fromFigures[Request, Response message](
	ctx context.Context, r *router, unsplit leaderCall[Request, Response], request Request, ask *forwardpb.FiguresRequest,
	answer func(context.Context, *census, *stats.Sum) (Response, error),
) (Response, error) {
	return onShards(ctx, r, use{}, func(ctx context.Context, shards []*dispatcher) (none Response, _ error) {
		if !r.split() {
			return unsplit.call(ctx, shards[0], request)
		}
		catalog := r.meta().hosted.Load()
		if catalog == nil {
			return none, errStopping
		}
		all := &census{router: r, board: catalog.board, answered: shards}
		pages, err := all.figures(ctx, ask)
		if err != nil {
			return none, err
		}
		if call := memory.CallOf(ctx); call != nil {
			bytes := 0
			for _, page := range pages {
				bytes += page.SizeVT()
			}
			call.Holding(bytes)
		}
		return answer(ctx, all, stats.Add(pages))
	})
}

// figures returns those of the shards, and the catalog's names, for which this node's copy can stand in.
func (c *census) figures(ctx context.Context, ask *forwardpb.FiguresRequest) ([]*forwardpb.Figures, error) {
	parts, errs := onAnswering(ctx, append([]*dispatcher{c.router.meta()}, c.answered...), func(ctx context.Context, shard *dispatcher) ([]*forwardpb.Figures, error) {
		call := readFiguresCall.atOnce(ctx, c.router)
		return allFigures(ask, func(ask *forwardpb.FiguresRequest) (*forwardpb.Figures, error) { return call(shard.id, ask) })
	})
	if errs[0] != nil {
		parts[0], errs[0] = allFigures(ask, func(ask *forwardpb.FiguresRequest) (*forwardpb.Figures, error) { return c.board.Figures(ask, true) })
	}
	c.dropFailed(errs[1:])
	return slices.Concat(parts...), errs[0]
}

func allFigures(ask *forwardpb.FiguresRequest, read func(*forwardpb.FiguresRequest) (*forwardpb.Figures, error)) (pages []*forwardpb.Figures, _ error) {
	for ask != nil {
		page, err := read(ask)
		if err != nil {
			return nil, err
		}
		pages, ask = append(pages, page), page.Rest
	}
	return pages, nil
}

// dropFailed takes an error for each shard that had answered so far.
func (c *census) dropFailed(errs []error) {
	asked := c.answered
	c.answered = nil
	for i, shard := range asked {
		if errs[i] == nil {
			c.answered = append(c.answered, shard)
			continue
		}
		// A read has no outcome to be unsure of.
		why, prefix := fault.Encode(unsent(errs[i])), shardid.Name(shard.id)+": "
		why.Message = prefix + strings.TrimPrefix(why.Message, prefix)
		c.missing = append(c.missing, &apipb.MissingShard{Shard: shard.id, Fault: why})
	}
}

// askAll returns the replies of the shards that still answer.
func askAll[Request, Response message](ctx context.Context, c *census, rpc leaderCall[Request, Response], request Request) (replies []Response) {
	all, errs := onAnswering(ctx, c.answered, func(ctx context.Context, shard *dispatcher) (Response, error) {
		return rpc.atOnce(ctx, c.router)(shard.id, request)
	})
	for i, reply := range all {
		if errs[i] == nil {
			replies = append(replies, reply)
		}
	}
	c.dropFailed(errs)
	return replies
}

// readRows merges the shards' rows. The catalog gives the row of a name that none of them gave.
func readRows[Row interface{ GetName() string }](
	ctx context.Context, c *census, ask *forwardpb.RowsRequest, rowsOf func(*forwardpb.Rows) []Row, mergeLists func(...[]Row) []Row,
) ([]Row, error) {
	listed, err := leader.RowsOf(c.router.catalog().Query(), ask, c.router.root().Now())
	var parts [][]Row
	for _, own := range askAll(ctx, c, readRowsCall, ask) {
		parts = append(parts, rowsOf(own))
	}
	// Of two rows with one name, InRank takes the later.
	return append(rowsOf(listed), mergeLists(parts...)...), err
}
