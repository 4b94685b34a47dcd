package stats

import (
	"math"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var (
	topicKeys = map[apipb.Sort]func(topicFigures) int64{
		apipb.Sort_SORT_NAME:   func(topicFigures) int64 { return 0 },
		apipb.Sort_SORT_SIZE:   func(f topicFigures) int64 { return int64(f.bytes) },
		apipb.Sort_SORT_RATE:   func(f topicFigures) int64 { return f.in },
		apipb.Sort_SORT_TIMERS: func(f topicFigures) int64 { return int64(f.timers) },
	}
	topicTests = map[apipb.Having]func(topicFigures) bool{
		apipb.Having_HAVING_ANYTHING:    func(topicFigures) bool { return true },
		apipb.Having_HAVING_MESSAGES:    func(f topicFigures) bool { return f.messages > 0 },
		apipb.Having_HAVING_TIMERS:      func(f topicFigures) bool { return f.timers > 0 || f.paused },
		apipb.Having_HAVING_LITE_TOPICS: func(f topicFigures) bool { return f.liteTopics > 0 || f.lite },
	}
	groupKeys = map[apipb.Sort]func(groupFigures) int64{
		apipb.Sort_SORT_NAME:         func(groupFigures) int64 { return 0 },
		apipb.Sort_SORT_BACKLOG:      func(f groupFigures) int64 { return int64(f.backlog) },
		apipb.Sort_SORT_GROWTH:       func(f groupFigures) int64 { return f.recent.growth },
		apipb.Sort_SORT_DEAD_LETTERS: func(f groupFigures) int64 { return int64(f.deadLetters) },
		apipb.Sort_SORT_AGE: func(f groupFigures) int64 {
			if f.backlog == 0 {
				return math.MinInt64
			}
			return -f.oldestClock
		},
	}
	groupTests = map[apipb.Having]func(groupFigures) bool{
		apipb.Having_HAVING_ANYTHING:     func(groupFigures) bool { return true },
		apipb.Having_HAVING_DEAD_LETTERS: func(f groupFigures) bool { return f.deadLetters > 0 },
	}
)

func unfitting(request *apipb.RankRequest, noun string) error {
	return fault.New(apipb.Code_BAD_REQUEST, "a list of %s cannot have %v with %v; see RankRequest for what it can", noun, request.Sort, request.Having)
}

// RankTopics returns the names on a page of topics, and all else that the page says of them.
func (b *Board) RankTopics(request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	return b.rankOwn(request, (*orders).topics)
}

// RankGroups is RankTopics for groups.
func (b *Board) RankGroups(request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	return b.rankOwn(request, (*orders).groups)
}

func (b *Board) rankOwn(
	request *apipb.RankRequest, rank func(*orders, sheet, *apipb.RankRequest) ([]string, *apipb.Ranking, error),
) ([]string, *apipb.Ranking, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.update(math.MaxInt); err != nil {
		return nil, nil, err
	}
	return rank(&b.orders, b.sheetFor(viewerOf(request.Scope)), request)
}

func (o *orders) topics(s sheet, request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	key, wanted := topicKeys[request.Sort], topicTests[request.Having]
	if key == nil || wanted == nil {
		return nil, nil, unfitting(request, "topics")
	}
	var (
		totals topicTotals
		ranks  []rank
	)
	for f := range s.topics.matching(request.Match) {
		if wanted(f) {
			totals.add(f, +1)
			ranks = append(ranks, rank{key(f), f.name})
		}
	}
	ranking := &apipb.Ranking{OrderedMs: s.asOf, Topics: totals.describe(s.recent)}
	return o.rank(request, "topics", ranks, ranking, func(name string) *apipb.Flow { return flow{in: s.topics.named(name).in}.describe(s.recent) })
}

func (o *orders) groups(s sheet, request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	key, wanted := groupKeys[request.Sort], groupTests[request.Having]
	if key == nil || wanted == nil {
		return nil, nil, unfitting(request, "groups")
	}
	var (
		totals groupTotals
		ranks  []rank
	)
	for f := range s.groups.matching(request.Match) {
		if wanted(f) {
			totals.add(f, +1)
			ranks = append(ranks, rank{key(f), f.name})
		}
	}
	ranking := &apipb.Ranking{OrderedMs: s.asOf, Groups: totals.describe(s.recent)}
	return o.rank(request, "groups", ranks, ranking, func(name string) *apipb.Flow { return s.groups.named(name).recent.describe(s.recent) })
}

// rank cuts a page from all the rows of a list, which are in name order.
func (o *orders) rank(
	request *apipb.RankRequest, noun string, all []rank, ranking *apipb.Ranking, recent func(name string) *apipb.Flow,
) (names []string, _ *apipb.Ranking, _ error) {
	page, err := o.page(request, noun, all, ranking)
	for _, row := range page {
		names, ranking.Flows = append(names, row.name), append(ranking.Flows, recent(row.name))
	}
	return names, ranking, err
}

// InRank puts rows in the order of a page's names, and takes the last row of each. It drops the flow
// of a name that has no row, as it was deleted meanwhile.
func InRank[Row interface{ GetName() string }](rows []Row, names []string, ranking *apipb.Ranking) (ranked []Row) {
	byName, flows := make(map[string]Row), ranking.Flows
	for _, row := range rows {
		byName[row.GetName()] = row
	}
	ranking.Flows = nil
	for i, name := range names {
		if row, exists := byName[name]; exists {
			ranked, ranking.Flows = append(ranked, row), append(ranking.Flows, flows[i])
		}
	}
	return ranked
}
