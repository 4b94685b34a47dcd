package cmdutil

import (
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type namedRow string

func (r namedRow) Cells() []any { return []any{string(r)} }

func (r namedRow) Key() string { return string(r) }

func TestASortedListHasEachRowOnceThoughItsOrderIsLost(t *testing.T) {
	// Each call is answered in the next of the orders, and at last always in the final one.
	for _, c := range []struct{ orders, want, failure string }{
		{orders: "abcdef", want: "abcdef"},
		{orders: "abcdef fcdabe", want: "abfcde"},
		{orders: "abcdef bacdef abcdef bacdef abcdef bacdef abcdef bacdef", want: "ab", failure: "run the command again"},
	} {
		var printed strings.Builder
		orders, calls := strings.Fields(c.orders), 0
		ranked := &Ranked{request: apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG}}
		err := ranked.Print(&Env{Out: output.New(&printed), Notes: output.New(io.Discard)}, Lister{}, func(request *apipb.RankRequest) ([]RankedRow, *apipb.Ranking, error) {
			order := min(calls, len(orders)-1)
			calls++
			from, _ := strconv.Atoi(request.Page)
			ranking := &apipb.Ranking{OrderedMs: int64(order + 1)}
			if from+2 < len(orders[order]) {
				ranking.NextPage = strconv.Itoa(from + 2)
			}
			return []RankedRow{namedRow(orders[order][from]), namedRow(orders[order][from+1])}, ranking, nil
		})
		got := strings.Join(strings.Fields(printed.String()), "")
		if got != c.want || (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s: got %s and %v, want %s", c.orders, got, err, c.want)
		}
	}
}
