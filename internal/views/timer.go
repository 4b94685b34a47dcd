package views

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Timer is a pending delayed message.
type Timer struct {
	MessageID string   `json:"message_id"`
	Handle    string   `json:"handle"`
	Due       string   `json:"due"`
	Keys      []string `json:"keys"`
	Tag       string   `json:"tag"`
	StoredAt  string   `json:"stored_at,omitempty"`
	// Moved counts the timers of a reschedule by key, of which this is the oldest.
	Moved int64 `json:"moved,omitempty"`
}

// NewTimer converts from the admin API.
func NewTimer(timer *apipb.Timer) Timer {
	view := Timer{MessageID: timer.MessageId, Handle: timer.Handle, Due: units.FormatTime(timer.DueMs), Keys: OrEmpty(timer.Keys), Tag: timer.Tag}
	view.Moved = int64(timer.Moved)
	if timer.StoredMs != 0 {
		view.StoredAt = units.FormatTime(timer.StoredMs)
	}
	return view
}

// Cells returns its row in a table.
func (t Timer) Cells() []any {
	return []any{t.Due, t.MessageID, t.Tag, strings.Join(t.Keys, ","), t.Handle}
}

// Cancelled is the result of a cancel.
type Cancelled struct {
	Topic     string `json:"topic"`
	MessageID string `json:"message_id,omitempty"`
	Cancelled int64  `json:"cancelled"`
	Repeat    bool   `json:"repeat"`
}

// NewCancelled converts the result of a cancel that succeeded.
func NewCancelled(topic string, result *apipb.Cancelled) Cancelled {
	return Cancelled{Topic: topic, MessageID: result.MessageId, Cancelled: int64(result.Count), Repeat: result.Repeat}
}

func (c Cancelled) String() string {
	what := units.Count(c.Cancelled, "timer")
	if c.Cancelled == 1 {
		what = cmp.Or(c.MessageID, what)
	}
	text := "cancelled " + what + " in " + c.Topic
	if c.Repeat {
		text += RepeatNote
	}
	return text
}
