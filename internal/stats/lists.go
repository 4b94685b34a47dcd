package stats

import (
	"math"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var (
	topicKeys = map[apipb.Sort]func(topicFigures) int64{
		apipb.Sort_SORT_NAME:   func(topicFigures) int64 { return 0 },
		apipb.Sort_SORT_SIZE:   func(f topicFigures) int64 { return int64(f.bytes) },
		apipb.Sort_SORT_RATE:   func(f topicFigures) int64 { return f.in },
		apipb.Sort_SORT_TIMERS: func(f topicFigures) int64 { return int64(f.timers) },
	}
	topicTests = map[apipb.Having]func(*topic) bool{
		apipb.Having_HAVING_ANYTHING:    func(*topic) bool { return true },
		apipb.Having_HAVING_MESSAGES:    func(t *topic) bool { return t.Messages > 0 },
		apipb.Having_HAVING_TIMERS:      func(t *topic) bool { return t.Timers > 0 || t.Paused },
		apipb.Having_HAVING_LITE_TOPICS: func(t *topic) bool { return t.LiteTopics > 0 || t.Lite },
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
	key, wanted, viewer := topicKeys[request.Sort], topicTests[request.Having], viewerOf(request.Scope)
	if key == nil || wanted == nil {
		return nil, nil, unfitting(request, "topics")
	}
	var totals topicTotals
	return b.rank(request, "topics", func(ranking *apipb.Ranking) (ranks []rank) {
		b.eachTopic(viewer, filter.Containing(request.Match), func(t *topic, f topicFigures) {
			if wanted(t) {
				totals.add(f, +1)
				ranks = append(ranks, rank{key(f), f.name})
			}
		})
		ranking.Topics = totals.describe(&b.timeline)
		return ranks
	}, func(name string) (recent flow) {
		if t, exists := b.topics.byName.Get(name); exists {
			recent.in = t.summed.in
		}
		return recent
	})
}

// RankGroups is RankTopics for groups.
func (b *Board) RankGroups(request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	key, wanted, viewer := groupKeys[request.Sort], groupTests[request.Having], viewerOf(request.Scope)
	if key == nil || wanted == nil {
		return nil, nil, unfitting(request, "groups")
	}
	var totals groupTotals
	return b.rank(request, "groups", func(ranking *apipb.Ranking) (ranks []rank) {
		b.eachGroup(viewer, filter.Containing(request.Match), func(f groupFigures) {
			if wanted(f) {
				totals.add(f, +1)
				ranks = append(ranks, rank{key(f), f.name})
			}
		})
		ranking.Groups = totals.describe(&b.timeline)
		return ranks
	}, func(name string) (recent flow) {
		if g, exists := b.groups.byName.Get(name); exists {
			recent = b.figuresFor(g, viewer).recent
		}
		return recent
	})
}

// rank cuts a page from a list. scan sets its totals, and returns all its rows in name order.
func (b *Board) rank(request *apipb.RankRequest, noun string, scan func(*apipb.Ranking) []rank, recent func(name string) flow) (names []string, _ *apipb.Ranking, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.update(math.MaxInt); err != nil {
		return nil, nil, err
	}
	ranking := &apipb.Ranking{OrderedMs: b.asOf}
	page, err := b.orders.page(request, noun, scan(ranking), ranking)
	for _, row := range page {
		names, ranking.Flows = append(names, row.name), append(ranking.Flows, recent(row.name).describe(&b.timeline))
	}
	return names, ranking, err
}
