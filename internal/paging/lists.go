package paging

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A Call asks one shard's leader.
type Call[Request, Response any] func(shard uint32, request Request) (Response, error)

// Timers lists by due time or, given a key, by the time of sending.
func Timers(request *apipb.TimersRequest, shards []uint32, call Call[*apipb.TimersRequest, *apipb.TimerList]) (reply *apipb.TimerList, err error) {
	if len(shards) == 1 {
		if reply, err = call(shards[0], request); err == nil {
			reply.Starts = nil
		}
		return reply, err
	}
	reply = &apipb.TimerList{}
	reply.Timers, reply.NextPage, err = list[*apipb.Timer]{
		topic: request.Topic, limit: limits.PageSize(request.Limit), keep: detach[apipb.Timer],
		fetch: func(at cursor, limit uint32) (part[*apipb.Timer], error) {
			own := request.CloneVT()
			own.Page, own.Limit = at.page, limit
			got, err := call(at.shard, own)
			return part[*apipb.Timer]{values: got.GetTimers(), starts: got.GetStarts(), next: got.GetNextPage()}, err
		},
		key: func(timer *apipb.Timer) key {
			if request.Key != "" {
				return key{number: timer.StoredMs}
			}
			return key{number: timer.DueMs}
		},
	}.page(request.Page, shards, "a list of timers")
	return reply, err
}

// Transactions lists the oldest first.
func Transactions(
	request *apipb.TransactionsRequest, shards []uint32, call Call[*apipb.TransactionsRequest, *apipb.TransactionList],
) (reply *apipb.TransactionList, err error) {
	if request.Topic == "" {
		shards = continued(request.Page, shards)
	}
	if len(shards) == 1 {
		if reply, err = call(shards[0], request); err == nil {
			reply.Starts = nil
		}
		return reply, err
	}
	reply = &apipb.TransactionList{}
	reply.Transactions, reply.NextPage, err = list[*apipb.Transaction]{
		topic: request.Topic, limit: limits.PageSize(request.Limit), keep: detach[apipb.Transaction],
		fetch: func(at cursor, limit uint32) (part[*apipb.Transaction], error) {
			own := request.CloneVT()
			own.Page, own.Limit = at.page, limit
			got, err := call(at.shard, own)
			return part[*apipb.Transaction]{values: got.GetTransactions(), starts: got.GetStarts(), next: got.GetNextPage()}, err
		},
		key: func(open *apipb.Transaction) key { return key{number: open.StoredMs} },
	}.page(request.Page, shards, "a list of transactions")
	return reply, err
}

// LiteTopics lists by name. A page may also be the name to start after.
func LiteTopics(request *apipb.LiteTopicsRequest, shards []uint32, call Call[*apipb.LiteTopicsRequest, *apipb.LiteTopicList]) (*apipb.LiteTopicList, error) {
	const giver = "a list of lite topics"
	page := request.Page
	switch {
	case len(shards) == 1 && SpansShards(page):
		return nil, fault.BadPage(page, giver)
	case len(shards) == 1:
		return call(shards[0], request)
	case !SpansShards(page):
		page = startAt(page, shards).String()
	}
	// A value has the rows of one name.
	names, next, err := list[*apipb.LiteTopicList]{
		topic: request.Topic, limit: limits.PageSize(request.Limit), keep: detach[apipb.LiteTopicList],
		fetch: func(at cursor, limit uint32) (part[*apipb.LiteTopicList], error) {
			own := request.CloneVT()
			own.Page, own.Limit = at.page, limit
			reply, err := call(at.shard, own)
			got, after := part[*apipb.LiteTopicList]{next: reply.GetNextPage()}, at.page
			for _, rows := range runs(reply.GetLiteTopics(), (*apipb.LiteTopic).GetName) {
				got.values, got.starts, after = append(got.values, &apipb.LiteTopicList{LiteTopics: rows}), append(got.starts, after), rows[0].Name
			}
			return got, err
		},
		key: func(name *apipb.LiteTopicList) key { return key{text: name.LiteTopics[0].Name} },
	}.page(page, shards, giver)
	reply := &apipb.LiteTopicList{NextPage: next}
	for _, name := range names {
		reply.LiteTopics = append(reply.LiteTopics, name.LiteTopics...)
	}
	return reply, err
}

// Found lists messages newest first. All copies of a message are on one shard.
func Found(request *apipb.FindRequest, shards []uint32, call Call[*apipb.FindRequest, *apipb.FoundList]) (reply *apipb.FoundList, err error) {
	if request.Topic == "" {
		shards = continued(request.Page, shards)
	}
	if len(shards) == 1 {
		if reply, err = call(shards[0], request); err == nil {
			reply.Starts = nil
		}
		return reply, err
	}
	reply = &apipb.FoundList{}
	// A value has the copies of one message.
	messages, next, err := list[*apipb.FoundList]{
		topic: request.Topic, limit: limits.PageSize(request.Limit), keep: detach[apipb.FoundList],
		fetch: func(at cursor, limit uint32) (part[*apipb.FoundList], error) {
			own := request.CloneVT()
			own.Page, own.Limit = at.page, limit
			found, err := call(at.shard, own)
			got := part[*apipb.FoundList]{starts: found.GetStarts(), next: found.GetNextPage()}
			for _, copies := range runs(found.GetFound(), (*apipb.Found).GetMessage) {
				got.values = append(got.values, &apipb.FoundList{Found: copies})
			}
			reply.MemoryMs = max(reply.MemoryMs, found.GetMemoryMs())
			return got, err
		},
		key: func(copies *apipb.FoundList) key {
			return key{number: -copies.Found[len(copies.Found)-1].Delivery.GetStoredMs()}
		},
	}.page(request.Page, shards, "a look-up")
	for i, copies := range messages {
		for _, found := range copies.Found {
			found.Message = uint32(i + 1)
		}
		reply.Found = append(reply.Found, copies.Found...)
	}
	reply.NextPage = next
	return reply, err
}

