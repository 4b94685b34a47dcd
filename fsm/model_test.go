package fsm

import (
	"cmp"
	"slices"
)

// model is what the state machine should do, written for plainness: lists,
// searched from the start, with nothing stored or cached.
type model struct {
	stamp, clock, window int64
	cancelMemory         int64
	sequence             int
	topics               map[string]*modelTopic
	groups               map[string]modelGroup
	schedules            map[string]*modelSchedule
}

type modelGroup struct {
	maxAttempts uint32
	tag         string
}

type modelTopic struct {
	sent, timers, visible []*modelMessage
	// first is how many of the visible messages retention has taken.
	first               int
	retention           int64
	keepUnacked, paused bool
	// cancelledKeys has when each key was cancelled, if it was not used since.
	cancelledKeys map[string]int64
	// statuses has, for each group that has polled, one for each message looked at.
	statuses map[string][]*status
}

type modelMessage struct {
	id, tag, order string
	due, sentAt    int64
	sequence       int
	keys           []string
	visibleAt      int64
	cancelledAt    *int64
	// replaces is a key, and replaced counts its timers that the message cancelled.
	replaces string
	replaced int
}

type statusKind int

const (
	inLine statusKind = iota
	leased
	acked
	dead
	filtered
	expired
)

type status struct {
	kind    statusKind
	message *modelMessage
	offset  int
	attempt uint32
	until   int64
}

func (m *model) advance(stamp int64) {
	m.clock += max(0, stamp-m.stamp)
	m.stamp = stamp
}

func (m *model) topic(name string) *modelTopic {
	if m.topics[name] == nil {
		m.topics[name] = &modelTopic{statuses: make(map[string][]*status), cancelledKeys: make(map[string]int64), retention: 1 << 40}
	}
	return m.topics[name]
}

// send returns the message, or the earlier one that it repeats.
func (m *model) send(topicName string, message *modelMessage) *modelMessage {
	topic := m.topic(topicName)
	for _, old := range topic.sent {
		if old.id == message.id && m.clock-old.sentAt <= m.window {
			return old
		}
	}
	message.replaced = m.cancel(topic, func(old *modelMessage) bool { return slices.Contains(old.keys, message.replaces) })
	m.sequence++
	message.sentAt, message.sequence = m.clock, m.sequence
	topic.sent = append(topic.sent, message)
	for _, key := range message.keys {
		delete(topic.cancelledKeys, key)
	}
	if message.due > m.stamp || message.due != 0 && topic.paused {
		topic.timers = append(topic.timers, message)
	} else {
		m.show(topic, message)
	}
	return message
}

func (m *model) show(topic *modelTopic, message *modelMessage) {
	message.visibleAt = m.clock
	topic.visible = append(topic.visible, message)
}

// cancel takes the pending timers that match, and counts them.
func (m *model) cancel(topic *modelTopic, matches func(*modelMessage) bool) (count int) {
	topic.timers = slices.DeleteFunc(topic.timers, func(message *modelMessage) bool {
		if matches(message) {
			message.cancelledAt = new(m.clock)
			count++
		}
		return matches(message)
	})
	return count
}

func (topic *modelTopic) sortTimers() {
	slices.SortFunc(topic.timers, func(a, b *modelMessage) int {
		return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.sequence, b.sequence))
	})
}

func (m *model) expire(topic *modelTopic) {
	for ; topic.first < len(topic.visible) && m.clock-topic.visible[topic.first].visibleAt >= topic.retention; topic.first++ {
		unfinished := len(topic.statuses) == 0
		for _, statuses := range topic.statuses {
			unfinished = unfinished || topic.first >= len(statuses) || statuses[topic.first].kind <= leased
		}
		if topic.keepUnacked && unfinished {
			return
		}
		for group, statuses := range topic.statuses {
			if topic.first == len(statuses) {
				topic.statuses[group] = append(statuses, &status{kind: expired, message: topic.visible[topic.first]})
			} else if statuses[topic.first].kind <= leased {
				m.finish(topic, group, statuses[topic.first], expired)
			}
		}
	}
}

func (m *model) fire() {
	for _, topic := range m.topics {
		topic.sortTimers()
		for !topic.paused && len(topic.timers) > 0 && topic.timers[0].due <= m.stamp {
			m.show(topic, topic.timers[0])
			topic.timers = topic.timers[1:]
		}
	}
}

// runOut lists the leases that have ended, earliest first.
func (m *model) runOut(topic *modelTopic, group string, lastAttempt bool) (found []*status) {
	for _, f := range topic.statuses[group] {
		if f.kind == leased && f.until <= m.clock && (f.attempt >= m.groups[group].maxAttempts) == lastAttempt {
			found = append(found, f)
		}
	}
	slices.SortStableFunc(found, func(a, b *status) int { return cmp.Compare(a.until, b.until) })
	return found
}

func (m *model) receive(topicName, group string, count int, invisible int64) []*status {
	topic := m.topic(topicName)
	given := m.runOut(topic, group, false)
	given = given[:min(count, len(given))]
	statuses := append([]*status{}, topic.statuses[group]...)
	for len(statuses) < topic.first || len(statuses) < len(topic.visible) && len(given) < count {
		next := &status{kind: leased, message: topic.visible[len(statuses)], offset: len(statuses)}
		blocks := func(f *status) bool { return f.message.order == next.message.order && f.kind <= leased }
		switch tag := m.groups[group].tag; {
		case next.offset < topic.first:
			next.kind = expired
		case tag != "" && tag != next.message.tag:
			next.kind = filtered
		case next.message.order != "" && slices.ContainsFunc(statuses, blocks):
			next.kind = inLine
		default:
			given = append(given, next)
		}
		statuses = append(statuses, next)
	}
	topic.statuses[group] = statuses
	for _, f := range given {
		f.attempt++
		f.until = m.clock + invisible
	}
	return given
}

func (m *model) finish(topic *modelTopic, group string, f *status, kind statusKind) {
	f.kind = kind
	for _, next := range topic.statuses[group] {
		if next.kind == inLine && next.message.order == f.message.order {
			next.kind, next.until = leased, m.clock
			return
		}
	}
}

// deadLetter returns the ids that it moves to one group's dead-letter topic.
func (m *model) deadLetter(topic *modelTopic, group string) (ids []string) {
	for _, f := range m.runOut(topic, group, true) {
		m.finish(topic, group, f, dead)
		ids = append(ids, f.message.id)
	}
	return ids
}

func (m *model) progress(group string) (backlog, inFlight uint64) {
	for _, topic := range m.topics {
		statuses, polled := topic.statuses[group]
		if polled {
			backlog += uint64(len(topic.visible) - len(statuses))
		}
		for _, f := range statuses {
			if f.kind <= leased {
				backlog++
			}
			if f.kind == leased && f.until > m.clock {
				inFlight++
			}
		}
	}
	return backlog, inFlight
}
