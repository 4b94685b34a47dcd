package checker

import (
	"fmt"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

func commits(op *history.Op) bool { return op.Request.(call.End).Commit }

// decided returns the first answer which shows that a transaction ended this way:
// OK to that decision, or a refusal of the other.
func (m *message) decided(commit bool) (first *history.Op) {
	for _, op := range m.ends {
		shows := commits(op) == commit && succeeded(op) || commits(op) != commit && refused(op, call.Decided)
		if shows && (first == nil || op.Completed.Before(first.Completed)) {
			first = op
		}
	}
	return first
}

// txnOutcome finds transactions with two outcomes, or with one that nobody had asked for.
func txnOutcome(x *index, report Report) {
	for _, m := range x.messages {
		if !m.sent.Half {
			continue
		}
		committed, rolledBack := m.decided(true), m.decided(false)
		if d := m.earliest(x.Topic); d != nil && (committed == nil || d.op.Completed.Before(committed.Completed)) {
			committed = d.op
		}
		unasked := func(commit bool, shown *history.Op) bool {
			return shown != nil && find(m.ends, func(op *history.Op) bool {
				return commits(op) == commit && possible(op) && !op.Invoked.After(shown.Completed)
			}) == nil
		}
		switch {
		case committed != nil && rolledBack != nil:
			report(fmt.Sprintf("the transaction of message %s was both committed and rolled back", m.id), committed, rolledBack)
		case unasked(true, committed):
			report(fmt.Sprintf("the transaction of message %s was committed before anyone asked", m.id), m.sends[0], committed)
		case unasked(false, rolledBack):
			report(fmt.Sprintf("the transaction of message %s was rolled back before anyone asked", m.id), m.sends[0], rolledBack)
		}
	}
}
