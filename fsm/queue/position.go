package queue

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The ack set is a group's only progress. A queue's position follows from it, and moving the
// position changes it.

// movedEntries bounds the messages that one Move finishes or reopens. Replicas must agree on it.
const movedEntries = 8192

// LetClientStart leaves it to the first pull of each of the topic's queues to say where a new
// cursor starts. A queue that is added later is read from its start.
func (c *Cursor) LetClientStart(queues uint32) { c.state.ClientStarts = queues }

// PullsLease reports whether the group's last classic consumer was a push consumer.
func (c *Cursor) PullsLease() bool { return c.state.PullsLease }

// QueueCursor is a cursor's progress in one queue of its topic.
type QueueCursor struct {
	cursor *Cursor
	id     uint32
}

// Queue returns the cursor's progress in a queue.
func (c *Cursor) Queue(id uint32) QueueCursor { return QueueCursor{c, id} }

// Pulled returns the leases that the queue holds.
func (q QueueCursor) Pulled() Holding { return q.cursor.PulledBy(QueueHolder(q.id)) }

func (q QueueCursor) list() List { return q.cursor.index.Queue(q.id) }

func (q QueueCursor) progress() *statepb.QueueProgress {
	state := q.cursor.state
	for len(state.Queues) <= int(q.id) {
		state.Queues = append(state.Queues, &statepb.QueueProgress{})
	}
	return state.Queues[q.id]
}

func (q QueueCursor) storedProgress() *statepb.QueueProgress {
	if queues := q.cursor.state.Queues; int(q.id) < len(queues) {
		return queues[q.id]
	}
	return nil
}

// AwaitsStart reports whether the queue's first pull is still to say where the cursor starts.
func (q QueueCursor) AwaitsStart() bool {
	return q.id < q.cursor.state.ClientStarts && !q.storedProgress().GetStarted()
}

// Frontier is the queue offset from which a pull takes new messages.
func (q QueueCursor) Frontier() uint64 {
	list, stored := q.list(), q.storedProgress().GetFrontier()
	if stored == list.End() || stored >= list.extent.Stored && list.At(stored) >= q.cursor.finished.floor {
		return stored
	}
	return list.Search(q.cursor.finished.floor)
}

// Position is the queue offset at which a consumer that takes over a queue starts.
func (q QueueCursor) Position() uint64 {
	if first, found := q.Pulled().First(0); found {
		return first
	}
	return q.Frontier()
}

// FirstUnfinished is Position, past a bounded run of messages that other consumers have finished.
func (q QueueCursor) FirstUnfinished() uint64 {
	list, at := q.list(), q.Position()
	for end := min(list.End(), at+movedEntries); at < end && q.cursor.finished.has(list.At(at)); {
		at++
	}
	return at
}

// committed is the position that Move starts from. Once a queue has started, that is where its own
// consumer left it, so that a repeated commit reopens nothing that others have finished since.
func (q QueueCursor) committed() uint64 {
	progress := q.storedProgress()
	if _, pulled := q.Pulled().First(0); pulled || !progress.GetStarted() {
		return q.Position()
	}
	return max(progress.Frontier, q.list().First())
}

// WouldMove reports whether Move may change anything, for a consumer with or without a filter.
func (q QueueCursor) WouldMove(to uint64, filters bool) bool {
	list, progress := q.list(), q.storedProgress()
	return !progress.GetStarted() || q.cursor.state.PullsLease || max(to, list.First()) != q.committed() ||
		filters && max(to, progress.UnwantedEnd) < list.End()
}

// Move is the commit of a consumer that reads without leases. It finishes the messages that a queue's
// position passes on its way up, or reopens those on its way down. The poll has that consumer's
// filter. To is at most the queue's end. An unfinished move goes on when it is repeated.
func (q QueueCursor) Move(to uint64, poll Poll) (finished int, _ *Batch) {
	c, list := q.cursor, q.list()
	if q.AwaitsStart() {
		defer c.finished.recount(c.finished.added)
	}
	at, to := q.committed(), max(to, list.First())
	progress := q.progress()
	if at > to {
		progress.UnwantedEnd = 0
	}
	q.Pulled().Lapse(poll.Clock)
	poll.MaxMessages = 1
	b := q.Pulled().newPull(poll)
	for ; at < to && b.looked < movedEntries && !b.Full(); at, b.looked = at+1, b.looked+1 {
		if b.pass(list.At(at)) {
			finished++
		}
	}
	for ; at > to && b.looked < movedEntries && !b.Full(); at, b.looked = at-1, b.looked+1 {
		b.reopen(list.At(at - 1))
	}
	// Until a queue has started, a move that was cut short goes on from its frontier.
	progress.Frontier, progress.Started, c.state.PullsLease = at, at == to || !q.AwaitsStart(), false
	done := at == to && (poll.Filter == nil || b.skipUnwanted(list, progress))
	b.dropUnwanted()
	b.Unfinished = !done
	return finished, b
}

