package queue

import "github.com/ferrymq/ferry/internal/pb/statepb"

// RepeatRetries hands out again what the holder has from the retry queue, in a range of
// that queue's offsets. It returns where the next pull starts.
func (h Holding) RepeatRetries(poll Poll, from, before uint64) (_ *Batch, next uint64) {
	b := h.newPull(poll)
	if next, stopped := b.repeat(from, before); stopped {
		return b, next
	}
	return b, before
}

// PullRetries leases the messages whose leases have run out, and those that are parked for the
// poll's filter. They get the retry queue's offsets from end on.
func (h Holding) PullRetries(poll Poll, end uint64) *Batch {
	poll.MaxMessages = min(poll.MaxMessages, h.room())
	b := h.newPull(poll)
	*b.queueOffset = end
	b.offerWaiting()
	return b
}

// RetriesReady reports whether PullRetries would do something now, and otherwise when it may.
func (h Holding) RetriesReady(polled *statepb.Filter, clock int64) (ready bool, next int64) {
	if h.room() == 0 {
		return false, Never
	}
	due, next := h.cursor.leases.expired(retry, clock, 1)
	waiting := h.cursor.waitingFor(polled)
	return len(due) > 0 || waiting != nil && !waiting.IsEmpty(), next
}
