package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// sendOrder finds a message stored ahead of one that was acknowledged before it
// was sent, or that came before it in its batch.
func sendOrder(x *index, report Report) {
	for _, sequence := range x.sequences(func(m *message) (string, bool) { return m.sent.Lite, !m.isTimer() && !m.sent.Half }) {
		// newest is the message with the latest send so far.
		newest := sequence[0]
		for i, m := range sequence[1:] {
			before := sequence[i]
			if sent := m.acknowledged(); sent != nil && sent.Completed.Before(newest.sends[0].Invoked) {
				report(fmt.Sprintf("message %s is stored behind %s, which was sent after it was acknowledged", m.id, newest.id), sent, newest.sends[0], newest.op)
			} else if m.sends[0] == before.sends[0] && m.position() < before.position() {
				report(fmt.Sprintf("message %s is stored behind %s, which followed it in its batch", m.id, before.id), m.sends[0], m.op, before.op)
			}
			if m.sends[0].Invoked.After(newest.sends[0].Invoked) {
				newest = m
			}
		}
	}
}

// position is a message's index in its batch.
func (m *message) position() int {
	return slices.IndexFunc(m.sends[0].Request.(call.Send).Messages, func(sent call.Message) bool { return sent.ID == m.id })
}

func (x *index) keySequences() [][]located {
	return x.sequences(func(m *message) (string, bool) { return m.key(), m.key() != "" })
}

// deliveryOrder finds a message that was handed out before an earlier one of its
// message group or lite topic can have been acked or dead-lettered, except behind it in a run.
func deliveryOrder(x *index, report Report) {
	for _, sequence := range x.keySequences() {
		var (
			blocker located
			free    time.Time
			proof   *history.Op
		)
		for i, m := range sequence {
			if !x.wanted(m.message) {
				continue
			}
			for _, d := range x.work(m.message).deliveries {
				if d.op.Completed.Before(free) && !x.continuesRun(d, sequence[:i]) {
					report(fmt.Sprintf("message %s of %s was handed out before %s, which is ahead of it, was finished", m.id, m.key(), blocker.id), blocker.op, proof, d.op)
					break
				}
			}
			if end, op := x.earliestFinish(m.message); end.After(free) {
				blocker, free, proof = m, end, op
			}
		}
	}
}

// never is later than any call.
var never = time.Unix(1<<40, 0)

// earliestFinish returns the earliest that the working group can have finished a
// message, and the call that shows it.
func (x *index) earliestFinish(m *message) (end time.Time, proof *history.Op) {
	r := x.work(m)
	end = never
	if acks := r.possibleAcks(); len(acks) > 0 {
		end, proof = acks[0].op.Invoked, acks[0].op
	}
	if x.deadLetter(m) != nil || r.acked() == nil && !x.finished(call.DeadLetters(x.Group), x.Audit) {
		// The replies of all its attempts may have been lost, so only observed leases give a lower bound.
		lapsed, last := time.Time{}, (*history.Op)(nil)
		for _, d := range r.deliveries {
			if until, _ := r.leaseEnd(d); until.After(lapsed) {
				lapsed, last = until, d.op
			}
		}
		if lapsed.Before(end) {
			end, proof = lapsed, last
		}
	}
	for _, d := range r.deliveries {
		if d.op.Invoked.After(end) {
			end, proof = d.op.Invoked, d.op
		}
	}
	return end, proof
}
