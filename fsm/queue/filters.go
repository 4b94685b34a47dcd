package queue

import (
	"cmp"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A cursor remembers the filters that its group polls with. A message that only other filters
// match is parked: it gets a lease that never runs out, and joins the waiting set of each such
// filter. A parked message keeps its turn in its FIFO message group.
//
// A waiting set may hold more than its filter matches, since a poll tests what it takes from
// the set. So a filter can be added or forgotten without reading any message.

// Replicas must agree on these.
const (
	// GroupFilterMillis is for how long a group polls without a filter before that is forgotten.
	GroupFilterMillis = 60 * 60 * 1000
	// ClientFilterMillis is the same for a broadcast client. No other consumer shares its cursor,
	// so this need only outlast the polls that it made before it changed its filter.
	ClientFilterMillis = 5 * 60 * 1000
	// The time between two polls counts for at most this share of either, so that the
	// first consumer to return after a night does not forget the others.
	longestGapShare = 4
)

// refreshMillis is how often a poll that would find nothing is recorded anyway.
const refreshMillis = 60 * 1000

const (
	rankShift  = 60
	offsetMask = 1<<rankShift - 1
)

// ranked orders parked messages as polls take them: by priority, and then by age.
func ranked(priority uint32, offset uint64) uint64 { return uint64(15-priority)<<rankShift | offset }

type selector struct {
	*statepb.Selector
	waiting *roaring64.Bitmap
}

// filterSet is the filters that a cursor remembers, oldest first.
type filterSet []selector

func loadFilters(shared *shared, stored []*statepb.Selector) (set filterSet) {
	for _, state := range stored {
		set = append(set, selector{state, shared.decodeBitmap(&state.Waiting)})
	}
	return set
}

func (set filterSet) encode(shared *shared) (encoded []*statepb.Selector) {
	for _, s := range set {
		encoded = append(encoded, &statepb.Selector{Filter: s.Filter, AbsentMs: s.AbsentMs, Waiting: shared.encodeBitmap(s.waiting)})
	}
	return encoded
}

// indexOf returns a filter's place in the set, or -1.
func (set filterSet) indexOf(wanted *statepb.Filter) int {
	return slices.IndexFunc(set, func(s selector) bool { return filter.Same(s.Filter, wanted) })
}

// assign has a parked message wait for exactly the filters whose bits are set.
func (set filterSet) assign(member, filters uint64) {
	for i, s := range set {
		if filters>>i&1 != 0 {
			s.waiting.Add(member)
		} else {
			s.waiting.Remove(member)
		}
	}
}

// Remember records a poll's filter, unless the cursor has too many others. It forgets and
// returns the filters that no poll has used for forgetMillis. Gained says that parked messages
// have joined this filter's waiting set.
func (c *Cursor) Remember(polled *statepb.Filter, clock, forgetMillis int64) (remembered, gained bool, forgotten []*statepb.Filter) {
	c.touch()
	mine := c.filters.indexOf(polled)
	if mine >= 0 {
		c.filters[mine].Filter, c.filters[mine].AbsentMs = polled, 0
		if len(c.filters) == 1 {
			return true, false, nil
		}
	}
	var stay []selector
	gap, inherited := min(clock-c.state.PolledClock, forgetMillis/longestGapShare), roaring64.New()
	for i, s := range c.filters {
		switch {
		case i == mine:
		case s.AbsentMs == 0: // It was the last to poll, and may have gone on until now.
			s.AbsentMs = 1
		default:
			s.AbsentMs += gap
		}
		if s.AbsentMs < forgetMillis {
			stay = append(stay, s)
		} else {
			forgotten = append(forgotten, s.Filter)
			inherited.Or(s.waiting)
		}
	}
	c.filters, c.state.PolledClock = stay, clock
	for _, s := range stay { // In a lite group this poll may never come to those messages.
		s.waiting.Or(inherited)
	}
	if mine < 0 {
		if len(stay) >= limits.Filters {
			return false, false, nil
		}
		for _, s := range stay {
			inherited.Or(s.waiting)
		}
		c.filters = append(stay, selector{&statepb.Selector{Filter: polled}, roaring64.New()})
	}
	c.filters[c.filters.indexOf(polled)].waiting.Or(inherited)
	return true, !inherited.IsEmpty(), forgotten
}

// MustRecord reports whether a poll should be recorded even if it finds nothing.
func (c *Cursor) MustRecord(polled *statepb.Filter, clock int64) bool {
	mine := c.filters.indexOf(polled)
	return mine < 0 || len(c.filters) > 1 && max(clock-c.state.PolledClock, c.filters[mine].AbsentMs) >= refreshMillis
}

// FilterCount is how many filters the group remembers.
func (c *Cursor) FilterCount() int { return len(c.filters) }

// FilterUse is one filter that a group remembers.
type FilterUse struct {
	Filter       *statepb.Filter
	Waiting      uint64
	AbsentMillis int64
}

// Filters lists what the group remembers, oldest first.
func (c *Cursor) Filters() (uses []FilterUse) {
	for _, s := range c.filters {
		uses = append(uses, FilterUse{s.Filter, s.waiting.GetCardinality(), s.AbsentMs})
	}
	return uses
}

// ForgetFilters drops the filters whose keys are not listed. No message may be
// parked, as after Reset.
func (c *Cursor) ForgetFilters(inUse []uint64) (forgotten []*statepb.Filter) {
	c.filters = slices.DeleteFunc(c.filters, func(s selector) bool {
		goes := !slices.Contains(inUse, filter.Key(s.Filter))
		if goes {
			forgotten = append(forgotten, s.Filter)
		}
		return goes
	})
	return forgotten
}

// RememberLastFilter migrates a cursor to feature level 3, by remembering the filter that it
// last saw.
func (c *Cursor) RememberLastFilter() {
	if last := c.state.Filter; !c.state.Lite && c.state.Next > c.state.Start {
		hashes := slices.Compact(slices.Sorted(slices.Values(last.GetTagHashes())))
		c.Remember(&statepb.Filter{TagHashes: hashes, Sql: last.GetSql()}, 0, GroupFilterMillis)
	}
}

// waitingFor is the set of a remembered filter, and else nil.
func (c *Cursor) waitingFor(polled *statepb.Filter) *roaring64.Bitmap {
	if c.leases.count[parked] > 0 {
		if mine := c.filters.indexOf(polled); mine >= 0 {
			return c.filters[mine].waiting
		}
	}
	return nil
}

const everyFilter = math.MaxUint64

// park leaves a message to the filters whose bits are set. Its lease may be new.
func (b *Batch) park(offset uint64, entry Entry, lease *statepb.LeaseState, filters uint64) {
	c := b.cursor
	if !lease.Parked {
		if c.leaseAt(offset) != nil {
			c.release(offset, lease)
		}
		lease.Parked, lease.Priority, lease.Held = true, uint32(entry.Priority), false
		c.hold(offset, lease)
	}
	c.filters.assign(ranked(lease.Priority, offset), filters)
	c.changed(lease.OrderHash)
}

// takeParked offers the poll what waits for its filter, down to a priority.
func (b *Batch) takeParked(level uint8) {
	c := b.cursor
	for waiting := c.waitingFor(b.poll.Filter); waiting != nil && !waiting.IsEmpty() && !b.setAside && !b.Full(); {
		first := waiting.Minimum()
		if first > ranked(uint32(level), offsetMask) {
			return
		}
		entry, ok := b.entry(first & offsetMask)
		if !ok {
			return
		}
		b.retry(first&offsetMask, entry, c.leases.listed(first&offsetMask))
	}
}

// wantedBy says whether the poll takes a message, and if not, which other filters would, as
// bits. An owed message, which is a retry or a redrive, goes to this poll if no other filter
// wants it. So does a message that matches but is too large for the consumer, which then fails
// visibly.
func (b *Batch) wantedBy(entry Entry, owed bool) (mine bool, others uint64) {
	c := b.cursor
	if owed && len(c.filters) <= 1 {
		return true, 0
	}
	matched := b.matches(b.poll.Filter, entry)
	if matched && filter.Fits(b.poll.Filter, entry.Length) {
		return true, 0
	}
	for i, s := range c.filters {
		if !filter.Same(s.Filter, b.poll.Filter) && (!matched || filter.Fits(s.Filter, entry.Length)) && b.matches(s.Filter, entry) {
			others |= 1 << i
		}
	}
	return (owed || matched) && others == 0, others
}

func (b *Batch) matches(selection *statepb.Filter, entry Entry) bool {
	if sql := selection.GetSql(); sql != "" {
		b.Read += int(entry.Length) + filterWeight*min(len(sql), weighedBytes)
		matched, err := b.poll.MatchesSQL(sql, entry)
		b.err = cmp.Or(b.err, err)
		return matched
	}
	return filter.TakesTag(selection, entry.Tag)
}
