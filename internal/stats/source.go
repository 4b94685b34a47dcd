package stats

// Source is a replica's state machine.
type Source interface {
	// Changes reads what has changed since its last call. It returns nil, and leaves the changes for
	// a later call, if that would take more than most readings.
	Changes(now int64, most int) (*Changes, error)
}

// Changes has the present figures of what has changed.
type Changes struct {
	// Whole says that the changes are unknown, as at the start and after a snapshot, so these are all there is.
	Whole bool
	// FirstStamp is the cluster time of the first entry that was applied meanwhile, or 0.
	FirstStamp int64
	// Clock is the lease clock.
	Clock         int64
	Topics        []TopicReading
	Groups        []GroupReading
	Subscriptions []SubscriptionReading
}

// TopicReading describes a topic. A deleted one has only its ID.
type TopicReading struct {
	ID        uint64
	Name      string
	CreatedMs int64
	// In counts the messages that became visible since the last reading.
	In                          uint64
	Messages, Bytes, LiteTopics uint64
	Timers, TimerBytes          uint64
	FirstDueMs                  int64
	// RetentionMs is 0 for ever.
	RetentionMs int64
	// Unclaimed counts the messages that wait for a first group, and FirstClock is when the oldest became visible.
	Unclaimed  uint64
	FirstClock int64

	Lite, Paused, Held, KeepsUnfinished bool
}

// GroupReading describes a group. A deleted one has only its ID.
type GroupReading struct {
	ID        uint64
	Name      string
	CreatedMs int64
}

// SubscriptionReading describes a group in a topic.
type SubscriptionReading struct {
	Group, Topic uint64
	Gone         bool
	Backlog      uint64
	// OldestClock is when the first message of a backlog became visible.
	OldestClock int64
	// In and Out count messages since the last reading. Unmatched is their difference, except in a
	// broadcast group, where each of the three is the greatest among its clients.
	In, Out   uint64
	Unmatched int64
}
