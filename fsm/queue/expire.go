package queue

import "github.com/RoaringBitmap/roaring/v2/roaring64"

// A late ack for a message that retention has deleted gets an accurate answer for at least
// this long. Replicas must agree on it.
const rememberMillis = 12 * 60 * 60 * 1000

// Unread counts the messages that retention deleted before a group finished them. Group is 0
// if the topic was waiting for its first group.
type Unread struct {
	Group, Count uint64
}

// FirstClock is when the oldest message entered a topic that is not empty.
func (x *Index) FirstClock() int64 { return x.state.FirstClock }

// HasGroups reports whether any group is tied to the topic.
func (x *Index) HasGroups() bool { return len(x.cursors)+len(x.ties) > 0 }

// FinishedByAll is the offset below which every group has finished. With no group,
// only what the topic held when its last group left counts as finished.
func (x *Index) FinishedByAll() uint64 {
	if !x.HasGroups() {
		return max(x.First(), x.state.ReleasedEnd)
	}
	floor := x.Next()
	for _, c := range x.cursors {
		floor = min(floor, c.finished.floor)
	}
	return floor
}

// Expire drops the oldest offsets, one at a time, as long as expires says so of the oldest.
// It first calls leaving for each that still has a message. Every group has then finished them.
func (x *Index) Expire(clock int64, expires func(Entry) bool, leaving func(offset uint64, entry Entry) error) (unread []Unread, _ error) {
	before, unclaimed := x.First(), uint64(0)
	for {
		if x.state.First = x.SkipSwept(x.state.First); x.state.First == x.state.Next {
			break
		}
		entry, err := x.Get(x.state.First)
		if err != nil {
			return nil, err
		}
		x.state.FirstClock = entry.Clock
		if !expires(entry) {
			break
		}
		if x.Holds(x.state.First) {
			if err := leaving(x.state.First, entry); err != nil {
				return nil, err
			}
			x.state.Bytes -= uint64(entry.Length)
			if x.state.First >= x.state.ReleasedEnd {
				unclaimed++
			}
		}
		x.dropEntry(x.state.First, entry)
		x.state.First++
	}
	defer x.forget(clock)
	if x.First() == before {
		return nil, nil
	}
	if x.removed != nil {
		x.removed.RemoveRange(before, x.First())
	}
	x.trimLists()
	x.touch()
	if !x.HasGroups() && unclaimed > 0 {
		return []Unread{{Count: unclaimed}}, nil
	}
	lost := roaring64.New()
	lost.AddRange(before, x.First())
	for _, c := range x.cursors {
		c.dropPassed(lost)
		c.histories.dropExpired()
		if count := c.expire(x.First(), clock); count > 0 {
			unread = append(unread, Unread{Group: c.Group, Count: count})
		}
	}
	return unread, nil
}

func (c *Cursor) expire(first uint64, clock int64) (count uint64) {
	defer c.finished.recount(c.finished.added)
	// The oldest unfinished message is never in a FIFO line. Finishing it may lease its successor.
	for ; c.finished.floor < min(first, c.state.Reach); count++ {
		offset := c.finished.floor
		lease := c.leaseAt(offset)
		if lease == nil {
			c.finished.add(offset)
			c.touch()
			continue
		}
		if lease.Attempt > 0 {
			c.outcomes.set(offset, outcomeExpired, lease.Attempt)
		}
		c.discard(offset, lease, clock)
	}
	if unseen := c.finished.raise(first); unseen > 0 {
		count += unseen
		c.touch()
	}
	return count
}

// dropPassed forgets that a lite group passed over some messages, which the index has lost.
func (c *Cursor) dropPassed(lost *roaring64.Bitmap) {
	if c.passed != nil && c.passed.Intersects(lost) {
		c.passed.AndNot(lost)
		c.touch()
	}
}

// forgetsAt is when the cursor next drops the outcome rows of messages that retention deleted.
func (c *Cursor) forgetsAt() int64 {
	if c.state.Forgotten == c.index.First() {
		return Never
	}
	return c.state.ForgetClock + rememberMillis + 1
}

// CanForget reports whether Expire has rows to drop, even if it deletes no message.
func (x *Index) CanForget(clock int64) bool {
	if x.forgetsAt <= clock {
		x.forgetsAt = Never
		for _, c := range x.cursors {
			x.forgetsAt = min(x.forgetsAt, c.forgetsAt())
		}
	}
	return x.forgetsAt <= clock
}

func (x *Index) forget(clock int64) {
	x.forgetsAt = 0
	for _, c := range x.cursors {
		if c.forgetsAt() > clock {
			continue
		}
		state := c.state
		x.shared.kv.DeleteRange(c.outcomes.key(state.Forgotten), c.outcomes.key(state.ForgetNext))
		if _, from := c.outcomes.filterAt(x.First()); from > 0 {
			x.shared.kv.DeleteRange(c.outcomes.filterKey(from-1), c.prefix.Byte('f').End())
		}
		state.Forgotten, state.ForgetNext, state.ForgetClock = state.ForgetNext, x.First(), clock
		c.touch()
	}
}

// Remove deletes a message that the topic holds, for every group. Its offset stays
// until it is the oldest.
func (x *Index) Remove(offset uint64, entry Entry, clock int64) {
	x.vacate(offset, entry)
	for _, c := range x.cursors {
		if c.passed != nil && c.passed.Contains(offset) { // A bitmap for each removal would be costly.
			c.dropPassed(roaring64.BitmapOf(offset))
		}
		c.histories.drop(offset)
		added := c.finished.added
		if attempts := c.Drop(offset, entry, clock); attempts > 0 {
			c.outcomes.set(offset, outcomeRemoved, attempts)
		}
		c.finished.recount(added)
	}
}

func (x *Index) vacate(offset uint64, entry Entry) {
	if x.removed == nil {
		x.removed = roaring64.New()
	}
	x.removed.Add(offset)
	x.state.Bytes -= uint64(entry.Length)
	x.touch()
	if offset < x.state.KeptEnd {
		x.dropEntry(offset, entry)
	}
}
