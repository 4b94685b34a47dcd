package oracle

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

func filterMismatch(x *index, report report) {
	for _, m := range x.messages {
		for _, d := range m.deliveries {
			if len(m.sends) > 0 && !d.from.Filter.Matches(m.sent) {
				report(fmt.Sprintf("message %s has the tag %s, and went to a poll for %v", m.id, m.sent.Tag, d.from.Filter.Tags), m.sends[0], d.op)
				break
			}
		}
	}
}

// debut is the first time that the working group was handed a message.
type debut struct {
	*message
	delivery
}

// outranks reports whether a poll that can take both must take d first.
func (d debut) outranks(other debut) bool {
	return d.sent.Priority > other.sent.Priority || d.sent.Priority == other.sent.Priority && d.Offset < other.Offset
}

// debuts lists those that nothing but their rank held back, in the order of their polls.
// A push consumer's first attempt may not be the first delivery.
func (x *index) debuts() (debuts []debut) {
	for _, op := range x.ops {
		from, _ := op.Request.(call.Receive)
		if from.Topic != x.Topic || from.Group != x.Group || from.Push {
			continue
		}
		for _, got := range deliveriesOf(op) {
			m := x.byID[got.ID]
			plain := len(m.sends) > 0 && m.key() == "" && !m.isTimer() && !m.sent.Half
			if offset, _ := x.offset(m); plain && got.Attempt == 1 && got.Offset == offset {
				debuts = append(debuts, debut{m, delivery{Delivery: got, from: from, op: op}})
			}
		}
	}
	return debuts
}

// pollOrder finds a poll that took a message, and left one that was waiting with a
// higher priority, or with the same one and a lower offset.
func pollOrder(x *index, report report) {
	debuts := x.debuts()
	for i, left := range debuts {
		sent := left.acknowledged()
		if sent != nil && x.MaxAttempts == 1 && x.recoveredBetween(sent, left.op) {
			continue // It may be the repeat of an only attempt, whose reply was lost.
		}
		for _, taken := range slices.Backward(debuts[:i]) {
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

// overtakes counts the messages that were left for a later poll than one behind them.
func (x *index) overtakes() (count int) {
	var furthest debut
	for _, d := range x.debuts() {
		if furthest.op == nil || d.Offset > furthest.Offset {
			furthest = d
		} else if d.op.Invoked.After(furthest.op.Completed) {
			count++
		}
	}
	return count
}
