package queue

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Cursor is one group's progress in one topic. Each offset that a poll has looked at is in
// exactly one place: the ack set, a lease, or the FIFO line of its message group. Only a pulled
// message may have both a lease and a place in a line. A lite group has no lines, because its
// caller offers each lite topic's messages in order.
type Cursor struct {
	// Group is the id of a group, or of one client of a broadcast group.
	Group, Topic uint64

	shared *shared
	index  *Index
	// siblings has the group's cursors by topic, including this one.
	siblings map[uint64]*Cursor
	prefix   kv.Key
	// The bitmaps and the counts of leases are copied into state only by Flush.
	state     *statepb.Cursor
	finished  ackSet
	leases    leases
	outcomes  outcomes
	histories histories
	lines     lines
	filters   filterSet
	// passed is nil, or the messages that the group finished only because it is a lite one.
	passed  *roaring64.Bitmap
	checked checked
	// dirty says that the cursor is in the changed set.
	dirty bool
	// metered is the index's Next at the last TakeMeter, plus the messages since that were for other groups.
	metered uint64
	// oldest caches OldestClock.
	oldest entryClock
}

// Lite reports whether the group reads the topic through lite subscriptions.
func (c *Cursor) Lite() bool { return c.state.Lite }

// Floor is the first offset that the group has not finished.
func (c *Cursor) Floor() uint64 { return c.finished.floor }

// Start is where the group started, or was last reset to.
func (c *Cursor) Start() uint64 { return c.state.Start }

// Finished reports whether the group is done with an offset, in any way.
func (c *Cursor) Finished(offset uint64) bool { return c.finished.has(offset) }

func (c *Cursor) leaseAt(offset uint64) *statepb.LeaseState {
	if offset >= c.state.Reach {
		return nil
	}
	return c.leases.get(offset)
}

func (c *Cursor) hold(offset uint64, lease *statepb.LeaseState) {
	if isPulled(lease) && len(c.leases.pulled) == 0 {
		c.shared.pulling[c] = struct{}{}
	}
	c.leases.add(offset, lease)
	c.state.Reach = max(c.state.Reach, offset+1)
	if lease.LastAttempt {
		c.shared.onLastAttempt[c] = struct{}{}
	}
	if lease.Held {
		c.shared.holding[c] = struct{}{}
		if lease.Strikes > 0 {
			c.countSuspect(+1)
		}
	}
	c.changed(lease.OrderHash)
}

// release undoes hold, for a lease that has not been changed since.
func (c *Cursor) release(offset uint64, lease *statepb.LeaseState) {
	if lease.Held && lease.Strikes > 0 {
		c.countSuspect(-1)
	}
	if lease.Parked {
		c.filters.assign(ranked(lease.Priority, offset), 0)
	}
	c.leases.remove(offset, lease)
}

// amend changes a lease and indexes it anew. The lease is no longer parked afterwards.
func (c *Cursor) amend(offset uint64, lease *statepb.LeaseState, change func()) {
	c.release(offset, lease)
	lease.Parked = false
	change()
	c.hold(offset, lease)
}

// Holds reports whether the delivery with this token is still with its consumer.
func (c *Cursor) Holds(offset, token uint64, clock int64) bool {
	lease := c.leaseAt(offset)
	return lease != nil && lease.Token == token && lease.UntilClock > clock && !waits(lease)
}

// waits reports whether a lease's consumer has returned the message, for a later retry.
func waits(lease *statepb.LeaseState) bool { return lease.Suspended || lease.Push && !lease.Held }

// FreeAt is when an unfinished message can be handed out to a poll with a filter.
func (c *Cursor) FreeAt(offset uint64, polled *statepb.Filter) int64 {
	switch lease := c.leaseAt(offset); {
	case lease.GetParked():
		if waiting := c.waitingFor(polled); waiting == nil || !waiting.Contains(ranked(lease.Priority, offset)) {
			return Never
		}
		return 0
	case lease.GetLastAttempt():
		return Never
	default:
		return lease.GetUntilClock()
	}
}

// Ack is idempotent: it returns nil exactly when the message is now acked. A lease that has
// run out can still be acked, until the message is redelivered or dead-lettered.
func (c *Cursor) Ack(offset, token uint64, clock int64) error {
	if c.finished.has(offset) && c.ending(offset) == refusal.Acked {
		return nil
	}
	lease, err := c.claim(offset, token)
	if err == nil {
		c.histories.acked(offset, lease)
		c.finish(offset, lease, clock)
	}
	return err
}

// Delay says how a consumer changes a message's invisible time.
type Delay struct {
	Clock, Millis int64
	// Suspend does not count the delivery as an attempt.
	Suspend bool
	// Nack says that a simple consumer has failed the message. A push consumer always has.
	Nack        bool
	MaxAttempts uint32
	Backoff     []int64
}

// failure says how a delay ends a delivery, if it does.
func (d Delay) failure(lease *statepb.LeaseState) apipb.EventKind {
	switch {
	case d.Suspend:
		return apipb.EventKind_EVENT_KIND_SUSPENDED
	case d.Nack || lease.Push:
		return apipb.EventKind_EVENT_KIND_NACKED
	case d.Millis == 0 || d.Clock+d.Millis < lease.UntilClock:
		return apipb.EventKind_EVENT_KIND_RELEASED
	}
	return apipb.EventKind_EVENT_KIND_UNSPECIFIED
}

