package queue

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A run is consecutive messages of one message group or lite topic that one poll took. Their leases
// form a doubly linked list, so that they may finish in any order and an ack reads no line.
//
// The first unfinished message is the run's head. It has the turn, and is treated like a message
// that is out alone. The others are followers, which nothing takes over, blames or dead-letters when
// their leases run out. A follower becomes the head, or is returned: it loses its lease, and is
// again a message that has never been handed out.

// Run is a run that a poll is still adding to.
type Run struct {
	batch *Batch
	order uint64
	// room is how many more it may take.
	room int
	// The last lease is hot, so it is changed in place.
	lastOffset uint64
	last       *statepb.LeaseState
	number     uint32
}

func isFollower(lease *statepb.LeaseState) bool { return lease.RunBefore != 0 }

func inRun(lease *statepb.LeaseState) bool { return lease.RunBefore != 0 || lease.RunAfter != 0 }

// startRun follows the grant of a message. It returns nil unless the poll may take more of its key.
// Messages that are ordered only by their queue make no run, since no consumer could tell.
func (b *Batch) startRun(offset uint64, entry Entry, lease *statepb.LeaseState) *Run {
	if b.poll.RunLength <= 1 || entry.Order == 0 || lease.OrderHash == 0 {
		return nil
	}
	lease.GoesOn = b.poll.GoesOn
	run := &Run{batch: b, order: entry.Order, room: b.poll.RunLength - 1, lastOffset: offset, last: lease, number: uint32(len(b.Leased))}
	b.Leased[len(b.Leased)-1].Run = run.number
	return run
}

// awaitScan lets the scan add new messages to a run whose line is empty.
func (b *Batch) awaitScan(run *Run) {
	if !run.Open() || b.cursor.state.Lite {
		return
	}
	if b.runs == nil {
		b.runs = make(map[uint64]*Run)
	}
	b.runs[run.order] = run
}

// isStray reports whether a message has a key but is outside its order, as a revived one is. It
// takes a reply of its own. A consumer of runs would count it as part of one, and drop the rest if it failed.
func (b *Batch) isStray(entry Entry, lease *statepb.LeaseState) bool {
	return b.poll.RunLength > 0 && !b.poll.GoesOn && entry.Order != 0 && lease.OrderHash == 0
}

// Open reports whether a run, which may be nil, takes more.
func (r *Run) Open() bool { return r != nil && r.room > 0 && !r.batch.Full() }

// Pass counts a message that the caller has looked at, and need not offer.
func (r *Run) Pass() { r.batch.looked++ }

// Offer offers an open run the next unfinished message of its key. It returns false if the
// message still waits, and then the run takes no more.
func (r *Run) Offer(offset uint64, entry Entry) (dealtWith bool) {
	b, c := r.batch, r.batch.cursor
	if b.looked++; entry.Order == r.order && c.leaseAt(offset) == nil {
		switch mine, others := b.wantedBy(entry, entry.Only != 0); {
		case b.err != nil:
		case !mine && others == 0:
			c.outcomes.set(offset, outcomeFiltered, 0)
			c.finished.add(offset)
			return true
		case mine && b.fits(entry, 0):
			r.add(offset, entry)
			return true
		}
	}
	r.room = 0
	return false
}

func (r *Run) add(offset uint64, entry Entry) {
	b := r.batch
	lease := &statepb.LeaseState{OrderHash: r.order, Attempt: 1, RunBefore: offset - r.lastOffset, GoesOn: b.poll.GoesOn}
	b.grant(offset, entry, lease)
	b.Leased[len(b.Leased)-1].Run = r.number
	r.last.RunAfter = lease.RunBefore
	r.lastOffset, r.last = offset, lease
	r.room--
}

// takeLine adds the messages that wait in the line of the run's message group.
func (r *Run) takeLine() {
	c := r.batch.cursor
	line := c.lines.prefixOf(r.order)
	c.shared.kv.Scan(line.Uint(r.lastOffset), line.End(), func(key kv.Key, _ []byte) bool {
		offset, _ := key[len(line):].CutUint()
		if entry, ok := r.batch.entry(offset); ok && r.Offer(offset, entry) {
			c.shared.kv.Delete(key)
		}
		return r.Open()
	})
}

// relink is amend for a change of a lease's place in its run, which wakes no poll.
func (c *Cursor) relink(offset uint64, lease *statepb.LeaseState, change func()) {
	c.leases.remove(offset, lease)
	change()
	c.leases.add(offset, lease)
	c.touch()
}

// returnRest returns the followers behind a message, and counts them.
func (c *Cursor) returnRest(offset uint64, lease *statepb.LeaseState) (returned int) {
	step := lease.RunAfter
	if step == 0 {
		return 0
	}
	c.relink(offset, lease, func() { lease.RunAfter = 0 })
	for ; step != 0; returned++ {
		offset += step
		follower := c.leases.listed(offset)
		if follower == nil {
			break
		}
		c.histories.retire(offset, follower)
		if c.release(offset, follower); !c.state.Lite {
			c.lines.add(follower.OrderHash, offset)
		}
		step = follower.RunAfter
	}
	return returned
}

// endRunAt ends a message's run, if it is in one. A head keeps its lease, and a follower is returned too.
func (c *Cursor) endRunAt(offset uint64) {
	lease := c.leaseAt(offset)
	if lease != nil && isFollower(lease) {
		offset -= lease.RunBefore
		lease = c.leases.listed(offset)
	}
	if lease != nil {
		c.returnRest(offset, lease)
	}
}

// leaveRun closes the gap that a finished message leaves in a run that has others.
func (c *Cursor) leaveRun(offset uint64, gone *statepb.LeaseState, clock int64) {
	var gap uint64
	if gone.RunBefore != 0 && gone.RunAfter != 0 {
		gap = gone.RunBefore + gone.RunAfter
	}
	if isFollower(gone) {
		if ahead := c.leases.listed(offset - gone.RunBefore); ahead != nil {
			c.relink(offset-gone.RunBefore, ahead, func() { ahead.RunAfter = gap })
		}
	}
	if gone.RunAfter == 0 {
		return
	}
	offset += gone.RunAfter
	next := c.leases.listed(offset)
	if next == nil {
		return
	}
	c.relink(offset, next, func() {
		switch next.RunBefore = gap; {
		case !next.Push && !next.Suspended && !next.CutShort: // An extension was for the rest of the run too.
			next.UntilClock = max(next.UntilClock, gone.UntilClock)
		case next.Held && !isFollower(next): // Its consumer may hold each message for as long, from its turn on.
			if next.Renewed {
				next.UntilClock += clock - next.GrantedClock
			}
			next.GrantedClock = clock
		}
	})
	if !isFollower(next) {
		c.giveTurn(offset, next, freeAt(gone))
	}
}

// giveTurn notes a run's new head. A lite topic's polls, which walk past all that is finished to find
// its head, are told only if the head may be free sooner than they think.
func (c *Cursor) giveTurn(offset uint64, head *statepb.LeaseState, expected int64) {
	if head.LastAttempt {
		c.shared.onLastAttempt[c] = struct{}{}
	}
	if !c.state.Lite {
		c.lines.setCurrent(head.OrderHash, offset)
	} else if freeAt(head) < expected {
		c.changed(head.OrderHash)
	}
}
