package checker

import (
	"fmt"
	"maps"
	"slices"
)

// timersByKey has the timers of each key that some timer replaces.
func (x *index) timersByKey() [][]*message {
	byKey := make(map[string][]*message)
	for _, m := range x.messages {
		if m.sent.Key != "" && m.isTimer() {
			byKey[m.sent.Key] = append(byKey[m.sent.Key], m)
		}
	}
	var replaced [][]*message
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if slices.ContainsFunc(byKey[key], func(m *message) bool { return m.sent.Replace }) {
			replaced = append(replaced, byKey[key])
		}
	}
	return replaced
}

// storedBefore reports whether a message cannot have been stored after another. A retry stores nothing, so
// only a message's first send and its first receipt count.
func (m *message) storedBefore(other *message) bool {
	if m.sends[0] == other.sends[0] {
		return m.position() < other.position()
	}
	sent := m.acknowledged()
	return sent != nil && sent.Completed.Before(other.sends[0].Invoked)
}

// replaceFinal finds a timer that fired although it was pending when a later timer of its key replaced it.
func replaceFinal(x *index, report Report) {
	for _, timers := range x.timersByKey() {
		for _, m := range timers {
			i := slices.IndexFunc(timers, func(newer *message) bool {
				sent := newer.acknowledged()
				return newer.sent.Replace && sent != nil && m.storedBefore(newer) && m.sent.Due.Sub(sent.Completed) > Tolerance
			})
			if i >= 0 && len(m.deliveries) > 0 {
				report(fmt.Sprintf("timer %s was pending when %s replaced its key %s, and fired", m.id, timers[i].id, m.sent.Key),
					m.acknowledged(), timers[i].acknowledged(), m.deliveries[0].op)
			}
		}
	}
}

// findReplaced returns the timers that did not fire, and that a replace can have cancelled. That replace must have
// fired or been replaced in turn, so the lost check reports a key whose last timer never fired, even if it
// is unknown which was last.
func (x *index) findReplaced() map[*message]bool {
	replaced := make(map[*message]bool)
	for _, timers := range x.timersByKey() {
		explained := slices.DeleteFunc(slices.Clone(timers), func(m *message) bool { return len(m.deliveries) == 0 })
		for i := 0; i < len(explained); i++ {
			newer := explained[i]
			if !newer.sent.Replace || find(newer.sends, possible) == nil {
				continue
			}
			for _, m := range timers {
				if len(m.deliveries) == 0 && !replaced[m] && !newer.storedBefore(m) {
					replaced[m], explained = true, append(explained, m)
				}
			}
		}
	}
	return replaced
}
