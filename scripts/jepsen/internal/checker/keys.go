package checker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// mayBeCancelledByKey reports whether a cancel of a timer's key can have found it pending.
func (x *index) mayBeCancelledByKey(m *message) bool {
	return find(x.keyCancels[m.sent.Key], func(op *history.Op) bool {
		return op.Outcome == history.Unknown || succeeded(op) && op.Completed.After(m.sends[0].Invoked)
	}) != nil
}

// reusesKey reports whether a timer was sent after its key had been cancelled.
func (x *index) reusesKey(m *message) bool {
	return find(x.keyCancels[m.sent.Key], func(op *history.Op) bool { return succeeded(op) && op.Completed.Before(m.sends[0].Invoked) }) != nil
}

// cancelByKey finds a timer that fired although it was pending throughout a completed cancel of its key, and a
// successful cancel that cancelled nothing. The lost check reports a timer that was wrongly cancelled.
func cancelByKey(x *index, report Report) {
	// spared has the keys of which some timer did not fire.
	spared := make(map[string]bool)
	for _, m := range x.messages {
		if len(m.deliveries) == 0 {
			spared[m.sent.Key] = spared[m.sent.Key] || find(m.sends, possible) != nil
			continue
		}
		sent := m.acknowledged()
		missed := find(x.keyCancels[m.sent.Key], func(op *history.Op) bool {
			answered := succeeded(op) || refused(op, call.NotPending)
			return answered && sent != nil && sent.Completed.Before(op.Invoked) && m.sent.Due.Sub(op.Completed) > Tolerance
		})
		if missed != nil {
			report(fmt.Sprintf("timer %s was pending when its key %s was cancelled, and fired", m.id, m.sent.Key), sent, missed, m.deliveries[0].op)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(x.keyCancels)) {
		if cancel := find(x.keyCancels[key], succeeded); cancel != nil && !spared[key] {
			report(fmt.Sprintf("a cancel of key %s was answered OK, and all of its timers fired", key), cancel)
		}
	}
}
