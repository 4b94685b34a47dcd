package views

import (
	"cmp"
	"encoding/base64"
	"maps"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Schedule is a recurring schedule's settings, ticks and counts.
type Schedule struct {
	Name    string `json:"name"`
	Topic   string `json:"topic"`
	Cron    string `json:"cron,omitempty"`
	Zone    string `json:"zone,omitempty"`
	EveryMs int64  `json:"every_ms,omitempty"`

	Body         *string           `json:"body,omitempty"`
	BodyBase64   string            `json:"body_base64,omitempty"`
	BodyBytes    uint32            `json:"body_bytes"`
	Tag          string            `json:"tag"`
	Keys         []string          `json:"keys"`
	Properties   map[string]string `json:"properties"`
	MessageGroup string            `json:"message_group,omitempty"`
	LiteTopic    string            `json:"lite_topic,omitempty"`
	Priority     int32             `json:"priority,omitempty"`

	Paused      bool     `json:"paused"`
	TopicPaused bool     `json:"topic_paused"`
	Next        []string `json:"next"`
	Last        string   `json:"last,omitempty"`
	Overdue     uint64   `json:"overdue"`
	Fired       uint64   `json:"fired"`
	Missed      uint64   `json:"missed"`
	Triggered   uint64   `json:"triggered"`
	Created     string   `json:"created"`
	Updated     string   `json:"updated"`
	// PartlyHidden is set if the user may not consume from the topic, and so sees no body or properties.
	PartlyHidden bool `json:"partly_hidden,omitempty"`
}

// NewSchedule converts from the admin API.
func NewSchedule(schedule *apipb.Schedule) Schedule {
	config := schedule.GetConfig()
	view := Schedule{
		Name: schedule.Name, Topic: config.GetTopic(), Cron: config.GetCron(), EveryMs: config.GetEveryMs(),
		BodyBytes: schedule.BodyBytes, Tag: config.GetTag(), Keys: OrEmpty(config.GetKeys().GetKeys()), Properties: map[string]string{},
		MessageGroup: config.GetMessageGroup(), LiteTopic: config.GetLiteTopic(), Priority: config.GetPriority(),
		Paused: schedule.Paused, TopicPaused: schedule.TopicPaused, Next: Each(schedule.NextMs, units.FormatTime),
		Overdue: schedule.Overdue, Fired: schedule.Fired, Missed: schedule.Missed, Triggered: schedule.Triggered,
		Created: units.FormatTime(schedule.CreatedMs), Updated: units.FormatTime(schedule.UpdatedMs), PartlyHidden: schedule.PartlyHidden,
	}
	maps.Copy(view.Properties, config.GetProperties().GetProperties())
	if view.Cron != "" {
		view.Zone = cmp.Or(config.GetZone(), "UTC")
	}
	if schedule.LastMs != nil {
		view.Last = units.FormatTime(*schedule.LastMs)
	}
	if body := config.GetBody(); !utf8.Valid(body) {
		view.BodyBase64 = base64.StdEncoding.EncodeToString(body)
	} else if len(body) > 0 {
		view.Body = new(string(body))
	}
	return view
}

// When returns the expression with its zone, or the interval.
func (s Schedule) When() string {
	if s.Cron == "" {
		return "every " + units.FormatMillis(s.EveryMs)
	}
	return s.Cron + " (" + s.Zone + ")"
}

// State says whether the schedule fires.
func (s Schedule) State() string {
	switch {
	case s.Paused:
		return "paused"
	case s.TopicPaused:
		return "topic paused"
	}
	return "active"
}

// Cells returns its row in `ferry schedule list`.
func (s Schedule) Cells() []any {
	next := ""
	if len(s.Next) > 0 && !s.Paused && !s.TopicPaused {
		next = s.Next[0]
	}
	return []any{s.Name, s.Topic, s.When(), s.State(), next, s.Fired, s.Missed}
}
