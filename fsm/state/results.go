package state

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A result is cached for longer than a node holds a call, unless newer ones evict it.
// Replicas must agree on both bounds.
const (
	resultMillis = 120_000
	ResultBytes  = 2 << 20
)

// ResultCache is the idempotency cache. It holds, by request id, the results of recent
// commands that are not idempotent by themselves, so that a retry does not apply one twice.
type ResultCache struct {
	queues *queue.Queues
	recent resultList
	// heldPolls has the polls that were evicted while their leases still ran. Most polls are
	// soon acked, and on a busy cluster those would evict one whose reply was lost, before
	// its client retries.
	heldPolls resultList
}

// resultList is a FIFO cache, oldest first.
type resultList struct {
	list  []*statepb.Memo
	byID  map[string]*statepb.Memo
	bytes int
}

func newResultList(list []*statepb.Memo) resultList {
	l := resultList{byID: make(map[string]*statepb.Memo, len(list))}
	for _, cached := range list {
		l.add(cached)
	}
	return l
}

func (l *resultList) add(cached *statepb.Memo) {
	l.list = append(l.list, cached)
	l.byID[string(cached.RequestId)] = cached
	l.bytes += cached.SizeVT()
}

// expire calls evicted, which may be nil, for each result that goes before its time.
func (l *resultList) expire(clock int64, evicted func(*statepb.Memo)) {
	for len(l.list) > 0 && (l.bytes > ResultBytes || clock-l.list[0].Clock > resultMillis) {
		oldest := l.list[0]
		if l.byID[string(oldest.RequestId)] == oldest {
			delete(l.byID, string(oldest.RequestId))
			if evicted != nil && clock-oldest.Clock <= resultMillis {
				evicted(oldest)
			}
		}
		l.bytes -= oldest.SizeVT()
		l.list[0], l.list = nil, l.list[1:]
	}
}

// Put caches a request's result.
func (c *ResultCache) Put(requestID []byte, result *statepb.Result, clock int64) {
	c.recent.add(&statepb.Memo{RequestId: requestID, Clock: clock, Result: result})
	c.Expire(clock)
}

// Expire drops the results that are too old, or too many.
func (c *ResultCache) Expire(clock int64) {
	c.recent.expire(clock, func(cached *statepb.Memo) {
		if c.stillHeld(cached.Result, clock) != nil {
			c.heldPolls.add(cached)
		}
	})
	c.heldPolls.expire(clock, nil)
}

// Get returns the result of an earlier copy of a request, or nil. Of a poll's leases it
// returns those that still run, and nil if none does.
func (c *ResultCache) Get(requestID []byte, clock int64) *statepb.Result {
	earlier := cmp.Or(c.recent.byID[string(requestID)], c.heldPolls.byID[string(requestID)]).GetResult()
	if len(earlier.GetLeased()) == 0 {
		return earlier
	}
	return c.stillHeld(earlier, clock)
}

func (c *ResultCache) stillHeld(earlier *statepb.Result, clock int64) *statepb.Result {
	cursor := c.queues.Cursor(earlier.GroupId, earlier.TopicId)
	still := &statepb.Result{Index: earlier.Index, TopicId: earlier.TopicId, GroupId: earlier.GroupId}
	if cursor == nil {
		return nil
	}
	// A run is repeated only up to its first unfinished message that is no longer held.
	broken := make(map[uint32]bool)
	for _, leased := range earlier.Leased {
		switch {
		case broken[leased.Run]:
		case cursor.Holds(leased.Offset, leased.Token, clock):
			still.Leased = append(still.Leased, leased)
		case leased.Run != 0 && !cursor.Finished(leased.Offset):
			broken[leased.Run] = true
		}
	}
	if len(still.Leased) == 0 {
		return nil
	}
	return still
}

// Recent lists the cached results, oldest first, without the polls that were evicted.
func (c *ResultCache) Recent() []*statepb.Memo { return c.recent.list }

// Rewrite replaces each result with its form at a new feature level, and evicts none.
func (c *ResultCache) Rewrite(convert func(*statepb.Result) *statepb.Result) {
	for _, results := range []*resultList{&c.recent, &c.heldPolls} {
		for _, cached := range results.list {
			cached.Result = convert(cached.Result)
		}
		*results = newResultList(results.list)
	}
}
