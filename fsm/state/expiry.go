package state

import (
	"cmp"
	"math"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
	"github.com/ferrymq/ferry/timer"
)

// Apply and the leader's planner judge by the same rules what has expired.

// CleanupRows bounds each kind of row that one cleanup command drops. Replicas must agree on it.
const CleanupRows = 4096

// Retention is a topic's retention rules at one time. A pending timer is in no index, so
// retention never deletes it, and its age counts from its firing.
type Retention struct {
	Index *queue.Index
	// A message that became visible at or before VisibleBy is past its retention time.
	VisibleBy       int64
	KeepsUnfinished bool
	// Sweeps says that retention goes on past an unfinished message.
	Sweeps   bool
	maxBytes uint64
}

// RetentionOf returns a topic's rules at a time on the lease clock.
func (v *View) RetentionOf(topic *statepb.Topic, clock int64) Retention {
	config, deadLetters := topic.Config, IsDeadLetterTopic(topic.Name)
	rules := Retention{
		Index: v.Queues.Index(topic.Id), VisibleBy: clock - config.GetRetentionMs(),
		maxBytes: uint64(config.GetMaxBytes()), KeepsUnfinished: config.GetKeepUnacked(),
	}
	if shards := uint64(len(topic.Shards)); shards > 1 { // The limit is the whole topic's.
		rules.maxBytes = (rules.maxBytes + shards - 1) / shards
	}
	if deadLetters && v.Root.FeatureLevel < 3 {
		rules.VisibleBy, rules.maxBytes = math.MinInt64, 0
	}
	if config.GetRetentionMs() == 0 {
		rules.VisibleBy = math.MinInt64
	}
	// Dead letters do not wait for a first group, since most queues never get one.
	if deadLetters && !rules.Index.HasGroups() {
		rules.KeepsUnfinished = false
	}
	rules.Sweeps = rules.KeepsUnfinished && v.Root.FeatureLevel >= 3
	return rules
}

// ExpiresOldest returns a test of whether the topic's oldest message expires, given when
// that message became visible.
func (r Retention) ExpiresOldest() func(visible int64) bool {
	index := r.Index
	var finished *uint64
	return func(visible int64) bool {
		switch {
		case index.First() == index.Next():
			return false
		case !index.Holds(index.First()): // Only its offset is left.
			return true
		case r.maxBytes > 0 && index.Bytes() > r.maxBytes:
			return true
		case visible > r.VisibleBy:
			return false
		case !r.KeepsUnfinished:
			return true
		case finished == nil:
			finished = new(index.FinishedByAll())
		}
		return index.First() < *finished
	}
}

// LiteIdleness says which of a parent's lite topics are idle at a time on the lease clock.
func LiteIdleness(parent *statepb.Topic, clock int64) lite.Idleness {
	config := parent.Config
	return lite.Idleness{
		Parent: parent.Id, SentBy: clock - cmp.Or(config.GetLiteIdleMs(), config.GetRetentionMs(), math.MaxInt64),
		// With no idle time of its own, a lite topic lasts while retention keeps its messages.
		KeepNonEmpty: config.GetLiteIdleMs() == 0 && config.GetKeepUnacked(),
	}
}

// LiteExpiredBy is the latest time that is a full lite subscription timeout before clock.
func (v *View) LiteExpiredBy(clock int64) int64 {
	return clock - v.Root.Settings.GetLiteSubscriptionTimeoutMs()
}

// RecentExpiredBy is the latest time that is more than the cancel-memory setting before clock.
func (v *View) RecentExpiredBy(clock int64) int64 {
	return clock - v.Root.Settings.GetCancelMemoryMs() - 1
}

// CancelMemory says which cancels of timers are remembered at a time on the lease clock.
func (v *View) CancelMemory(clock int64) timer.Memory {
	return timer.Memory{Clock: clock, StampMs: v.Root.StampMs, Millis: v.Root.Settings.GetCancelMemoryMs()}
}