// Postpone moves the end of a lease. A failure or a suspension returns the rest of the message's run.
// A simple consumer may be extending the lease, so it keeps the rest until that runs out.
func (c *Cursor) Postpone(offset, token uint64, delay Delay) error {
	lease, err := c.claim(offset, token)
	if err != nil {
		return err
	}
	if lease.Push || delay.Suspend {
		c.returnRest(offset, lease)
	}
	c.amend(offset, lease, func() {
		c.histories.mark(lease, delay.failure(lease), delay.Clock)
		lease.Held, lease.Suspended = false, delay.Suspend
		lease.CutShort = !lease.Push && inRun(lease) && delay.Clock+delay.Millis < lease.UntilClock
		if !delay.Suspend { // Its consumer has lived through it.
			lease.Strikes = 0
		}
		lease.LastAttempt = !delay.Suspend && lease.Attempt >= delay.MaxAttempts
		// A push consumer calls this to report a failure, with a delay that
		// differs by language. The group's back-off gives them all one schedule.
		switch {
		case !lease.Push || delay.Suspend:
			lease.UntilClock = delay.Clock + delay.Millis
		case lease.LastAttempt:
			lease.UntilClock = delay.Clock
		default:
			lease.UntilClock = delay.Clock + delay.Backoff[min(int(lease.Attempt), len(delay.Backoff))-1]
		}
	})
	return nil
}

func (c *Cursor) claim(offset, token uint64) (*statepb.LeaseState, error) {
	lease := c.leaseAt(offset)
	how := refusal.NotLeased
	switch {
	case lease != nil && lease.Token == token && lease.Attempt > 0:
		return lease, nil
	case lease != nil:
		how = refusal.Redelivered
	case c.finished.has(offset):
		how = c.ending(offset)
	}
	return nil, refusal.LeaseEnded(offset, how)
}

func (c *Cursor) finish(offset uint64, lease *statepb.LeaseState, clock int64) {
	c.release(offset, lease)
	c.finished.add(offset)
	switch {
	case inRun(lease):
		c.leaveRun(offset, lease, clock)
		return
	case lease.InLine:
		c.lines.remove(lease.OrderHash, offset)
	default:
		c.admitNext(lease.OrderHash, offset, clock)
	}
	c.changed(lease.OrderHash)
}

// discard is finish without an answer. The consumer keeps the rest of the run, unless it has given up.
func (c *Cursor) discard(offset uint64, lease *statepb.LeaseState, clock int64) {
	if lease.CutShort || !isFollower(lease) && lease.UntilClock <= clock {
		c.returnRest(offset, lease)
	}
	c.finish(offset, lease, clock)
}

// Drop finishes a message wherever it waits, and returns how often it had been
// handed out.
func (c *Cursor) Drop(offset uint64, entry Entry, clock int64) (attempts uint32) {
	if c.finished.has(offset) {
		return 0
	}
	if lease := c.leaseAt(offset); lease != nil {
		c.histories.retire(offset, lease)
		c.discard(offset, lease, clock)
		return lease.Attempt
	}
	if order := c.lineOf(offset, entry); order != 0 {
		c.lines.remove(order, offset)
	}
	c.finished.add(offset)
	c.changed(entry.Order)
	return 0
}

// Ready counts the messages that a poll with a filter could look at now, and returns a time
// before which no lease runs out. Leases that have run out are counted up to limit. For a lite
// group it counts only what Lease would pass over.
func (c *Cursor) Ready(polled *statepb.Filter, clock int64, limit int) (count uint64, next int64) {
	if c.state.Lite {
		return c.index.state.PlainEnd - min(c.unseen(), c.index.state.PlainEnd), Never
	}
	due, next := c.leases.expired(retry, clock, limit)
	if waiting := c.waitingFor(polled); waiting != nil {
		count = waiting.GetCardinality()
	}
	return count + c.index.Next() - c.unseen() + uint64(len(due)), next
}

// unseen is the first offset that no poll has looked at.
func (c *Cursor) unseen() uint64 { return c.index.SkipSwept(max(c.state.Next, c.finished.floor)) }

// Backlog counts the messages that the group has not finished.
func (c *Cursor) Backlog() uint64 {
	return c.index.Next() - c.finished.floor - c.finished.above.GetCardinality()
}

// BacklogBefore counts the messages below an offset that the group has not finished.
func (c *Cursor) BacklogBefore(offset uint64) uint64 { return c.finished.lacksBelow(offset) }

// InFlight counts the leases that are still running.
func (c *Cursor) InFlight(clock int64) (count uint64) {
	for kind := range parked {
		count += c.leases.running(kind, clock)
	}
	return count
}

// Oldest returns the first message of the backlog, which must not be empty.
func (c *Cursor) Oldest() (Entry, error) { return c.index.Get(c.finished.floor) }

func (c *Cursor) touch() {
	c.shared.activity.Subscription(c.Group, c.Topic)
	if c.index.noneReleased = false; !c.dirty {
		c.shared.changed[c], c.dirty = struct{}{}, true
	}
}

func (c *Cursor) changed(order uint64) {
	c.touch()
	if c.state.Lite {
		c.shared.onLiteChange(c, order)
	}
}
