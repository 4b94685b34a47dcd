package stats

import (
	"crypto/sha256"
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
	rankBudget = 400_000
	orderLife  = 10 * time.Minute
	// pageFormat has the sort, the time of the order, and the last row's key and name.
	pageFormat = "%d.%d.%d.%s"
)

// orders keeps the order of each list that has further pages, so that a row whose figure moves
// is listed once. A list whose order is lost, as with its leader, goes on below its last key in
// the present order. Keys only fall from page to page, so either way it ends.
type orders struct {
	// budget is how many ranks it keeps. The newest order may exceed it.
	budget int
	// kept has the least recently used first.
	kept []*order
}

type order struct {
	list            listID
	takenMs, usedMs int64
	// followed says that a caller is past its first page and not at its last. A live view asks only for first pages.
	followed bool
	ranks    []rank
}

// listID is a hash of a request without its page and limit, so a large request pins no memory.
type listID [sha256.Size]byte

func listOf(request *apipb.RankRequest, noun string) listID {
	return sha256.Sum256(fmt.Appendf(nil, "%s %d %d %q %t %v", noun, request.Sort, request.Having, request.Match, request.Scope != nil, request.Scope.GetGrants()))
}

// page cuts a page from the present rows, which are in name order, or from an order that was kept.
// It sets the ranking's next page, and the time of its order.
func (o *orders) page(request *apipb.RankRequest, noun string, present []rank, ranking *apipb.Ranking) ([]rank, error) {
	limit, now := limits.PageSize(request.Limit), ranking.OrderedMs
	if request.Sort == apipb.Sort_SORT_NAME {
		page, more := cut(present, &rank{name: request.Page}, limit)
		if more {
			ranking.NextPage = page[len(page)-1].name
		}
		return page, nil
	}
	current := &order{list: listOf(request, noun), takenMs: now}
	var after *rank
	if request.Page != "" {
		var sort apipb.Sort
		var takenMs int64
		after = &rank{}
		if _, err := fmt.Sscanf(request.Page, pageFormat, &sort, &takenMs, &after.key, &after.name); err != nil || sort != request.Sort {
			return nil, fault.BadPage(request.Page, "this list of "+noun)
		}
		if kept := o.take(current.list, takenMs); kept != nil {
			current = kept
		}
	}
	if current.ranks == nil {
		slices.SortFunc(present, compareRanks)
		current.ranks = present
		for o.has(current.list, current.takenMs) {
			current.takenMs++
		}
	}
	ranking.OrderedMs = current.takenMs
	page, more := cut(current.ranks, after, limit)
	if more {
		last := page[len(page)-1]
		ranking.NextPage = fmt.Sprintf(pageFormat, request.Sort, current.takenMs, last.key, last.name)
	}
	if current.followed = more && after != nil; more || after != nil {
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

func (o *orders) index(list listID, takenMs int64) int {
	return slices.IndexFunc(o.kept, func(kept *order) bool { return kept.takenMs == takenMs && kept.list == list })
}

func (o *orders) has(list listID, takenMs int64) bool { return o.index(list, takenMs) >= 0 }

// take removes an order and returns it, or nil.
func (o *orders) take(list listID, takenMs int64) (taken *order) {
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
	for len(o.kept) >= mostOrders || ranks > o.budget && len(o.kept) > 0 {
		i := max(slices.IndexFunc(o.kept, func(kept *order) bool { return !kept.followed }), 0)
		ranks -= cap(o.kept[i].ranks)
		o.kept = slices.Delete(o.kept, i, i+1)
	}
	newest.usedMs, o.kept = now, append(o.kept, newest)
}

func (o *orders) expire(now int64) {
	o.kept = slices.DeleteFunc(o.kept, func(kept *order) bool { return now-kept.usedMs > orderLife.Milliseconds() })
}
