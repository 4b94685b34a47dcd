package leader

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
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
	var visible func(topic string) bool
	if caller := access.InScope(request.Scope); request.Scope != nil {
		visible = func(topic string) bool { return caller.May(access.Send().Topic(topic)) }
	}
	query := o.term.fsm.Query()
	open, err := query.OpenTransactions(overview.AsOfMs, visible)
	if overview.Transactions = open; open.OldAgeMs < stats.TransactionAfter.Milliseconds() {
		open.OldTopic, open.OldAgeMs = "", 0
	}
	var holders []*apipb.Holder
	for _, topic := range slices.Concat(overview.Holders.First, overview.PastRetention.First) {
		holders = append(holders, topic.Holder)
	}
	return overview, cmp.Or(err, query.CountOverdue(holders, overview.AsOfMs))
}

// RankTopics returns a page of a sorted list of topics.
func (o overviewer) RankTopics(_ context.Context, request *apipb.RankRequest) (*apipb.TopicList, error) {
	names, ranking, err := o.board.RankTopics(request)
	if err != nil {
		return nil, err
	}
	topics, err := o.term.fsm.Query().TopicsNamed(names)
	return &apipb.TopicList{Topics: withoutDeleted(topics, ranking), Ranking: ranking}, err
}

// RankGroups returns a page of a sorted list of groups.
func (o overviewer) RankGroups(_ context.Context, request *apipb.RankRequest) (*apipb.GroupList, error) {
	names, ranking, err := o.board.RankGroups(request)
	if err != nil {
		return nil, err
	}
	groups, err := o.term.fsm.Query().GroupsNamed(names, o.term.shard.Now())
	groups = withoutDeleted(groups, ranking)
	for _, group := range groups {
		access.InScope(request.Scope).NarrowGroup(group)
		group.Topics = nil
	}
	return &apipb.GroupList{Groups: groups, Ranking: ranking}, err
}

// withoutDeleted drops the rows that are nil, and their flows.
func withoutDeleted[Row any](rows []*Row, ranking *apipb.Ranking) (kept []*Row) {
	flows := ranking.Flows
	ranking.Flows = nil
	for i, row := range rows {
		if row != nil {
			kept, ranking.Flows = append(kept, row), append(ranking.Flows, flows[i])
		}
	}
	return kept
}
