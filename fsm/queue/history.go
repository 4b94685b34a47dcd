package queue

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// From feature level 3, a message that is not simply acked has a history. A failure stays in its
// lease for as long as that lasts, since a late ack can still overrule it. So the row is written
// once for each failed delivery, and never for a message that is acked at its first.

// A history keeps so many of its first and last events. Replicas must agree on these.
const (
	FirstEvents = 4
	LastEvents  = 12
)

// Join returns one history followed by another. Either may be nil, and neither is changed.
func Join(earlier, later *apipb.History) *apipb.History {
	events, omitted := slices.Concat(earlier.GetEvents(), later.GetEvents()), earlier.GetOmitted()+later.GetOmitted()
	if len(events) == 0 {
		return nil
	}
	// A history that has a gap is full, so the gap is within what goes.
	if extra := len(events) - FirstEvents - LastEvents; extra > 0 {
		events, omitted = slices.Delete(events, FirstEvents, FirstEvents+extra), omitted+uint64(extra)
	}
	return &apipb.History{Events: events, Omitted: omitted}
}

// Extend returns a history followed by those of some events that are not nil.
func Extend(history *apipb.History, events ...*apipb.Event) *apipb.History {
	return Join(history, &apipb.History{Events: slices.DeleteFunc(events, func(event *apipb.Event) bool { return event == nil })})
}

// histories holds the histories of a cursor's messages.
type histories struct{ cursor *Cursor }

func (h histories) key(offset uint64) kv.Key { return h.cursor.prefix.Byte('a').Uint(offset) }

// mayHaveBelow spares most cursors a read.
func (h histories) mayHaveBelow(end uint64) bool {
	from := h.cursor.state.HistoryFrom
	return from != 0 && from <= end
}

// get returns an empty row for a message that has none.
func (h histories) get(offset uint64) *statepb.HistoryRow {
	row := &statepb.HistoryRow{}
	if h.mayHaveBelow(offset + 1) {
		h.cursor.shared.kv.Read(h.key(offset), row)
	}
	return row
}

func (h histories) kept(offset uint64) bool {
	return h.cursor.shared.level >= 3 && h.cursor.index.Holds(offset)
}

func (h histories) put(offset uint64, row *statepb.HistoryRow) {
	c := h.cursor
	if c.shared.kv.Write(h.key(offset), row); !h.mayHaveBelow(offset + 1) {
		c.state.HistoryFrom = offset + 1
		c.touch()
	}
}

// add reports whether it has added the event, which may be nil.
func (h histories) add(offset uint64, event *apipb.Event) bool {
	if event == nil || !h.kept(offset) {
		return false
	}
	row := h.get(offset)
	row.History = Extend(row.History, event)
	h.put(offset, row)
	return true
}

// event returns what happens in the entry being applied, to a delivery that may be nil.
func (h histories) event(kind apipb.EventKind, lease *statepb.LeaseState) *apipb.Event {
	return &apipb.Event{Kind: kind, AtMs: h.cursor.shared.root.GetStampMs(), Attempt: lease.GetAttempt(), Consumer: lease.GetHolder()}
}

// mark notes in a lease, which must be out of the cursor, that its delivery failed at a time on the lease clock.
func (h histories) mark(lease *statepb.LeaseState, how apipb.EventKind, clock int64) {
	if h.cursor.shared.level < 3 {
		return
	}
	if lease.Failure, lease.FailedMs = how, 0; how != apipb.EventKind_EVENT_KIND_UNSPECIFIED {
		lease.FailedMs = h.stampAt(clock)
	}
}

func (h histories) stampAt(clock int64) int64 {
	root := h.cursor.shared.root
	return root.GetStampMs() + clock - root.GetClock()
}

