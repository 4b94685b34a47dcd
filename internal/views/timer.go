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

// TimerCounts is how many of a topic's pending timers are due in a range.
type TimerCounts struct {
	Topic    string        `json:"topic"`
	Count    uint64        `json:"count"`
	Buckets  []TimerBucket `json:"buckets"`
	FirstDue string        `json:"first_due,omitempty" doc:"Of all the topic's pending timers, as is last_due."`
	LastDue  string        `json:"last_due,omitempty"`
}

// TimerBucket is a part of that range. Both its ends are included.
type TimerBucket struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Count uint64 `json:"count"`
}

// NewTimerCounts converts from the admin API.
func NewTimerCounts(topic string, counts *apipb.TimerCounts) TimerCounts {
	view := TimerCounts{Topic: topic, Count: counts.GetCount(), Buckets: Each(counts.GetBuckets(), func(bucket *apipb.TimerBucket) TimerBucket {
		return TimerBucket{units.FormatTime(bucket.FromMs), units.FormatTime(bucket.ToMs), bucket.Count}
	})}
	if counts != nil && counts.FirstDueMs != nil {
		view.FirstDue, view.LastDue = units.FormatTime(counts.GetFirstDueMs()), units.FormatTime(counts.GetLastDueMs())
	}
	return view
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
