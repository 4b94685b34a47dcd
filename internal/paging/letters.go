package paging

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

const (
	listOfLetters = "a list of dead letters"
	theQueue      = "the dead-letter queue"
)

// letterShards returns the shards on which a filter can match. It refuses an offset that could name
// a letter on each of several, even if only one has a letter there now: the one that was meant may have gone.
func letterShards(filter *apipb.DeadLetterFilter, page string, shards []uint32) (_ []uint32, err error) {
	if filter == nil {
		return continued(page, shards), nil
	} else if filter.Shard == nil && len(shards) > 1 && (len(filter.Offsets) > 0 || filter.EndOffset != nil) {
		return nil, NeedsShard(shards, theQueue)
	}
	if len(filter.EndOffsets) > 0 {
		ended := slices.Sorted(maps.Keys(filter.EndOffsets))
		for _, shard := range ended {
			if _, err := Narrow(shards, &shard, theQueue); err != nil {
				return nil, err
			}
		}
		shards = ended
	}
	if shards, err = Narrow(shards, filter.Shard, theQueue); err != nil {
		return nil, err
	}
	return continued(page, shards), nil
}

// filterOn returns a filter as one shard takes it.
func filterOn(shard uint32, filter *apipb.DeadLetterFilter) *apipb.DeadLetterFilter {
	if filter = filter.CloneVT(); filter != nil {
		if end, bounded := filter.EndOffsets[shard]; bounded {
			filter.EndOffset = new(min(end, *cmp.Or(filter.EndOffset, &end)))
		}
		filter.Shard, filter.EndOffsets = nil, nil
	}
	return filter
}

// SearchLetters lists dead letters oldest first, or counts them.
func SearchLetters(
	request *apipb.DeadLetterSearch, shards []uint32, call Call[*apipb.DeadLetterSearch, *apipb.DeadLetterMatches],
) (reply *apipb.DeadLetterMatches, err error) {
	ask := func(at cursor, limit uint32) (*apipb.DeadLetterMatches, error) {
		return call(at.shard, &apipb.DeadLetterSearch{
			Group: request.Group, Filter: filterOn(at.shard, request.Filter), Page: at.page, Limit: limit, CountOnly: request.CountOnly,
		})
	}
	if shards, err = letterShards(request.Filter, request.Page, shards); err != nil {
		return nil, err
	} else if len(shards) == 1 {
		if reply, err = ask(cursor{shards[0], request.Page}, request.Limit); err == nil {
			reply.Starts = nil
		}
		return reply, err
	}
	reply = &apipb.DeadLetterMatches{EndOffsets: make(map[uint32]uint64)}
	reply.Letters, reply.NextPage, err = list[*apipb.Delivery]{
		limit: limits.PageSize(request.Limit), keep: detach[apipb.Delivery],
		fetch: func(at cursor, limit uint32) (part[*apipb.Delivery], error) {
			got, err := ask(at, limit)
			if reply.Count += got.GetCount(); request.Page == "" {
				reply.EndOffsets[at.shard] = got.GetEndOffset()
			}
			return part[*apipb.Delivery]{values: got.GetLetters(), starts: got.GetStarts(), next: got.GetNextPage()}, err
		},
		key: func(letter *apipb.Delivery) key { return key{number: letter.VisibleMs} },
	}.page(request.Page, shards, listOfLetters)
	if !request.CountOnly {
		reply.Count = uint64(len(reply.Letters))
	}
	return reply, err
}

// ListLetters is ListDeadLetters for several shards, or for a page that it gave. Only the last page is empty.
func ListLetters(request *apipb.DeadLettersRequest, shards []uint32, call Call[*apipb.DeadLetterSearch, *apipb.DeadLetterMatches]) (*apipb.DeadLetterList, error) {
	if request.FromOffset != 0 {
		return nil, fault.New(apipb.Code_BAD_REQUEST,
			"%s is on shards %s, and each counts its own offsets; go on with the last reply's next_page, and not with from_offset, or upgrade the client", theQueue, shardid.List(shards))
	}
	for search := (&apipb.DeadLetterSearch{Group: request.Group, Page: request.Page, Limit: request.Limit}); ; {
		found, err := SearchLetters(search, shards, call)
		if err != nil {
			return nil, err
		} else if search.Page = found.NextPage; len(found.Letters) > 0 || search.Page == "" {
			return &apipb.DeadLetterList{Deliveries: found.Letters, NextPage: &found.NextPage}, nil
		}
	}
}

