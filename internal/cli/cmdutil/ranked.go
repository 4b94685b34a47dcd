package cmdutil

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// AddMatchFlag adds --match.
func AddMatchFlag(cmd *cobra.Command, match *string) {
	cmd.Flags().StringVar(match, "match", "", "only those whose names contain this `TEXT`, in either case")
}

// A Ranked is a list that the broker sorts, filters and sums up.
type Ranked struct {
	request apipb.RankRequest
	limit   int
}

// NewRanked adds the flags of such a list to a command.
func NewRanked(cmd *cobra.Command, sorts []string, having ...string) *Ranked {
	r := &Ranked{}
	flagtype.Convert(flagtype.OneOf(sorts...), views.SortOf).Var(cmd.Flags(), &r.request.Sort, "sort", sorts[0],
		"the order: name, or with the greatest first "+strings.Join(sorts[1:], ", "))
	CompleteChoices(cmd, "sort", sorts...)
	flagtype.Convert(flagtype.OneOf(having...), views.HavingOf).Var(cmd.Flags(), &r.request.Having, "having", "", "only those that have "+strings.Join(having, " or "))
	CompleteChoices(cmd, "having", having...)
	AddMatchFlag(cmd, &r.request.Match)
	AddLimitFlag(cmd, &r.limit)
	return r
}

// A RankedRow is a topic or a group in such a list.
type RankedRow interface {
	Row
	// Key is its name.
	Key() string
}

type fetchRanked func(*apipb.RankRequest) ([]RankedRow, *apipb.Ranking, error)

// Print prints the rows that fetch gives for each request, and under a table the totals of all rows.
func (r *Ranked) Print(env *Env, list Lister, fetch fetchRanked) error {
	if strings.TrimSpace(r.request.Match) != "" || r.request.Having != apipb.Having_HAVING_ANYTHING {
		list.Empty = "Nothing matches."
	}
	if r.request.Sort != apipb.Sort_SORT_NAME {
		fetch = eachOnce(fetch)
	}
	var totals fmt.Stringer
	var missing *apipb.Fault
	list.Next = PagedByToken(func(page string, atMost uint32) ([]Row, string, error) {
		r.request.Page, r.request.Limit = page, atMost
		rows, ranking, err := fetch(&r.request)
		if ranking.GetTopics().GetTopics() > 0 {
			totals = views.NewTopicTotals(ranking.Topics)
		} else if ranking.GetGroups().GetGroups() > 0 {
			totals = views.NewGroupTotals(ranking.Groups)
		}
		for _, shard := range ranking.GetMissing() {
			missing = cmp.Or(missing, shard.Fault)
		}
		return views.Each(rows, func(row RankedRow) Row { return row }), ranking.GetNextPage(), err
	})
	err := env.List(r.limit, list)
	if err == nil && totals != nil && !env.JSON {
		env.Note("%s.", totals)
	}
	if err == nil && missing != nil {
		return fmt.Errorf("the list leaves out what a shard holds, since it did not answer: %w", fault.Decode(missing))
	}
	return err
}

// eachOnce starts a list again if its order is lost, as with its leader, and leaves out the rows that it has given.
func eachOnce(fetch fetchRanked) fetchRanked {
	const mostRestarts = 3
	given, orderedMs, restarts := make(map[string]bool), int64(0), 0
	return func(request *apipb.RankRequest) ([]RankedRow, *apipb.Ranking, error) {
		rows, ranking, err := fetch(request)
		if err == nil && request.Page != "" && ranking.GetOrderedMs() != orderedMs {
			if restarts++; restarts > mostRestarts {
				return nil, nil, fault.New(apipb.Code_OVERLOADED, "the leader lost this list's order %d times; run the command again, or sort by name", restarts)
			}
			request.Page = ""
			rows, ranking, err = fetch(request)
		}
		orderedMs = ranking.GetOrderedMs()
		rows = slices.DeleteFunc(rows, func(row RankedRow) bool { return given[row.Key()] })
		for _, row := range rows {
			given[row.Key()] = true
		}
		return rows, ranking, err
	}
}

// AsRows converts views that are already built.
func AsRows[R RankedRow](items []R) []RankedRow {
	return views.Each(items, func(item R) RankedRow { return item })
}
