package queue

import "github.com/ferrymq/ferry/internal/pb/statepb"

// Reset marks everything before an offset as finished, and nothing from that offset on.
func (c *Cursor) Reset(offset uint64) {
	defer c.finished.recount(c.finished.added)
	c.shared.kv.DeletePrefix(c.prefix)
	c.finished = newAckSet(offset, c.index.removed)
	c.state.Start, c.state.Filter, c.state.HistoryFrom, c.passed = offset, nil, 0, nil
	// The outcomes of the messages that retention deleted were in the rows.
	c.state.Forgotten, c.state.ForgetNext = c.index.First(), c.index.First()
	c.restart()
}

// SetLite changes how the group reads the topic, and ends its leases. What it has finished
// stays finished, except the messages that it passed over as a lite group.
func (c *Cursor) SetLite(lite bool) {
	for _, kind := range []byte("lrxgphnbw") {
		c.shared.kv.DeletePrefix(c.prefix.Byte(kind))
	}
	// A lite group records an outcome for each message that it filters out, so the last filter's
	// range ends here.
	c.noteFilter(nil)
	if c.passed != nil && !c.passed.IsEmpty() {
		c.finished.removeAll(c.passed)
	}
	c.passed = nil
	// The caller also clears its record of the lite topics in which the group has sought back.
	c.state.Lite, c.state.Start = lite, min(c.state.Start, c.finished.floor)
	c.restart()
}

// restart forgets the leases, whose rows are deleted, and what polls have seen.
func (c *Cursor) restart() {
	c.shared.hotLeases -= len(c.leases.hot)
	c.leases = leases{shared: c.shared, prefix: c.prefix}
	c.countSuspect(-int(c.state.Suspects))
	for _, s := range c.filters {
		s.waiting.Clear()
	}
	c.state.Next, c.state.Reach, c.state.PriorityNext = c.finished.floor, 0, nil
	c.state.Queues, c.state.ClientStarts = nil, 0
	c.touch()
}

// Reopen makes a message of a lite group new again, whatever became of it.
func (c *Cursor) Reopen(offset uint64, entry Entry) {
	c.endRunAt(offset)
	if lease := c.leaseAt(offset); lease != nil {
		c.histories.retire(offset, lease)
		c.release(offset, lease)
	}
	c.finished.remove(offset)
	c.outcomes.set(offset, outcomeReopened, 0)
	c.changed(entry.Order)
}

// PassOver moves a lite group past a message, unless it has finished it.
func (c *Cursor) PassOver(offset uint64, entry Entry, clock int64) {
	defer c.finished.recount(c.finished.added)
	if !c.finished.has(offset) {
		c.outcomes.set(offset, outcomeSkipped, c.Drop(offset, entry, clock))
	}
}

// Revive redelivers a finished message to an ordinary group, outside FIFO order.
func (c *Cursor) Revive(offset uint64, clock int64) {
	if !c.finished.has(offset) {
		return
	}
	// The floor may now move back, and polls must not rescan from there.
	c.state.Next = c.unseen()
	c.revive(offset, clock)
}

func (c *Cursor) revive(offset uint64, clock int64) {
	c.outcomes.set(offset, outcomeReopened, 0)
	c.finished.remove(offset)
	// The lease has no order hash, so finishing it does not pass on another message's turn.
	c.hold(offset, &statepb.LeaseState{UntilClock: clock, HasHistory: c.histories.get(offset).History != nil})
}
