package cmdutil

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/flagtype"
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

// Print prints the rows that fetch gives for each request, and under a table the totals of all rows.
func (r *Ranked) Print(env *Env, list Lister, fetch func(*apipb.RankRequest) ([]Row, *apipb.Ranking, error)) error {
	if strings.TrimSpace(r.request.Match) != "" || r.request.Having != apipb.Having_HAVING_ANYTHING {
		list.Empty = "Nothing matches."
	}
	var totals fmt.Stringer
	list.Next = PagedByToken(func(page string, atMost uint32) ([]Row, string, error) {
		r.request.Page, r.request.Limit = page, atMost
		rows, ranking, err := fetch(&r.request)
		if ranking.GetTopics().GetTopics() > 0 {
			totals = views.NewTopicTotals(ranking.Topics)
		} else if ranking.GetGroups().GetGroups() > 0 {
			totals = views.NewGroupTotals(ranking.Groups)
		}
		return rows, ranking.GetNextPage(), err
	})
	err := env.List(r.limit, list)
	if err == nil && totals != nil && !env.JSON {
		env.Note("%s.", totals)
	}
	return err
}

// AsRows converts views that are already built.
func AsRows[R Row](items []R) []Row {
	return views.Each(items, func(item R) Row { return item })
}
