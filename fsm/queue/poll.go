package queue

import (
	"cmp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// One poll looks at no more than this, so that a filter that matches nothing
// cannot stall apply. Replicas must agree on these.
const (
	scanEntries = 8192
	// scanBytes is for all the SQL filters of one Raft entry. Each byte of a filter
	// costs as much as reading filterWeight bytes.
	scanBytes    = 8 << 20
	filterWeight = 32
	// weighedBytes caps the length that a filter is charged for. It has room for the most CONTAINS
	// tests that a filter may have, and the other tests are cheap.
	weighedBytes = 4096
	// rankedRetries is how many expired leases a poll sorts by priority itself. If there are more
	// they are parked, which sorts them once for all polls.
	rankedRetries = 1000
)

// Poll says what a consumer wants.
type Poll struct {
	MaxMessages int
	// MaxBytes may be exceeded by the first message alone.
	MaxBytes uint64
	// Filter is nil for every message. MatchesSQL tests one against some SQL.
	Filter     *statepb.Filter
	MatchesSQL func(sql string, entry Entry) (bool, error)
	// Spent is the sum of Read for the earlier polls of the same Raft entry.
	Spent       int
	MaxAttempts uint32
	// The leases run from Clock to Until.
	Clock, Until int64
	Holder       string
	Push         bool
	// Whole says that a push consumer's leases already have their full length, and need no
	// renewal.
	Whole bool
	// RunLength is the most messages of one key, or 0 if the consumer knows nothing of runs. GoesOn
	// says that it keeps the rest of a run when one of them is dead-lettered.
	RunLength int
	GoesOn    bool
}

// Batch is what one poll has got.
type Batch struct {
	Leased []*statepb.Leased
	// Unfinished means that the poll stopped at a bound on its work, and another may find more.
	Unfinished bool
	// Read is the work of the poll's SQL filters, in bytes.
	Read int
	// Crowded means that the consumer holds too many messages to be given the next.
	Crowded bool

	cursor        *Cursor
	poll          Poll
	err           error
	bytes         uint64
	closed        bool
	looked        int
	filterIsNoted bool
	// setAside says that an expired lease was parked, or its message filtered out.
	setAside bool
	load     *load
	// spare is room for more of Leased, allocated several at a time.
	spare []statepb.Leased
	// busy has the message groups known to have a message under way.
	busy map[uint64]bool
	// runs has, by message group, the runs that nothing waits behind.
	runs map[uint64]*Run
	// started is the run of the last message that was granted its turn, or nil.
	started *Run
	// queueOffset is nil for a poll. For a pull, it is the offset that the next delivery gets.
	queueOffset *uint64
}

// Lease hands out messages, highest priority first, and within a priority redeliveries before
// new messages. For a lite group it only passes over the messages that are in no lite topic,
// and the caller goes on with Offer. The caller must check the batch's Err.
func (c *Cursor) Lease(poll Poll) *Batch {
	c.touch()
	b := &Batch{cursor: c, poll: poll}
	if c.state.Lite {
		b.passOverPlain()
		return b
	}
	b.offerWaiting()
	b.scan()
	return b
}

func (b *Batch) offerWaiting() {
	for b.setAside = true; b.setAside && !b.Full(); {
		b.setAside = false
		b.offerRetriesAndPriorities()
	}
}

// offerRetriesAndPriorities offers the poll all that goes before a new message of the lowest priority.
func (b *Batch) offerRetriesAndPriorities() {
	c := b.cursor
	limit, top := b.poll.MaxMessages, uint8(len(c.index.state.PriorityEnds))
	if top > 0 {
		limit = max(limit, rankedRetries)
	}
	due, _ := c.leases.expired(retry, b.poll.Clock, limit)
	entries := make([]Entry, len(due))
	for i, d := range due {
		entries[i], _ = b.entry(d.offset)
	}
	if top > 0 && len(due) == limit && c.shared.level >= 3 {
		for i, d := range due {
			if lease := c.leases.listed(d.offset); lease != nil {
				b.resolve(d.offset, lease)
				b.park(d.offset, entries[i], lease, everyFilter)
			}
		}
		b.looked, b.setAside = b.looked+len(due), true
		return
	}
	for level := int(top); level >= 0; level-- {
		for i, d := range due {
			if int(entries[i].Priority) == level && !b.Full() {
				b.retry(d.offset, entries[i], c.leases.listed(d.offset))
			}
		}
		if b.takeParked(uint8(level)); b.setAside { // Others have moved up, and may go first.
			return
		}
		if level > 0 && b.queueOffset == nil {
			b.scanPriority(uint8(level))
		}
	}
}

// Err returns the first failure to read an index entry or a message. The batch takes no
// more after it, and the cursor is then undefined.
func (b *Batch) Err() error { return b.err }

func (b *Batch) entry(offset uint64) (Entry, bool) {
	entry, err := b.cursor.index.Get(offset)
	if err != nil {
		b.err = cmp.Or(b.err, err)
	}
	return entry, err == nil
}

// Full reports whether the batch takes no more.
func (b *Batch) Full() bool {
	if b.closed || len(b.Leased) >= b.poll.MaxMessages || b.err != nil || b.cursor.shared.kv.Err() != nil {
		return true
	}
	if b.looked >= scanEntries || b.Read > 0 && b.poll.Spent+b.Read >= scanBytes {
		b.Unfinished = true
		return true
	}
	return false
}

// Offer offers a lite group's poll a message that is unfinished and not in flight. It returns the
// run that the message starts, or nil.
func (b *Batch) Offer(offset uint64, entry Entry) *Run {
	b.started = nil
	if lease := b.cursor.leaseAt(offset); lease != nil {
		b.retry(offset, entry, lease)
	} else {
		b.look(offset, entry)
	}
	return b.started
}

// scan goes through the topic in order. It runs only once no higher priority has
// anything left, so it passes those messages by.
func (b *Batch) scan() {
	c := b.cursor
	for c.state.Next = c.unseen(); c.state.Next < c.index.Next() && !b.Full(); c.state.Next = c.index.SkipSwept(c.state.Next + 1) {
		entry, ok := b.entry(c.state.Next)
		if !b.filterIsNoted {
			c.noteFilter(b.poll.Filter)
			b.filterIsNoted = true
		}
		if entry.Priority > 0 {
			b.looked++
		} else if !ok || !b.look(c.state.Next, entry) {
			return
		}
	}
}

func (b *Batch) passOverPlain() {
	c := b.cursor
	c.state.Next = c.unseen()
	for looked := 0; c.state.Next < c.index.state.PlainEnd && looked < scanEntries; looked++ {
		offset := c.state.Next
		if entry, ok := b.entry(offset); ok && (!entry.Lite || !entry.IsFor(c.Group)) && !c.finished.has(offset) {
			if c.finished.add(offset); c.shared.level >= 3 && entry.IsFor(c.Group) {
				if c.passed == nil {
					c.passed = roaring64.New()
				}
				c.passed.Add(offset)
			}
		}
		c.state.Next = c.index.SkipSwept(offset + 1)
	}
}

// look handles a message that no poll has seen, and returns false if the batch has no room for
// it.
func (b *Batch) look(offset uint64, entry Entry) (dealtWith bool) {
	c := b.cursor
	b.looked++
	if c.finished.has(offset) {
		return true
	}
	// A new message has a lease if it was pulled, or skipped and revived, before any poll reached it.
	if !c.state.Lite {
		if lease := c.leaseAt(offset); lease != nil {
			b.admitPulled(offset, entry, lease)
			return true
		}
	}
	if !entry.IsFor(c.Group) {
		c.finished.add(offset)
		return true
	}
	order := c.orderOf(entry)
	switch mine, others := b.wantedBy(entry, entry.Only != 0); {
	case !mine && others == 0:
		b.filterOut(offset, entry)
	case mine && !b.fits(entry, 0):
		return false
	case mine && b.runs[entry.Order] != nil && b.runs[entry.Order].room > 0:
		b.runs[entry.Order].add(offset, entry)
	case !b.admit(order, offset):
	case mine:
		lease := &statepb.LeaseState{OrderHash: order, Attempt: 1}
		b.grant(offset, entry, lease)
		b.started = b.startRun(offset, entry, lease)
		b.awaitScan(b.started)
	default:
		b.park(offset, entry, &statepb.LeaseState{OrderHash: order, UntilClock: b.poll.Clock}, others)
	}
	return true
}

// fits closes the batch at a message that it has no room for.
func (b *Batch) fits(entry Entry, strikes uint32) bool {
	b.closed = len(b.Leased) > 0 && b.bytes+uint64(entry.Length) > b.poll.MaxBytes || !b.hasRoomFor(strikes)
	b.Crowded = b.closed && len(b.Leased) == 0
	return !b.closed
}

// resolve settles a lease that has run out.
func (b *Batch) resolve(offset uint64, lease *statepb.LeaseState) {
	if returned := b.cursor.resolveUnanswered(offset, lease, b.poll.Clock); returned > 0 {
		b.looked, b.load = b.looked+returned, nil
	}
}

// retry handles a message whose lease has run out.
func (b *Batch) retry(offset uint64, entry Entry, lease *statepb.LeaseState) {
	c := b.cursor
	if lease == nil {
		return
	}
	b.resolve(offset, lease)
	mine, others := b.wantedBy(entry, c.shared.level < 3 || lease.Attempt > 0 || entry.Only != 0)
	if !mine && others == 0 {
		why, _ := c.outcomes.get(offset)
		mine = why == outcomeReopened && !c.state.Lite // It was revived.
	}
	switch {
	case !mine:
		b.looked++
		b.setAside = b.setAside || !lease.Parked || others == 0 && lease.OrderHash != 0
		if others != 0 {
			b.park(offset, entry, lease, others)
		} else {
			c.outcomes.set(offset, outcomeFiltered, 0)
			c.histories.retire(offset, lease)
			c.finish(offset, lease, b.poll.Clock)
		}
	case !b.fits(entry, lease.Strikes):
	case !lease.Suspended && lease.Attempt >= b.poll.MaxAttempts: // The limit was lowered.
		c.amend(offset, lease, func() { lease.LastAttempt = true })
	default:
		next := &statepb.LeaseState{OrderHash: lease.OrderHash, Attempt: lease.Attempt, Strikes: lease.Strikes}
		if !lease.Suspended {
			next.Attempt++
		}
		if b.closed = b.goesAlone(next.Attempt) || b.isStray(entry, next); !b.closed || len(b.Leased) == 0 {
			next.HasHistory = c.histories.retire(offset, lease)
			c.release(offset, lease)
			b.grant(offset, entry, next)
			if b.started = b.startRun(offset, entry, next); b.started.Open() && !c.state.Lite {
				b.started.takeLine()
				b.awaitScan(b.started)
			}
		}
	}
}

// grant hands a message out, under a lease that has its order, attempt and strikes.
func (b *Batch) grant(offset uint64, entry Entry, lease *statepb.LeaseState) {
	c, poll := b.cursor, &b.poll
	c.state.LastToken++
	lease.Token, lease.UntilClock, lease.Holder = c.state.LastToken, poll.Until, poll.Holder
	lease.LastAttempt, lease.Push, lease.Held = lease.Attempt >= poll.MaxAttempts, poll.Push, poll.Push
	if poll.Push && c.shared.level >= 3 {
		lease.GrantedClock, lease.Renewed = poll.Clock, poll.Whole
	}
	if entry.Only != 0 && c.shared.level >= 3 { // A redriven copy has the history of its dead letter.
		lease.HasHistory = true
	}
	if b.queueOffset != nil {
		lease.QueueOffset, lease.Priority = new(*b.queueOffset), uint32(entry.Priority)
		*b.queueOffset++
	}
	c.hold(offset, lease)
	if b.load != nil {
		*b.load = load{b.load.held + 1, min(b.load.allowed, allowance(lease.Strikes))}
	}
	b.add(offset, entry, lease)
}

func (b *Batch) add(offset uint64, entry Entry, lease *statepb.LeaseState) {
	b.bytes += uint64(entry.Length)
	if len(b.spare) == 0 {
		count := max(min(b.poll.MaxMessages-len(b.Leased), 4+3*len(b.Leased)), 1)
		b.spare, b.Leased = make([]statepb.Leased, count), slices.Grow(b.Leased, count)
	}
	leased := &b.spare[0]
	leased.Offset, leased.Position, leased.VisibleMs, leased.DueMs = offset, entry.Position, entry.Visible, entry.Due
	leased.Attempt, leased.Token, leased.QueueOffset = lease.Attempt, lease.Token, lease.GetQueueOffset()
	b.spare, b.Leased = b.spare[1:], append(b.Leased, leased)
}