// Sweeper redrives or purges dead letters, oldest first.
type Sweeper struct {
	Plan Call[*apipb.DeadLetterSweep, *forwardpb.SweepPlan]
	// Take is called for several shards at once.
	Take     Call[*apipb.DeadLetterSweep, *apipb.DeadLetterOutcome]
	Redriven Call[*apipb.DeadLetterSelection, *forwardpb.Names]
}

const aSweep = "a redrive or a purge"

// Sweep takes one page. It merges the shards' next letters, and has each shard take its share of them.
// The first page fixes where each shard's queue ends, so a letter that fails again is not taken twice.
//
// If one shard refuses and another has taken letters, the page reports those, and the next meets the refusal again.
func (s Sweeper) Sweep(request *apipb.DeadLetterSweep, shards []uint32) (_ *apipb.DeadLetterOutcome, err error) {
	on := func(at cursor, limit uint32) *apipb.DeadLetterSweep {
		return &apipb.DeadLetterSweep{Group: request.Group, Filter: filterOn(at.shard, request.Filter), Page: at.page, Limit: limit, Purge: request.Purge}
	}
	if shards, err = letterShards(request.Filter, request.Page, shards); err != nil {
		return nil, err
	} else if len(shards) == 1 {
		return s.Take(shards[0], on(cursor{shards[0], request.Page}, request.Limit))
	}
	from, err := parseToken(request.Page, shards, aSweep)
	if err != nil {
		return nil, err
	}
	rows, next, err := list[int64]{
		limit: limits.PageSize(request.Limit),
		fetch: func(at cursor, limit uint32) (part[int64], error) {
			plan, err := s.Plan(at.shard, on(at, limit))
			return part[int64]{values: plan.GetVisibleMs(), starts: plan.GetStarts(), next: plan.GetNextPage()}, err
		},
		key:  func(visibleMs int64) key { return key{number: visibleMs} },
		keep: func(visibleMs int64) (int64, int, error) { return visibleMs, 0, nil },
	}.merge(from.cursors)
	if err != nil {
		return nil, err
	}
	shares := sharesOf(rows)
	var taking sync.WaitGroup
	for _, own := range shares {
		taking.Go(func() { own.outcome, own.err = s.Take(own.shard, on(own.cursor, own.letters)) })
	}
	taking.Wait()

	outcome := &apipb.DeadLetterOutcome{}
	var refusal error
	for _, own := range shares {
		if fault.CodeOf(own.err) == apipb.Code_OUTCOME_UNKNOWN {
			return nil, own.err
		} else if refusal = cmp.Or(refusal, own.err); own.err == nil {
			own.page = own.outcome.NextPage
			outcome.Taken, outcome.Stranded = append(outcome.Taken, own.outcome.Taken...), append(outcome.Stranded, own.outcome.Stranded...)
			outcome.Offsets = append(outcome.Offsets, own.outcome.Offsets...)
			outcome.Shards = append(outcome.Shards, slices.Repeat([]uint32{own.shard}, len(own.outcome.Offsets))...)
		}
		if next = slices.DeleteFunc(next, func(at cursor) bool { return at.shard == own.shard }); own.page != "" {
			next = append(next, own.cursor)
		}
	}
	if len(next) == 0 && letters.HasOnlyIDs(request.Filter) && len(request.Filter.GetMessageIds()) > 0 {
		outcome.Redriven, refusal = s.redriven(request, shards)
	}
	if refusal != nil && len(outcome.Offsets) == 0 {
		return nil, refusal
	} else if refusal != nil || len(next) > 0 {
		outcome.NextPage = token{cursors: next}.String()
	}
	return outcome, nil
}

// share is what one shard takes of a page.
type share struct {
	cursor
	letters uint32
	outcome *apipb.DeadLetterOutcome
	err     error
}

func sharesOf(rows []row[int64]) (shares []*share) {
	byShard := make(map[uint32]*share)
	for _, r := range rows {
		if byShard[r.from.shard] == nil {
			byShard[r.from.shard] = &share{cursor: cursor{r.from.shard, r.start}}
			shares = append(shares, byShard[r.from.shard])
		}
		byShard[r.from.shard].letters++
	}
	return shares
}

// redriven asks every shard, since those that ended on an earlier page may remember some of the ids.
func (s Sweeper) redriven(request *apipb.DeadLetterSweep, shards []uint32) (ids []string, _ error) {
	for _, shard := range shards {
		known, err := s.Redriven(shard, &apipb.DeadLetterSelection{Group: request.Group, MessageIds: request.Filter.MessageIds})
		if err != nil {
			return nil, err
		}
		ids = slices.Compact(slices.Sorted(slices.Values(append(ids, known.Names...))))
	}
	return ids, nil
}
