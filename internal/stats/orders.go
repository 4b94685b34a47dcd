package stats

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// These bound the orders that are kept. A rank takes 24 bytes.
	mostOrders = 64
	mostRanks  = 400_000
	orderLife  = 10 * time.Minute
	// pageFormat has the sort, the time of the order, and the last row's key and name.
	pageFormat = "%d.%d.%d.%s"
)

// orders keeps the order of each list that has further pages, so that a row whose figure moves
// is listed once. A list whose order is lost, as with its leader, goes on below its last key in
// the present order. Keys only fall from page to page, so either way it ends.
type orders struct {
	// kept has the least recently used first.
	kept []*order
}

type order struct {
	// list is the request, without its page and limit.
	list            string
	takenMs, usedMs int64
	// followed says that a second page was asked for. A live view asks only for first pages.
	followed bool
	ranks    []rank
}

// page cuts a page from the present rows, which are in name order, or from an order that was kept.
// It sets the ranking's next page, and for a kept order its time.
func (o *orders) page(request *apipb.RankRequest, noun string, present []rank, ranking *apipb.Ranking) ([]rank, error) {
	limit, now := limits.PageSize(request.Limit), ranking.OrderedMs
	if request.Sort == apipb.Sort_SORT_NAME {
		page, more := cut(present, &rank{name: request.Page}, limit)
		if more {
			ranking.NextPage = page[len(page)-1].name
		}
		return page, nil
	}
	current := &order{list: fmt.Sprintf("%s %d %d %q %t %v", noun, request.Sort, request.Having, request.Match, request.Scope != nil, request.Scope.GetGrants()), takenMs: now}
	var after *rank
	if request.Page != "" {
		var sort apipb.Sort
		var takenMs int64
		after, current.followed = &rank{}, true
		if _, err := fmt.Sscanf(request.Page, pageFormat, &sort, &takenMs, &after.key, &after.name); err != nil || sort != request.Sort {
			return nil, fault.BadPage(request.Page, "this list of "+noun)
		}
		if kept := o.take(current.list, takenMs); kept != nil {
			current, kept.followed = kept, true
		}
	}
	if current.ranks == nil {
		slices.SortFunc(present, compareRanks)
		current.ranks = present
		for o.has(current.list, current.takenMs) {
			current.takenMs++
		}
	} else {
		ranking.OrderedMs = current.takenMs
	}
	page, more := cut(current.ranks, after, limit)
	if more {
		last := page[len(page)-1]
		ranking.NextPage = fmt.Sprintf(pageFormat, request.Sort, current.takenMs, last.key, last.name)
	}
	if more || current.followed {
		o.keep(current, now)
	}
	return page, nil
}

func cut(ranks []rank, after *rank, limit int) (page []rank, more bool) {
	if after != nil {
		from, found := slices.BinarySearchFunc(ranks, *after, compareRanks)
		if found {
			from++
		}
		ranks = ranks[from:]
	}
	return ranks[:min(limit, len(ranks))], len(ranks) > limit
}

func (o *orders) index(list string, takenMs int64) int {
	return slices.IndexFunc(o.kept, func(kept *order) bool { return kept.takenMs == takenMs && kept.list == list })
}

func (o *orders) has(list string, takenMs int64) bool { return o.index(list, takenMs) >= 0 }

// take removes an order and returns it, or nil.
func (o *orders) take(list string, takenMs int64) (taken *order) {
	if i := o.index(list, takenMs); i >= 0 {
		taken = o.kept[i]
		o.kept = slices.Delete(o.kept, i, i+1)
	}
	return taken
}

func (o *orders) keep(newest *order, now int64) {
	ranks := cap(newest.ranks)
	for _, kept := range o.kept {
		ranks += cap(kept.ranks)
	}
	for len(o.kept) >= mostOrders || ranks > mostRanks && len(o.kept) > 0 {
		i := max(slices.IndexFunc(o.kept, func(kept *order) bool { return !kept.followed }), 0)
		ranks -= cap(o.kept[i].ranks)
		o.kept = slices.Delete(o.kept, i, i+1)
	}
	newest.usedMs, o.kept = now, append(o.kept, newest)
}

func (o *orders) expire(now int64) {
	o.kept = slices.DeleteFunc(o.kept, func(kept *order) bool { return now-kept.usedMs > orderLife.Milliseconds() })
}
