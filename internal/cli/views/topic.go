package views

import (
	"cmp"
	"fmt"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// TopicTypePrefix starts the name of each apipb.TopicType.
const TopicTypePrefix = "TOPIC_TYPE_"

// Forever is how a retention of 0 is typed and shown.
const Forever = "forever"

func formatRetention(millis int64) string {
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
	LiteTopics    uint64       `json:"lite_topics"`
	RetentionMs   int64        `json:"retention_ms"`
	MaxBytes      int64        `json:"max_bytes"`
	KeepUnacked   bool         `json:"keep_unacked"`
	LiteIdleMs    int64        `json:"lite_idle_ms"`
	Queues        uint32       `json:"queues"`
	Holder        *TopicHolder `json:"holder,omitempty"`
	// PartlyHidden is set if the topic has groups on which the user has no grant.
	PartlyHidden bool `json:"partly_hidden,omitempty"`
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
		LiteTopics: topic.LiteTopics, RetentionMs: config.GetRetentionMs(), MaxBytes: config.GetMaxBytes(),
		KeepUnacked: config.GetKeepUnacked(), LiteIdleMs: config.GetLiteIdleMs(), Queues: limits.QueuesOf(topic.Name, config),
		PartlyHidden: topic.PartlyHidden,
	}
	if holder := topic.Holder; holder != nil {
		view.Holder = &TopicHolder{holder.Group, holder.Messages, holder.Overdue}
	}
	return view
}

// TopicTypeName returns a type as --type takes it.
func TopicTypeName(kind apipb.TopicType) string {
	return EnumName(kind, TopicTypePrefix)
}

// Cells returns the topic's row in `ferry topic list`.
func (t Topic) Cells() []any {
	return []any{t.Name, t.Type, t.Messages, units.FormatSize(t.Bytes), t.TimersPending, formatRetention(t.RetentionMs)}
}

// Describe prints the topic for `ferry topic describe`.
func (t Topic) Describe(out *output.Printer) {
	maxBytes, liteIdle := "no limit", "the retention"
	if t.MaxBytes > 0 {
		maxBytes = units.FormatSize(uint64(t.MaxBytes))
	}
	if t.LiteIdleMs > 0 {
		liteIdle = units.FormatMillis(t.LiteIdleMs)
	}
	table := out.Table()
	table.Row("Name", t.Name)
	table.Row("Type", t.Type)
	table.Row("Created", t.Created)
	table.Row("Messages", t.Messages)
	table.Row("Size", units.FormatSize(t.Bytes))
	table.Row("First offset", t.FirstOffset)
	table.Row("Next offset", t.NextOffset)
	table.Row("Timers pending", t.TimersPending)
	table.Row("Timer size", units.FormatSize(t.TimerBytes))
	if t.TimersHeld {
		table.Row("Timers paused", "true, by a restore or a recovery; see `ferry timer resume --help`")
	} else {
		table.Row("Timers paused", t.TimersPaused)
	}
	table.Row("Lite topics", t.LiteTopics)
	table.Row("Retention", formatRetention(t.RetentionMs))
	table.Row("Max bytes", maxBytes)
	table.Row("Keep unacked", t.KeepUnacked)
	table.Row("Lite idle", liteIdle)
	table.Row("Queues", t.Queues)
	if holder := t.Holder; holder != nil {
		table.Row("Held most by", fmt.Sprintf("%s: %d unfinished, %d of them past the retention", cmp.Or(holder.Group, "(no group yet)"), holder.Messages, holder.Overdue))
	}
	if t.PartlyHidden {
		table.Row("Hidden", "groups that you have no grant on")
	}
	table.Print()
}
