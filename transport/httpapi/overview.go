package httpapi

import (
	"github.com/ferrymq/ferry/internal/overview"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Matching is the parameter of a list that is filtered by name.
type Matching struct {
	Match string `query:"match" doc:"Only the names that contain this, in either case. Spaces around it are ignored."`
}

// Ordered ends the reply of a sorted list.
type Ordered struct {
	OrderedAt     string               `json:"ordered_at,omitempty" doc:"When the order was taken. Later pages keep the order of the first, and have present figures. If it differs from the last page's, that order was lost: start again."`
	MissingShards []views.MissingShard `json:"missing_shards,omitempty" doc:"These did not answer. The order, the rows and the totals leave out what they hold."`
	More
}

func newOrdered(ranking *apipb.Ranking) Ordered {
	ordered := Ordered{MissingShards: views.NewMissingShards(ranking.GetMissing()), More: More{ranking.GetNextPage()}}
	if ranking.GetOrderedMs() != 0 {
		ordered.OrderedAt = units.FormatTime(ranking.OrderedMs)
	}
	return ordered
}

type topicsRequest struct {
	Sort   string `query:"sort" enum:"name,size,rate,timers" doc:"The default is name. The others put the greatest first."`
	Having string `query:"having" enum:"messages,timers,lite-topics" doc:"Only those with messages, with pending or paused timers, or with lite topics."`
	Matching
	Paging
}

type topicList struct {
	Topics []views.ListedTopic `json:"topics"`
	Totals *views.TopicTotals  `json:"totals,omitempty" doc:"Over all pages. A leader of an older release gives none."`
	Ordered
}

func listTopics(c *call, in *topicsRequest) (topicList, error) {
	list, err := overview.Topics(c, c.admin, rankRequest(in.Sort, in.Having, in.Matching, in.Paging))
	return topicList{views.NewListedTopics(list), views.NewTopicTotals(list.GetRanking().GetTopics()), newOrdered(list.GetRanking())}, err
}

type groupsRequest struct {
	Sort   string `query:"sort" enum:"name,backlog,growth,age,dead-letters" doc:"The default is name. The others put the greatest first."`
	Having string `query:"having" enum:"dead-letters" doc:"Only those with dead letters."`
	Matching
	Paging
}

type groupList struct {
	Groups []views.ListedGroup `json:"groups"`
	Totals *views.GroupTotals  `json:"totals,omitempty" doc:"Over all pages. A leader of an older release gives none."`
	Ordered
}

func listGroups(c *call, in *groupsRequest) (groupList, error) {
	list, err := overview.Groups(c, c.admin, rankRequest(in.Sort, in.Having, in.Matching, in.Paging))
	return groupList{views.NewListedGroups(list), views.NewGroupTotals(list.GetRanking().GetGroups()), newOrdered(list.GetRanking())}, err
}

func rankRequest(sort, having string, matching Matching, paging Paging) *apipb.RankRequest {
	return &apipb.RankRequest{Sort: views.SortOf(sort), Having: views.HavingOf(having), Match: matching.Match, Page: paging.Page, Limit: paging.Limit}
}

type historyRequest struct {
	Topic string `query:"topic" doc:"Only this topic, with all its groups."`
	Group string `query:"group" doc:"Only this group, in all its topics or in the one given."`
}

func overviewRoutes(r *router) {
	add(r, route{id: "get-overview", pattern: "GET /v1/overview", summary: "Say what needs attention. With no leader this still shows the nodes"},
		func(c *call, _ *struct{}) (overview.Overview, error) {
			return overview.Fetch(c, c.admin, c.server.ClientsUseTLS)
		})
	add(r, route{
		id: "get-history", pattern: "GET /v1/history", summary: "Show the last hour's backlog and rates, of the cluster, a topic or a group",
		description: "A topic or a group that does not exist has no steps.",
	}, func(c *call, in *historyRequest) (views.History, error) {
		return viewed(views.NewHistory)(c.admin.History(c, &apipb.HistoryRequest{Topic: in.Topic, Group: in.Group}))
	})
}
