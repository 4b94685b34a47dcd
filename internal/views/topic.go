package views

import (
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// topicTypePrefix starts the name of each apipb.TopicType.
const topicTypePrefix = "TOPIC_TYPE_"

// Forever is how a retention of 0 is typed and shown.
const Forever = "forever"

// FormatRetention writes what ParseRetention reads.
func FormatRetention(millis int64) string {
	if millis == 0 {
		return Forever
	}
	return units.FormatMillis(millis)
}

// Topic is a topic's settings and counts.
type Topic struct {
	Name          string       `json:"name"`
	Type          string       `json:"type"`
	Created       string       `json:"created"`
	FirstOffset   uint64       `json:"first_offset"`
	NextOffset    uint64       `json:"next_offset"`
	Messages      uint64       `json:"messages"`
	Bytes         uint64       `json:"bytes"`
	TimersPending uint64       `json:"timers_pending"`
	TimerBytes    uint64       `json:"timer_bytes"`
	TimersPaused  bool         `json:"timers_paused"`
	TimersHeld    bool         `json:"timers_held"`
	Schedules     uint64       `json:"schedules"`
	LiteTopics    uint64       `json:"lite_topics"`
	RetentionMs   int64        `json:"retention_ms"`
	MaxBytes      int64        `json:"max_bytes"`
	KeepUnacked   bool         `json:"keep_unacked"`
	LiteIdleMs    int64        `json:"lite_idle_ms"`
	Queues        uint32       `json:"queues"`
	Holder        *TopicHolder `json:"holder,omitempty"`
	Readers       []Reader     `json:"readers,omitempty"`
	// PartlyHidden is set if the topic has groups on which the user has no grant.
	PartlyHidden bool `json:"partly_hidden,omitempty"`
	// Shards is empty until the cluster has been split. With several, the offsets above are sums.
	Shards []uint32    `json:"shards,omitempty"`
	Parts  []TopicPart `json:"parts,omitempty"`
	// Error names a shard whose part the figures lack.
	Error string `json:"error,omitempty"`
}

// TopicPart is what one shard holds of a topic that is described.
type TopicPart struct {
	Shard         uint32 `json:"shard"`
	FirstOffset   uint64 `json:"first_offset"`
	NextOffset    uint64 `json:"next_offset"`
	Messages      uint64 `json:"messages"`
	Bytes         uint64 `json:"bytes"`
	TimersPending uint64 `json:"timers_pending"`
}

// Reader is a group's progress in a topic that is described.
type Reader struct {
	Group       string `json:"group"`
	Backlog     uint64 `json:"backlog"`
	InFlight    uint64 `json:"in_flight"`
	OldestAgeMs int64  `json:"oldest_age_ms"`
	Finished    uint64 `json:"finished"`
	Error       string `json:"error,omitempty"`
}

// TopicHolder is the group with the largest backlog in a topic.
type TopicHolder struct {
	Group    string `json:"group"`
	Messages uint64 `json:"messages"`
	Overdue  uint64 `json:"overdue"`
}

// NewTopic returns the view of a topic.
func NewTopic(topic *apipb.Topic) Topic {
	config := topic.GetConfig()
	view := Topic{
		Name: topic.Name, Type: TopicTypeName(config.GetType()), Created: units.FormatTime(topic.CreatedMs),
		FirstOffset: topic.FirstOffset, NextOffset: topic.NextOffset, Messages: topic.NextOffset - topic.FirstOffset - topic.Gaps,
		Bytes: topic.Bytes, TimersPending: topic.TimersPending, TimerBytes: topic.TimerBytes, TimersPaused: topic.TimersPaused, TimersHeld: topic.TimersHeld,
		Schedules: topic.Schedules, LiteTopics: topic.LiteTopics, RetentionMs: config.GetRetentionMs(), MaxBytes: config.GetMaxBytes(),
		KeepUnacked: config.GetKeepUnacked(), LiteIdleMs: config.GetLiteIdleMs(), Queues: limits.QueuesOf(topic.Name, config),
		PartlyHidden: topic.PartlyHidden, Shards: topic.Shards, Error: topic.Fault.GetMessage(),
	}
	for _, part := range topic.Parts {
		view.Parts = append(view.Parts, TopicPart{part.Shard, part.FirstOffset, part.NextOffset, part.NextOffset - part.FirstOffset - part.Gaps, part.Bytes, part.TimersPending})
	}
	for _, reader := range topic.Readers {
		view.Readers = append(view.Readers, Reader{reader.Group, reader.Backlog, reader.InFlight, reader.OldestAgeMs, reader.Finished, reader.Fault.GetMessage()})
	}
	if holder := topic.Holder; holder != nil {
		view.Holder = &TopicHolder{holder.Group, holder.Messages, holder.Overdue}
	}
	return view
}

// TopicTypeName returns a type as --type takes it.
func TopicTypeName(kind apipb.TopicType) string {
	return EnumName(kind, topicTypePrefix)
}

// Cells returns the topic's row in `ferry topic list`.
func (t Topic) Cells() []any {
	return []any{t.Name, t.Type, t.Messages, units.FormatSize(t.Bytes), t.TimersPending, FormatRetention(t.RetentionMs)}
}

// ParseRetention returns milliseconds, or 0 for Forever.
func ParseRetention(text string) (int64, error) {
	if strings.EqualFold(text, Forever) {
		return 0, nil
	}
	return units.ParsePositiveMillis(text)
}

// TopicTypes lists the names of the types.
var TopicTypes = []string{"mixed", "normal", "fifo", "delay", "transaction", "lite", "priority"}

// ParseTopicType reads one of TopicTypes.
func ParseTopicType(text string) (apipb.TopicType, error) {
	name, err := units.ParseChoice(text, TopicTypes...)
	return apipb.TopicType(apipb.TopicType_value[topicTypePrefix+strings.ToUpper(name)]), err
}
