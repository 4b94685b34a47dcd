// Package activity notes which topics and groups apply has changed, so that their figures can be
// kept up to date without a scan. It is local, and apply never reads it.
//
// It has no lock: the state machine serialises every call.
package activity

// Subscription is a group, or a client of a broadcast group, in a topic.
type Subscription struct{ Group, Topic uint64 }

// Changed has the ids of what was created, changed or deleted.
type Changed struct {
	Topics, Groups map[uint64]struct{}
	Subscriptions  map[Subscription]struct{}
	// FirstStamp is that of the first entry applied, or 0.
	FirstStamp int64
}

// Log collects changes from its first Take on, so a state that nobody watches keeps none.
// A nil Log does nothing.
type Log struct {
	changed *Changed
	// A command's messages mostly repeat these.
	lastTopic        uint64
	lastSubscription Subscription
}

// Entry notes that an entry with a stamp is being applied.
func (l *Log) Entry(stamp int64) {
	if l.watched() && l.changed.FirstStamp == 0 {
		l.changed.FirstStamp = stamp
	}
}

// Topic notes a change to a topic's settings, messages or timers.
func (l *Log) Topic(id uint64) {
	if l.watched() && id != l.lastTopic {
		l.changed.Topics[id], l.lastTopic = struct{}{}, id
	}
}

// Group notes a change to a group's settings.
func (l *Log) Group(id uint64) {
	if l.watched() {
		l.changed.Groups[id] = struct{}{}
	}
}

// Subscription notes a change to a cursor or a tie.
func (l *Log) Subscription(group, topic uint64) {
	if key := (Subscription{group, topic}); l.watched() && key != l.lastSubscription {
		l.changed.Subscriptions[key], l.lastSubscription = struct{}{}, key
	}
}

func (l *Log) watched() bool { return l != nil && l.changed != nil }

// Peek returns what Take would.
func (l *Log) Peek() *Changed { return l.changed }

// Take returns the changes since the last Take, or nil if they are unknown.
func (l *Log) Take() *Changed {
	changed := l.changed
	*l = Log{changed: &Changed{Topics: map[uint64]struct{}{}, Groups: map[uint64]struct{}{}, Subscriptions: map[Subscription]struct{}{}}}
	return changed
}

// Forget makes the changes unknown, as when the state is replaced.
func (l *Log) Forget() { *l = Log{} }
