package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// wanted reports whether some consumer of the working group selects a message.
func (x *index) wanted(m *message) bool {
	selected := len(x.Filters) == 0 || slices.ContainsFunc(x.Filters, func(filter call.Filter) bool { return filter.Matches(m.sent) })
	return selected && x.sentWhileConnected(m)
}

func filterMismatch(x *index, report Report) {
	for _, m := range x.messages {
		for _, d := range m.deliveries {
			if len(m.sends) > 0 && !d.from.Filter.Matches(m.sent) {
				report(fmt.Sprintf("message %s has the tag %s, and went to a poll for %v", m.id, m.sent.Tag, d.from.Filter.Tags), m.sends[0], d.op)
				break
			}
		}
	}
}

// firstDelivery is a message's first delivery to the working group.
type firstDelivery struct {
	*message
	delivery
}

// outranks reports whether a poll that can take both must take d first.
func (d firstDelivery) outranks(other firstDelivery) bool {
	if d.Shard != other.Shard {
		return false
	}
	return d.sent.Priority > other.sent.Priority || d.sent.Priority == other.sent.Priority && d.Offset < other.Offset
}

// firstDeliveries lists, in poll order, the first deliveries that only priority and offset can have delayed.
// Push consumers are excluded, since their attempt 1 may be a redelivery.
func (x *index) firstDeliveries() (firstDeliveries []firstDelivery) {
	for _, op := range x.ops {
		from, _ := op.Request.(call.Receive)
		if from.Topic != x.Topic || from.Group != x.Group || from.Push {
			continue
		}
		for _, got := range deliveriesOf(op) {
			m := x.byID[got.ID]
			plain := len(m.sends) > 0 && m.key() == "" && !m.isTimer() && !m.sent.Half
			if offset, _ := x.offset(m); plain && got.Attempt == 1 && got.Offset == offset {
				firstDeliveries = append(firstDeliveries, firstDelivery{m, delivery{Delivery: got, from: from, op: op}})
			}
		}
	}
	return firstDeliveries
}

// pollOrder finds a poll that took a message, and left one that was waiting on its shard with a
// higher priority, or with the same one and a lower offset.
func pollOrder(x *index, report Report) {
	firstDeliveries := x.firstDeliveries()
	for i, left := range firstDeliveries {
		sent := left.acknowledged()
		if sent != nil && x.MaxAttempts == 1 && x.recoveredBetween(sent, left.op) {
			continue // This may repeat the only attempt, whose reply was lost.
		}
		for _, taken := range slices.Backward(firstDeliveries[:i]) {
			if sent == nil || taken.op.Invoked.Before(sent.Completed) {
				break
			}
			if taken.op.Completed.Before(left.op.Invoked) && left.outranks(taken) && taken.from.Filter.Matches(left.sent) {
				report(fmt.Sprintf("message %s, of priority %d at offset %d, was handed out while %s, of priority %d at offset %d, waited",
					taken.id, taken.sent.Priority, taken.Offset, left.id, left.sent.Priority, left.Offset), sent, taken.op, left.op)
				break
			}
		}
	}
}

// overtakes counts the messages that were delivered in a later poll than a message with a higher offset.
func (x *index) overtakes() (count int) {
	furthestOn := make(map[uint32]firstDelivery)
	for _, d := range x.firstDeliveries() {
		if furthest := furthestOn[d.Shard]; furthest.op == nil || d.Offset > furthest.Offset {
			furthestOn[d.Shard] = d
		} else if d.op.Invoked.After(furthest.op.Completed) {
			count++
		}
	}
	return count
}
