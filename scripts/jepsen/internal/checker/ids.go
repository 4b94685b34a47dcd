package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// collisions groups the messages that share an id on the wire.
func (x *index) collisions() (groups [][]*message) {
	numbers := make(map[string]int)
	for _, m := range x.messages {
		id := call.WireID(m.id)
		if len(m.sends) == 0 || id == m.id {
			continue
		}
		if _, known := numbers[id]; !known {
			numbers[id], groups = len(groups), append(groups, nil)
		}
		groups[numbers[id]] = append(groups[numbers[id]], m)
	}
	return groups
}

// stored returns a call which shows that the broker took a message, or nil.
func (m *message) stored() *history.Op {
	if sent := m.acknowledged(); sent != nil || len(m.deliveries) == 0 {
		return sent
	}
	return m.deliveries[0].op
}

// idConflict finds a caller-chosen id that was accepted for two contents, and a refusal of an id that no other
// message had. A generated id is never refused. All sends of an id fall inside one dedup window.
func idConflict(x *index, report Report) {
	colliding := make(map[*message][]*message)
	for _, group := range x.collisions() {
		if call.IsGenerated(group[0].id) {
			continue
		}
		for _, m := range group {
			colliding[m] = slices.DeleteFunc(slices.Clone(group), func(other *message) bool { return other == m })
		}
		if stored := slices.DeleteFunc(group, func(m *message) bool { return m.stored() == nil }); len(stored) > 1 {
			report(fmt.Sprintf("messages %s and %s differ, and both were taken under one id", stored[0].id, stored[1].id), stored[0].stored(), stored[1].stored())
		}
	}
	for _, m := range x.messages {
		refusal := findRefused(m.sends, call.IDTaken)
		if refusal == nil {
			continue
		}
		contested := slices.ContainsFunc(colliding[m], func(rival *message) bool {
			first := find(rival.sends, possible)
			return first != nil && first.Invoked.Before(refusal.Completed)
		})
		if !contested || m.stored() != nil {
			report(fmt.Sprintf("message %s was refused for its id, which no other message held", m.id), refusal, m.stored())
		}
	}
}
