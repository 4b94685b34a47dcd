package queue

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Why a message is finished, if not by an ack. These are stored.
const (
	markDead     = 'd'
	markExpired  = 'e'
	markFiltered = 'f'
	markRemoved  = 'r'
	markSkipped  = 's'
	// markReopened says that the group's start and its earlier filters no longer
	// tell how the message ends.
	markReopened = 'o'
)

func (c *Cursor) markKey(offset uint64) kv.Key { return c.prefix.Byte('d').Uint(offset) }

func (c *Cursor) mark(offset uint64, why byte, attempts uint32) {
	c.queues.keyed.Set(c.markKey(offset), binary.AppendUvarint([]byte{why}, uint64(attempts)))
}

func (c *Cursor) marked(offset uint64) (why byte, attempts uint32) {
	value, found := c.queues.keyed.Get(c.markKey(offset))
	if !found {
		return 0, 0
	}
	count, _ := binary.Uvarint(value[1:])
	return value[0], uint32(count)
}

// unacked says how a finished message ended, if that was not by an ack.
func (c *Cursor) unacked(offset uint64) (reason string) {
	switch why, _ := c.marked(offset); {
	case offset < c.state.Forgotten:
		return "was taken by retention so long ago that how it ended is no longer known"
	case why == markDead:
		return "was dead-lettered before this ack came; see `ferry dlq list`"
	case why == markExpired:
		return "was taken by retention before it was acked; consume faster, or see the topic's --max-bytes and --keep-unacked"
	case why == markRemoved:
		return "was deleted before it was acked"
	default:
		return ""
	}
}

// The offset is inverted, so that a scan finds the row at or before it.
func (c *Cursor) filterKey(offset uint64) kv.Key { return c.prefix.Byte('f').Uint(^offset) }

// noteFilter records which filter looks at messages from here on. That tells
// later which of them were passed over, with no row for each. Among several filters
// each gets a row.
func (c *Cursor) noteFilter(polled *statepb.Filter) {
	if len(c.selectors) > 1 {
		polled = nil
	}
	if !filter.Same(c.state.Filter, polled) {
		c.state.Filter = polled
		c.queues.keyed.Write(c.filterKey(c.state.Next), polled)
	}
}

func (c *Cursor) filterAt(offset uint64) (noted *statepb.Filter, from uint64) {
	c.queues.keyed.Scan(c.filterKey(offset), c.prefix.Byte('f').End(), func(key kv.Key, value []byte) bool {
		inverted, _ := key[len(key)-8:].CutUint()
		noted, from = &statepb.Filter{}, ^inverted
		c.queues.keyed.Fail(noted.UnmarshalVT(value))
		return false
	})
	return noted, from
}

// inSequence reports whether noteFilter covers a message.
func (c *Cursor) inSequence(entry Entry) bool { return entry.Priority == 0 && !c.state.Lite }

func (c *Cursor) filterOut(offset uint64, entry Entry) {
	if !c.inSequence(entry) || len(c.selectors) > 1 {
		c.mark(offset, markFiltered, 0)
	}
	c.finished.add(offset)
	c.changed(entry.Order)
}

// Fate is what became of a message in a group, as far as a cursor knows.
type Fate struct {
	State   apipb.GroupState
	Attempt uint32
	Holder  string
	// Until is the end of a lease or back-off that is still running, or 0.
	Until int64
	// Behind is the offset that a blocked message waits for.
	Behind uint64
	// Unless is set on an ack that was none if the message fails this filter.
	Unless *statepb.Filter
}

// Fate looks a message up. In a lite group, it does not know what is ahead of it.
func (c *Cursor) Fate(offset uint64, entry Entry, clock int64) Fate {
	if c.state.Lite && !entry.Lite {
		return Fate{State: apipb.GroupState_GROUP_STATE_NOT_LITE}
	}
	if c.finished.has(offset) {
		return c.ending(offset, entry)
	}
	lease := c.leaseAt(offset)
	fate := Fate{State: apipb.GroupState_GROUP_STATE_READY, Attempt: lease.GetAttempt()}
	switch {
	case lease == nil:
		if ahead, busy := c.underWay(entry.Order); busy {
			fate.State, fate.Behind = apipb.GroupState_GROUP_STATE_BLOCKED, ahead
		}
	case lease.Parked && len(c.selectors) > 1:
		fate.State = apipb.GroupState_GROUP_STATE_AWAITING_FILTER
	case lease.UntilClock <= clock:
	case waits(lease):
		fate.State, fate.Until = apipb.GroupState_GROUP_STATE_BACKOFF, lease.UntilClock
	default:
		fate.State, fate.Until, fate.Holder = apipb.GroupState_GROUP_STATE_IN_FLIGHT, lease.UntilClock, lease.Holder
	}
	return fate
}

func (c *Cursor) ending(offset uint64, entry Entry) Fate {
	fate := Fate{State: apipb.GroupState_GROUP_STATE_ACKED}
	switch why, attempts := c.marked(offset); {
	case why == markDead:
		fate.State, fate.Attempt = apipb.GroupState_GROUP_STATE_DEAD_LETTERED, attempts
	case why == markFiltered:
		fate.State = apipb.GroupState_GROUP_STATE_FILTERED
	case why == markReopened:
	case why == markSkipped || offset < c.state.Start:
		fate.State = apipb.GroupState_GROUP_STATE_SKIPPED
	case entry.Priority == 0 && entry.Only == 0:
		fate.Unless, _ = c.filterAt(offset)
	}
	return fate
}