// skipUnwanted goes on past the position, up to the next message that the filter wants. A client commits
// only past what it was given, so those before it would stay in the backlog. It returns false at its bound.
func (b *Batch) skipUnwanted(list List, progress *statepb.QueueProgress) (done bool) {
	c := b.cursor
	for progress.UnwantedEnd = max(progress.UnwantedEnd, progress.Frontier); progress.UnwantedEnd < list.End(); progress.UnwantedEnd++ {
		if b.looked++; b.Full() {
			return false
		}
		offset := list.At(progress.UnwantedEnd)
		if c.finished.has(offset) || c.leaseAt(offset) != nil {
			continue
		}
		entry, ok := b.entry(offset)
		if !ok {
			break
		}
		mine, others := b.wantedBy(entry, entry.Only != 0)
		if mine {
			break
		}
		b.leaveToOthers(offset, entry, others)
	}
	return true
}

// pass finishes a message that the position has passed, unless it was sent back or is for other filters.
func (b *Batch) pass(offset uint64) (finished bool) {
	c := b.cursor
	if c.finished.has(offset) {
		return false
	}
	if c.leases.total() == 0 && len(c.filters) <= 1 { // Then there are no lines either.
		c.finished.add(offset)
		return true
	}
	entry, ok := b.entry(offset)
	lease := c.leaseAt(offset)
	if !ok || lease != nil && (lease.LastAttempt || isPulled(lease) || lease.Push && !lease.Held && !lease.Suspended) {
		return false
	}
	switch mine, others := b.wantedBy(entry, true); {
	case mine:
		hasHistory := lease.GetHasHistory() || c.histories.failure(lease, b.poll.Clock) != nil
		if c.Drop(offset, entry, b.poll.Clock); hasHistory {
			c.histories.add(offset, c.histories.event(apipb.EventKind_EVENT_KIND_ACKED, nil))
		}
		return true
	case lease == nil:
		b.leaveToOthers(offset, entry, others)
	}
	return false
}

// dropUnwanted finishes some of the messages that were parked for filters since forgotten. A poll would
// come upon them, but this group may have no consumer that polls or reads the retry queue.
func (b *Batch) dropUnwanted() {
	c := b.cursor
	waiting := c.waitingFor(b.poll.Filter)
	if waiting == nil {
		return
	}
	var some [peekedEntries * 4]uint64
	members := waiting.Iterator()
	members.AdvanceIfNeeded(c.state.ParkedNext)
	count := 0
	for ; count < len(some) && members.HasNext(); count++ {
		some[count] = members.Next()
	}
	if c.state.ParkedNext = 0; members.HasNext() {
		c.state.ParkedNext = members.PeekNext()
	}
	for _, member := range some[:count] {
		offset := member & offsetMask
		entry, ok := b.entry(offset)
		lease := c.leases.listed(offset)
		if !ok || lease == nil || b.Full() {
			c.state.ParkedNext = member
			return
		}
		if mine, others := b.wantedBy(entry, lease.Attempt > 0 || entry.Only != 0); !mine && others == 0 {
			c.outcomes.set(offset, outcomeFiltered, 0)
			c.histories.retire(offset, lease)
			c.finish(offset, lease, b.poll.Clock)
		}
	}
}

// reopen makes a finished message part of the backlog again.
func (b *Batch) reopen(offset uint64) {
	c := b.cursor
	if !c.finished.has(offset) || !c.index.Holds(offset) {
		return
	}
	entry, ok := b.entry(offset)
	if !ok || !entry.IsFor(c.Group) {
		return
	}
	if c.leases.total() == 0 { // With no leases and no lines, polls can simply look again.
		c.state.Next, c.state.PriorityNext = min(c.state.Next, offset), nil
	}
	if offset < c.state.Next || entry.Priority > 0 && c.state.PriorityNext != nil {
		c.revive(offset, b.poll.Clock)
		return
	}
	if why, _ := c.outcomes.get(offset); why != 0 {
		c.outcomes.set(offset, outcomeReopened, 0)
	}
	c.finished.remove(offset)
	c.state.Start = min(c.state.Start, offset)
}
