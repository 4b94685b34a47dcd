package leader

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/stats"
)

// overviewer answers from the node's board, and adds what only the state machine has.
type overviewer struct {
	term  *term
	board *stats.Board
}

// Overview says what needs attention.
func (o overviewer) Overview(_ context.Context, request *apipb.OverviewRequest) (*apipb.OverviewResponse, error) {
	overview, err := o.board.Overview(request.Scope)
	if err != nil {
		return nil, err
	}
	overview.Transactions, err = o.openTransactions(request.Scope, overview.AsOfMs)
	return overview, cmp.Or(err, o.term.fsm.Query().CountOverdue(stats.HoldersOf(overview), overview.AsOfMs))
}

func (o overviewer) openTransactions(scope *apipb.Scope, now int64) (*apipb.OpenTransactions, error) {
	var visible func(topic string) bool
	if caller := access.InScope(scope); scope != nil {
		visible = func(topic string) bool { return caller.May(access.Send().Topic(topic)) }
	}
	open, err := o.term.fsm.Query().OpenTransactions(now, visible)
	if open.OldAgeMs < stats.TransactionAfter.Milliseconds() {
		open.OldTopic, open.OldAgeMs = "", 0
	}
	return open, err
}

// ReadFigures returns this group's part of the overview or of a sorted list.
func (o overviewer) ReadFigures(_ context.Context, request *forwardpb.FiguresRequest) (*forwardpb.Figures, error) {
	figures, err := o.board.Figures(request, o.term.shardID() == shardid.Catalog)
	if err == nil && request.Transactions {
		figures.Transactions, err = o.openTransactions(request.Scope, figures.AsOfMs)
	}
	return figures, err
}

// CountHolders counts what some groups keep on this shard.
func (o overviewer) CountHolders(_ context.Context, request *forwardpb.Holders) (*forwardpb.Holders, error) {
	counted := request.CloneVT()
	o.board.CountKept(counted.Holders)
	return counted, o.term.fsm.Query().CountOverdue(counted.Holders, o.term.shard.Now())
}

// ReadRows returns this shard's part of the rows of a sorted list.
func (o overviewer) ReadRows(_ context.Context, request *forwardpb.RowsRequest) (*forwardpb.Rows, error) {
	return RowsOf(o.term.fsm.Query(), request, o.term.shard.Now())
}

// RowsOf describes those of some topics and groups that a replica has, as a list shows them.
func RowsOf(reader *query.Reader, request *forwardpb.RowsRequest, now int64) (*forwardpb.Rows, error) {
	topics, topicsErr := reader.TopicsNamed(request.Topics)
	groups, err := reader.GroupsNamed(request.Groups, now)
	rows := &forwardpb.Rows{
		Topics: slices.DeleteFunc(topics, func(topic *apipb.Topic) bool { return topic == nil }),
		Groups: slices.DeleteFunc(groups, func(group *apipb.Group) bool { return group == nil }),
	}
	for _, group := range rows.Groups {
		access.InScope(request.Scope).NarrowGroup(group)
		group.Topics = nil
	}
	return rows, cmp.Or(topicsErr, err)
}

// RankTopics returns a page of a sorted list of topics.
func (o overviewer) RankTopics(ctx context.Context, request *apipb.RankRequest) (*apipb.TopicList, error) {
	names, ranking, err := o.board.RankTopics(request)
	if err != nil {
		return nil, err
	}
	rows, err := o.ReadRows(ctx, &forwardpb.RowsRequest{Topics: names})
	return &apipb.TopicList{Topics: stats.InRank(rows.Topics, names, ranking), Ranking: ranking}, err
}

// RankGroups returns a page of a sorted list of groups.
func (o overviewer) RankGroups(ctx context.Context, request *apipb.RankRequest) (*apipb.GroupList, error) {
	names, ranking, err := o.board.RankGroups(request)
	if err != nil {
		return nil, err
	}
	rows, err := o.ReadRows(ctx, &forwardpb.RowsRequest{Groups: names, Scope: request.Scope})
	return &apipb.GroupList{Groups: stats.InRank(rows.Groups, names, ranking), Ranking: ranking}, err
}
