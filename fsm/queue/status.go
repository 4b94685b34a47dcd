package queue

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// The outcomes: why a message is finished, if not by an ack. These are stored.
const (
	outcomeDead     = 'd'
	outcomeExpired  = 'e'
	outcomeFiltered = 'f'
	outcomeRemoved  = 'r'
	outcomeSkipped  = 's'
	// outcomeReopened says that the group's start and its earlier filters no longer
	// tell how the message ends.
	outcomeReopened = 'o'
)

// outcomes records why a cursor's messages are finished. An ack, which is the usual reason,
// costs no row.
type outcomes struct {
	kv     *kv.Store
	prefix kv.Key
}

func (o outcomes) key(offset uint64) kv.Key { return o.prefix.Byte('d').Uint(offset) }

func (o outcomes) set(offset uint64, why byte, attempts uint32) {
	o.kv.Set(o.key(offset), binary.AppendUvarint([]byte{why}, uint64(attempts)))
}

// get returns 0 for a message that has no row.
func (o outcomes) get(offset uint64) (why byte, attempts uint32) {
	value, found := o.kv.Get(o.key(offset))
	if !found {
		return 0, 0
	}
	count, _ := binary.Uvarint(value[1:])
	return value[0], uint32(count)
}

// filterKey inverts the offset, so that a forward scan finds the row at or before it.
func (o outcomes) filterKey(offset uint64) kv.Key { return o.prefix.Byte('f').Uint(^offset) }

// filterAt returns the filter that noteFilter recorded for an offset, and from where it applies.
func (o outcomes) filterAt(offset uint64) (noted *statepb.Filter, from uint64) {
	o.kv.Scan(o.filterKey(offset), o.prefix.Byte('f').End(), func(key kv.Key, value []byte) bool {
		inverted, _ := key[len(key)-8:].CutUint()
		noted, from = &statepb.Filter{}, ^inverted
		o.kv.Fail(noted.UnmarshalVT(value))
		return false
	})
	return noted, from
}

// dropSwept deletes the rows that only a search would read, of messages that the index has lost.
func (o outcomes) dropSwept(index *Index, from, to uint64) {
	if from == to {
		return
	}
	o.kv.Scan(o.key(from), o.key(to), func(key kv.Key, value []byte) bool {
		offset, _ := key[len(key)-8:].CutUint()
		if why := value[0]; !index.Holds(offset) && (why == outcomeFiltered || why == outcomeSkipped || why == outcomeReopened) {
			o.kv.Delete(key)
		}
		return true
	})
}

// ending says how a finished message ended, as far as a late ack is concerned.
func (c *Cursor) ending(offset uint64) refusal.LeaseEnd {
	switch why, _ := c.outcomes.get(offset); {
	case offset < c.state.Forgotten:
		return refusal.ExpiredLongAgo
	case why == outcomeDead:
		return refusal.DeadLettered
	case why == outcomeExpired:
		return refusal.Expired
	case why == outcomeRemoved:
		return refusal.Deleted
	default:
		return refusal.Acked
	}
}

// noteFilter records which filter looks at messages from here on. That tells later which of
// them were filtered out, with no row for each. With several filters, each message gets a row.
func (c *Cursor) noteFilter(polled *statepb.Filter) {
	if len(c.filters) > 1 {
		polled = nil
	}
	if !filter.Same(c.state.Filter, polled) {
		c.state.Filter = polled
		c.shared.kv.Write(c.outcomes.filterKey(c.state.Next), polled)
	}
}

// filterOut finishes a message that none of the group's filters wants.
func (b *Batch) filterOut(offset uint64, entry Entry) {
	c := b.cursor
	// noteFilter covers only the messages that one filter sees in offset order.
	if entry.Priority > 0 || c.state.Lite || len(c.filters) > 1 {
		c.outcomes.set(offset, outcomeFiltered, 0)
	}
	c.finished.add(offset)
	c.changed(entry.Order)
}

// Status is a message's delivery status in a group, as far as a cursor knows it.
type Status struct {
	State   apipb.GroupState
	Attempt uint32
	Holder  string
	// Until is the end of a lease or back-off that is still running, or 0.
	Until int64
	// Behind is the offset that a blocked message waits for.
	Behind uint64
	// Filter may be set if the state is acked. The message was then filtered out instead, unless
	// it matches.
	Filter *statepb.Filter
}

// Status looks a message up. For a lite group it does not know whether an earlier message
// blocks this one.
func (c *Cursor) Status(offset uint64, entry Entry, clock int64) Status {
	if c.state.Lite && !entry.Lite {
		return Status{State: apipb.GroupState_GROUP_STATE_NOT_LITE}
	}
	if c.finished.has(offset) {
		return c.finalStatus(offset, entry)
	}
	lease := c.leaseAt(offset)
	status := Status{State: apipb.GroupState_GROUP_STATE_READY, Attempt: lease.GetAttempt()}
	switch {
	case lease == nil:
		if ahead, busy := c.lines.current(c.orderOf(entry)); busy {
			status.State, status.Behind = apipb.GroupState_GROUP_STATE_BLOCKED, ahead
		}
	case lease.Parked && len(c.filters) > 1:
		status.State = apipb.GroupState_GROUP_STATE_AWAITING_FILTER
	case isPulled(lease):
		status.State, status.Holder = apipb.GroupState_GROUP_STATE_IN_FLIGHT, lease.Holder
	case lease.UntilClock <= clock && isFollower(lease):
		status.State, status.Behind = apipb.GroupState_GROUP_STATE_BLOCKED, offset-lease.RunBefore
	case lease.UntilClock <= clock:
	case waits(lease) || lease.Failure == apipb.EventKind_EVENT_KIND_NACKED:
		status.State, status.Until = apipb.GroupState_GROUP_STATE_BACKOFF, lease.UntilClock
	default:
		status.State, status.Until, status.Holder = apipb.GroupState_GROUP_STATE_IN_FLIGHT, lease.UntilClock, lease.Holder
	}
	return status
}

func (c *Cursor) finalStatus(offset uint64, entry Entry) Status {
	status := Status{State: apipb.GroupState_GROUP_STATE_ACKED}
	switch why, attempts := c.outcomes.get(offset); {
	case why == outcomeDead:
		status.State, status.Attempt = apipb.GroupState_GROUP_STATE_DEAD_LETTERED, attempts
	case why == outcomeFiltered:
		status.State = apipb.GroupState_GROUP_STATE_FILTERED
	case why == outcomeReopened:
	case why == outcomeSkipped || offset < c.state.Start:
		status.State = apipb.GroupState_GROUP_STATE_SKIPPED
	case entry.Priority == 0 && entry.Only == 0:
		status.Filter, _ = c.outcomes.filterAt(offset)
	}
	return status
}