// failure returns how a delivery, which may be nil, has failed by a time, or nil.
func (h histories) failure(lease *statepb.LeaseState, clock int64) *apipb.Event {
	if lease.GetToken() == 0 || h.cursor.shared.level < 3 {
		return nil
	}
	how, at, over := lease.Failure, lease.FailedMs, lease.UntilClock <= clock
	switch {
	case how == apipb.EventKind_EVENT_KIND_RELEASED && !over:
		return nil
	case how != apipb.EventKind_EVENT_KIND_UNSPECIFIED:
	// One that waits for no known reason is from before an upgrade or a fork.
	case !over || isFollower(lease) || waits(lease):
		return nil
	default:
		how, at = apipb.EventKind_EVENT_KIND_TIMED_OUT, h.stampAt(lease.UntilClock)
	}
	return &apipb.Event{Kind: how, AtMs: at, Attempt: lease.Attempt, Consumer: lease.Holder}
}

// retire records the failure of a lease that is going without an ack. It reports whether the message has a history.
func (h histories) retire(offset uint64, lease *statepb.LeaseState) (hasHistory bool) {
	return h.add(offset, h.failure(lease, h.cursor.shared.root.GetClock())) || lease.GetHasHistory()
}

func (h histories) acked(offset uint64, lease *statepb.LeaseState) {
	if !lease.HasHistory {
		return
	}
	event := h.event(apipb.EventKind_EVENT_KIND_ACKED, lease)
	if isPulled(lease) { // Its holder is only a queue.
		event.Consumer = ""
	}
	h.add(offset, event)
}

// drop deletes the history of a message that the index has lost.
func (h histories) drop(offset uint64) {
	if h.mayHaveBelow(offset+1) && h.cursor.shared.kv.Has(h.key(offset)) {
		h.cursor.shared.kv.Delete(h.key(offset))
	}
}

// dropLost is drop for a range of offsets, of which the index may still hold some.
func (h histories) dropLost(from, to uint64) {
	if c := h.cursor; from < to && h.mayHaveBelow(to) {
		c.shared.kv.Scan(h.key(from), h.key(to), func(key kv.Key, _ []byte) bool {
			if offset, _ := key[len(key)-8:].CutUint(); !c.index.Holds(offset) {
				c.shared.kv.Delete(key)
			}
			return true
		})
	}
}

// dropExpired deletes the histories below the index's first offset, and finds the next.
func (h histories) dropExpired() {
	c := h.cursor
	if !h.mayHaveBelow(c.index.First()) {
		return
	}
	from := h.key(c.state.HistoryFrom - 1)
	c.state.HistoryFrom = 0
	c.shared.kv.Scan(from, c.prefix.Byte('a').End(), func(key kv.Key, _ []byte) bool {
		if offset, _ := key[len(key)-8:].CutUint(); offset >= c.index.First() {
			c.state.HistoryFrom = offset + 1
			return false
		}
		c.shared.kv.Delete(key)
		return true
	})
	c.touch()
}

// Story is a message's history in one cursor.
type Story struct {
	cursor *Cursor
	offset uint64
}

// Story returns the story of a message that the topic holds.
func (c *Cursor) Story(offset uint64) Story { return Story{c, offset} }

// Read returns the history as of a time, with the failure that its lease may still hold.
func (s Story) Read(clock int64) *statepb.HistoryRow {
	c := s.cursor
	row := c.histories.get(s.offset)
	if !c.finished.has(s.offset) {
		row.History = Extend(row.History, c.histories.failure(c.leaseAt(s.offset), clock))
	}
	return row
}

// EndLetter records what has become of the dead letter at a position, if that is the message's latest.
// Unlinked says that the letter is from below feature level 3, and the caller knows it to be this message's.
func (s Story) EndLetter(position uint64, unlinked bool, how apipb.EventKind) {
	h := s.cursor.histories
	if !h.kept(s.offset) {
		return
	}
	row := h.get(s.offset)
	if why, _ := s.cursor.outcomes.get(s.offset); row.LetterTopic != 0 && row.LetterPosition == position || row.LetterTopic == 0 && unlinked && why == outcomeDead {
		h.put(s.offset, &statepb.HistoryRow{History: Extend(row.History, h.event(how, nil))})
	}
}
