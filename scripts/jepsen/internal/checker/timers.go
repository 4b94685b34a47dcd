package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// stallSeconds is the number of distinct seconds in which a topic may accept sends while a timer is overdue.
// Outages do not count, since no send is accepted in one.
const stallSeconds = 4

func (m *message) isTimer() bool { return !m.sent.Due.IsZero() }

// mayBeCancelled allows for an indeterminate cancel, unless another cancel found that the timer had fired.
func (m *message) mayBeCancelled() bool {
	return find(m.cancels, succeeded) != nil || find(m.cancels, possible) != nil && findRefused(m.cancels, call.NotPending) == nil
}

// dueTime is a due time, and the operation that set it.
type dueTime struct {
	due time.Time
	op  *history.Op
}

// dueTimes lists a timer's possible final due times. A successful reschedule supersedes all that definitely
// preceded it.
func (m *message) dueTimes() (dueTimes []dueTime) {
	if find(m.reschedules, succeeded) == nil {
		dueTimes = append(dueTimes, dueTime{m.sent.Due, m.sends[0]})
	}
	for _, op := range m.reschedules {
		replaced := succeeded(op) && slices.ContainsFunc(m.reschedules, func(later *history.Op) bool {
			return succeeded(later) && later.Invoked.After(op.Completed)
		})
		if possible(op) && !replaced {
			dueTimes = append(dueTimes, dueTime{op.Request.(call.Reschedule).Due, op})
		}
	}
	return dueTimes
}

func byDue(a, b dueTime) int { return a.due.Compare(b.due) }

// timerEarly finds timers that were delivered, or no longer pending, before they were due.
func timerEarly(x *index, report Report) {
	for _, m := range x.messages {
		if !m.isTimer() {
			continue
		}
		dueTimes := m.dueTimes()
		soonest, gone, how := slices.MinFunc(dueTimes, byDue), findRefused(m.cancels, call.NotPending), "was no longer pending"
		if d := m.earliest(x.Topic); d != nil {
			if i := slices.IndexFunc(dueTimes, func(s dueTime) bool { return s.due.Equal(d.Due) }); i >= 0 {
				soonest = dueTimes[i]
			}
			if gone == nil || d.op.Completed.Before(gone.Completed) {
				gone, how = d.op, "was delivered"
			}
		}
		if gone != nil && soonest.due.Sub(gone.Completed) > Tolerance {
			report(fmt.Sprintf("timer %s %s %s before it was due", m.id, how, soonest.due.Sub(gone.Completed).Round(time.Millisecond)), soonest.op, gone)
		}
	}
}

// timerDue finds timers that fired with a due time that had been replaced, or never set.
func timerDue(x *index, report Report) {
	for _, m := range x.messages {
		d := m.earliest(x.Topic)
		if d == nil || !m.isTimer() {
			continue
		}
		if dueTimes := m.dueTimes(); !slices.ContainsFunc(dueTimes, func(s dueTime) bool { return s.due.Equal(d.Due) }) {
			last := dueTimes[len(dueTimes)-1]
			report(fmt.Sprintf("timer %s fired as due at %s, and was set for %s", m.id, clock(d.Due), clock(last.due)), last.op, d.op)
		}
	}
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }

func cancelFinal(x *index, report Report) {
	for _, m := range x.messages {
		cancel := find(m.cancels, succeeded)
		if cancel == nil {
			continue
		}
		moved := find(m.reschedules, func(op *history.Op) bool { return succeeded(op) && op.Invoked.After(cancel.Completed) })
		if len(m.deliveries) > 0 {
			report(fmt.Sprintf("timer %s was cancelled, and fired", m.id), cancel, m.deliveries[0].op)
		} else if denied := findRefused(m.cancels, call.NotPending); denied != nil {
			report(fmt.Sprintf("timer %s was cancelled, and another cancel was refused", m.id), cancel, denied)
		} else if moved != nil {
			report(fmt.Sprintf("timer %s was cancelled, and then rescheduled", m.id), cancel, moved)
		}
	}
}

// waited reports whether a timer is known to have been stored before it was due.
func (m *message) waited() bool {
	return m.isTimer() && len(m.receipts) > 0 && m.receipts[0].Offset == call.NoOffset
}

// timerSequences has each shard's timers, in the order in which they entered the topic.
func (x *index) timerSequences() [][]located {
	return x.sequences(func(m *message) (string, bool) { return "", m.isTimer() })
}

// timerStalled finds timers that stayed overdue while the leader accepted sends. A message that is due when
// sent goes straight into the topic, so its offset shows that a timer had not fired, and its store time shows
// the cluster time.
func timerStalled(x *index, report Report) {
	for _, timers := range x.timerSequences() {
		x.findStalled(timers, report)
	}
}

func (x *index) findStalled(timers []located, report Report) {
	type marker struct {
		stored time.Time
		send   *history.Op
	}
	var markers []marker
	for _, timer := range timers {
		if d := timer.earliest(x.Topic); d != nil && len(timer.receipts) > 0 && !timer.waited() {
			markers = append(markers, marker{d.Stored, timer.sends[0]})
		}
		if !timer.waited() {
			continue
		}
		// The old due time applies until a reschedule commits.
		due, sent := timer.sent.Due, timer.acknowledged()
		for _, op := range timer.reschedules {
			due = later(due, op.Request.(call.Reschedule).Due)
		}
		seconds := make(map[int64]bool)
		for _, passed := range slices.Backward(markers) {
			if passed.stored.Before(due) || passed.send.Invoked.Before(sent.Completed) {
				break
			}
			if seconds[passed.stored.Unix()] = true; len(seconds) > stallSeconds {
				last := markers[len(markers)-1]
				report(fmt.Sprintf("timer %s was still pending %s after it was due, while its topic took sends", timer.id, last.stored.Sub(due)), sent, last.send, timer.op)
				break
			}
		}
	}
}

// timerOrder finds a timer that fired while one due before it was pending on its shard.
func timerOrder(x *index, report Report) {
	for _, timers := range x.timerSequences() {
		findOvertaken(timers, report)
	}
}

func findOvertaken(timers []located, report Report) {
	var (
		// passed fired later than the current timer, and should have preceded any timer that is due after
		// since.
		passed located
		since  time.Time
	)
	for _, timer := range slices.Backward(timers) {
		if !timer.waited() || find(timer.reschedules, possible) != nil {
			continue
		}
		if passed.message != nil && timer.sent.Due.After(since) {
			report(fmt.Sprintf("timer %s fired before %s, which was due %s sooner", timer.id, passed.id, timer.sent.Due.Sub(passed.sent.Due)),
				passed.acknowledged(), timer.op, passed.op)
		}
		if from := later(timer.sent.Due, timer.acknowledged().Completed.Add(Tolerance)); passed.message == nil || from.Before(since) {
			passed, since = timer, from
		}
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