// runs splits rows wherever what they belong to changes.
func runs[Row any, Owner comparable](rows []Row, ownerOf func(Row) Owner) (all [][]Row) {
	for len(rows) > 0 {
		length := slices.IndexFunc(rows, func(row Row) bool { return ownerOf(row) != ownerOf(rows[0]) })
		if length < 0 {
			length = len(rows)
		}
		all, rows = append(all, rows[:length]), rows[length:]
	}
	return all
}

// Browse lists a topic's messages by the time at which they entered it, and pages both ways.
func Browse(request *apipb.BrowseRequest, shards []uint32, call Call[*apipb.BrowseRequest, *apipb.BrowsePage]) (reply *apipb.BrowsePage, err error) {
	switch shards, err = Narrow(shards, request.Shard, TopicNamed(request.Topic)); {
	case err != nil:
		return nil, err
	case len(shards) == 1:
		if reply, err = call(shards[0], request); err == nil {
			reply.Starts = nil
		}
		return reply, err
	case request.Offset != nil && request.LiteTopic == "": // A lite topic is on one shard.
		return nil, NeedsShard(shards, TopicNamed(request.Topic))
	}
	from, err := parseToken(request.Page, shards, "a list of messages")
	if err != nil {
		return nil, err
	}
	behind, descending := token{back: !from.back}, request.NewestFirst != from.back
	rows, ahead, err := list[*apipb.Delivery]{
		topic: request.Topic, limit: limits.PageSize(request.Limit), descending: descending, keep: detach[apipb.Delivery],
		fetch: func(at cursor, limit uint32) (got part[*apipb.Delivery], _ error) {
			own := request.CloneVT()
			own.Page, own.Limit = at.page, limit
			page, err := call(at.shard, own)
			if err != nil {
				return got, err
			}
			if from.back {
				turn(page)
			}
			if request.Page != "" && slices.Contains(from.cursors, at) {
				behind.cursors = append(behind.cursors, cursor{at.shard, page.PreviousPage})
			}
			got.values, got.next = page.Deliveries, page.NextPage
			if last := len(page.Starts) - 1; last >= 0 {
				got.starts, got.end = page.Starts[:last], page.Starts[last]
			}
			return got, nil
		},
		key: func(delivery *apipb.Delivery) key {
			if descending {
				return key{number: -delivery.VisibleMs}
			}
			return key{number: delivery.VisibleMs}
		},
	}.merge(from.cursors)
	reply = &apipb.BrowsePage{Deliveries: valuesOf(rows), NextPage: token{ahead, from.back}.unlessEnded(), PreviousPage: behind.unlessEnded()}
	if from.back {
		turn(reply)
	}
	return reply, err
}

// turn converts between the order in which a page was read and that of its list.
func turn(page *apipb.BrowsePage) {
	slices.Reverse(page.Deliveries)
	page.NextPage, page.PreviousPage = page.PreviousPage, page.NextPage
}

// TimerCounts adds up the shards' counts. Their buckets share a grid, but an open end of the range
// follows each shard's own timers.
func TimerCounts(request *apipb.CountTimersRequest, shards []uint32, call Call[*apipb.CountTimersRequest, *apipb.TimerCounts]) (*apipb.TimerCounts, error) {
	if len(shards) == 1 {
		return call(shards[0], request)
	}
	sum, lacking := &apipb.TimerCounts{}, 0
	var buckets []*apipb.TimerBucket
	for _, shard := range shards {
		counts, err := call(shard, request)
		if lacksQueue(request.Topic, err) && lacking+1 < len(shards) {
			lacking++
			continue
		} else if err != nil {
			return nil, err
		}
		sum.Count, buckets = sum.Count+counts.Count, append(buckets, counts.Buckets...)
		if first, last := counts.FirstDueMs, counts.LastDueMs; first != nil && last != nil {
			sum.FirstDueMs, sum.LastDueMs = new(min(*first, *cmp.Or(sum.FirstDueMs, first))), new(max(*last, *cmp.Or(sum.LastDueMs, last)))
		}
	}
	if len(buckets) == 0 {
		return sum, nil
	}
	slices.SortFunc(buckets, func(a, b *apipb.TimerBucket) int { return cmp.Compare(a.FromMs, b.FromMs) })
	step := request.StepMs
	if count := 1 + (buckets[len(buckets)-1].FromMs-buckets[0].ToMs-1+step)/step; count > limits.Batch {
		return nil, limits.TooManyBuckets(count)
	}
	sum.Buckets = []*apipb.TimerBucket{buckets[0]}
	for _, bucket := range buckets[1:] {
		last := sum.Buckets[len(sum.Buckets)-1]
		if last.FromMs == bucket.FromMs {
			last.Count += bucket.Count
			continue
		}
		for from := last.ToMs + 1; from < bucket.FromMs; from += step {
			sum.Buckets = append(sum.Buckets, &apipb.TimerBucket{FromMs: from, ToMs: from + step - 1})
		}
		sum.Buckets = append(sum.Buckets, bucket)
	}
	return sum, nil
}
