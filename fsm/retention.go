package fsm

import (
	"math"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// These bound one command: its messages, and the bytes of those that it reads.
	// Replicas must agree on them.
	expireMessages = 8192
	expireBytes    = 64 << 20

	expireTopics = 256
)

// retention is a topic's rules at one time. A pending timer is in no index, so they
// never take it, and its time counts from its firing.
type retention struct {
	index *queue.Index
	// visibleBy is the latest time at which a message that is overdue became visible.
	visibleBy       int64
	maxBytes        uint64
	keepsUnfinished bool
	// sweeps says that it goes on past an unfinished message.
	sweeps bool
}

func (f *FSM) retentionOf(topic *statepb.Topic, clock int64) retention {
	config := topic.Config
	rules := retention{
		index: f.queues.Index(topic.Id), visibleBy: clock - config.GetRetentionMs(),
		maxBytes: uint64(config.GetMaxBytes()), keepsUnfinished: config.GetKeepUnacked(),
	}
	if isDeadLetters(topic.Name) && f.root.FeatureLevel < 3 {
		rules.visibleBy, rules.maxBytes = math.MinInt64, 0
	}
	if config.GetRetentionMs() == 0 {
		rules.visibleBy = math.MinInt64
	}
	// Dead letters wait for no first group: most queues never get one.
	if isDeadLetters(topic.Name) && !rules.index.HasGroups() {
		rules.keepsUnfinished = false
	}
	rules.sweeps = rules.keepsUnfinished && f.root.FeatureLevel >= 3
	return rules
}

// takesOldest returns a test of whether the topic's oldest message goes, given when
// that became visible.
func (r retention) takesOldest() func(visible int64) bool {
	index := r.index
	var finished *uint64
	return func(visible int64) bool {
		switch {
		case index.First() == index.Next():
			return false
		case !index.Holds(index.First()): // Only its offset is left.
			return true
		case r.maxBytes > 0 && index.Bytes() > r.maxBytes:
			return true
		case visible > r.visibleBy:
			return false
		case !r.keepsUnfinished:
			return true
		case finished == nil:
			finished = new(index.FinishedByAll())
		}
		return index.First() < *finished
	}
}

func (f *FSM) expire(command *statepb.Expire, result *statepb.Result) {
	read := 0
	for i, id := range command.TopicIds {
		topic := f.catalog.topicsByID[id]
		if topic == nil {
			continue
		}
		rules := f.retentionOf(topic, f.root.Clock)
		index, takesOldest := rules.index, rules.takesOldest()
		until := result.Count + (expireMessages-result.Count)/uint32(len(command.TopicIds)-i)
		step := func() bool {
			if result.Count == until || read >= expireBytes {
				return false
			}
			result.Count++
			return true
		}
		unread := index.Expire(f.root.Clock, func(entry queue.Entry) bool {
			if !takesOldest(entry.Clock) || !step() {
				return false
			}
			if index.Holds(index.First()) {
				read += f.expireMessage(id, index.First(), entry)
			}
			return true
		})
		if rules.sweeps {
			index.Sweep(rules.visibleBy, step, func(offset uint64, entry queue.Entry) { read += f.expireMessage(id, offset, entry) })
		}
		result.Count += f.expireIdle(topic, until-result.Count)
		for _, lost := range unread {
			f.countUnread(topic, lost)
		}
		f.changed(id, 0)
	}
	result.Unfinished = read >= expireBytes
}

// expireMessage drops all that refers to a message, which its index is about to
// lose. It returns how many bytes it read.
func (f *FSM) expireMessage(topic, offset uint64, entry queue.Entry) (read int) {
	if entry.Lite {
		read = int(entry.Length)
		f.trimLiteTopic(topic, offset, entry)
	}
	if entry.Due != 0 {
		f.timers.Expired(topic, entry.Position)
	}
	f.addGarbage(entry.Position, entry.Length)
	f.metrics.Expired.Inc()
	return read
}

func (f *FSM) countUnread(topic *statepb.Topic, lost queue.Unread) {
	f.metrics.ExpiredUnread.Add(float64(lost.Count))
	f.unread.note(topic.Name, f.groupOf(lost.Group).GetName(), lost.Count)
}

// DueExpiry returns the retention command for a cluster time, or nil.
func (f *FSM) DueExpiry(now int64) (*statepb.Expire, error) {
	return query(f, func() (command *statepb.Expire, _ error) {
		clock := f.clockAt(now)
		// The map's order gives every topic a turn when there are too many.
		for id, topic := range f.catalog.topicsByID {
			rules := f.retentionOf(topic, clock)
			index := rules.index
			due := rules.takesOldest()(index.FirstClock()) || rules.sweeps && index.FirstClock() <= rules.visibleBy && index.CanSweep(rules.visibleBy) ||
				f.liteTopics.MayBeIdle(idleness(topic, clock)) || index.CanForget(clock)
			// Apply cannot go past damage, so this topic waits for the repair.
			if due && f.damage(index.CheckOldest()) == nil {
				if command = (&statepb.Expire{TopicIds: append(command.GetTopicIds(), id)}); len(command.TopicIds) == expireTopics {
					break
				}
			}
		}
		return command, nil
	})
}
