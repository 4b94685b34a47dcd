package classiccheck

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// lost finds copies that the final read did not find, and messages with fewer copies than acknowledged sends.
func lost(x *index, report checker.Report) {
	for _, s := range x.copies {
		if s.audited == nil && x.zero(backlog(s.topic, x.Audit)) {
			report(fmt.Sprintf("%s was stored, and the audit did not find it", s), s.first)
		}
	}
	for _, m := range x.messages {
		acknowledged := filter(m.tries, succeeded)
		if len(m.copies) < len(acknowledged) && (!m.sent.Half || find(m.ends, commits) != nil) {
			report(fmt.Sprintf("message %s was acknowledged %d times, and %d copies were found", m.id, len(acknowledged), len(m.copies)),
				acknowledged[0], acknowledged[len(acknowledged)-1])
		}
	}
}

func invented(x *index, report checker.Report) {
	for _, m := range x.messages {
		if len(m.seen) > 0 && len(m.tries) == 0 {
			report(fmt.Sprintf("message %q was never sent", m.id), m.seen[0].op)
		}
	}
	for _, s := range x.copies {
		if len(s.tries) > 0 && s.topic != s.message.topic {
			report(fmt.Sprintf("%s was sent to %s", s, s.message.topic), s.tries[0], s.first)
		}
	}
}

func damaged(x *index, report checker.Report) {
	for _, m := range x.messages {
		if i := slices.IndexFunc(m.seen, func(seen sighting) bool { return seen.Sum != m.sent.Sum }); i >= 0 && len(m.tries) > 0 {
			report(fmt.Sprintf("message %s came back different from how it was sent", m.id), m.tries[0], m.seen[i].op)
		}
	}
}

// storedTwice finds more copies than tries that can have stored one. So a node's own retries must add none.
func storedTwice(x *index, report checker.Report) {
	for _, m := range x.messages {
		if tries := len(filter(m.tries, possible)); len(m.copies) > tries && len(m.tries) > 0 {
			report(fmt.Sprintf("message %s has %d copies, and %d of its tries can have stored one", m.id, len(m.copies), tries),
				m.tries[0], m.copies[0].first, m.copies[len(m.copies)-1].first)
		}
	}
}

// timerEarly goes by the due time of the first try, since a relative delay counts from when it arrives.
func timerEarly(x *index, report checker.Report) {
	for _, m := range x.messages {
		for _, seen := range m.seen {
			if early := m.sent.Due.Sub(seen.op.Completed); !m.sent.Due.IsZero() && early > checker.Tolerance {
				report(fmt.Sprintf("timer %s was delivered %s before it was due", m.id, early.Round(time.Millisecond)), m.tries[0], seen.op)
				break
			}
		}
	}
}

func commits(op *history.Op) bool { return op.Request.(call.End).Commit && possible(op) }

// txnOutcome finds a half message that was delivered before anyone committed it.
func txnOutcome(x *index, report checker.Report) {
	for _, s := range x.copies {
		if commit := find(s.ends, commits); s.sent.Half && (commit == nil || commit.Invoked.After(s.first.Completed)) {
			report(fmt.Sprintf("%s was delivered before anyone committed its transaction", s), s.tries[0], s.first)
		}
	}
}

// access finds an unauthorized client whose send or pull was served, and any other client that was refused
// permission. A lagging node must answer that it is unavailable instead.
func access(x *index, report checker.Report) {
	for _, op := range x.ops {
		if x.isOutsiders(op) && succeeded(op) {
			report(fmt.Sprintf("%s has no right to the topic, and its %s was answered OK", op.Client, op.Call), op)
		} else if op.Reply == call.Forbidden && !slices.Contains(x.Unauthorized, op.Client) {
			report(fmt.Sprintf("%s has every right that it needs, and its %s was refused", op.Client, op.Call), op)
		}
	}
}

func (x *index) isOutsiders(op *history.Op) bool {
	switch op.Request.(type) {
	case call.Try, call.Pull:
		return slices.Contains(x.Unauthorized, op.Client)
	}
	return false
}
