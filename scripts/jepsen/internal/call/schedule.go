package call

import "time"

// Schedule is a recurring schedule, whose ticks are First, First+Every and so on.
type Schedule struct {
	Name string `json:"name"`
	// Sum is that of its messages, and of no others.
	Sum   uint64        `json:"sum"`
	First time.Time     `json:"first"`
	Every time.Duration `json:"every"`
}

// TicksBy counts the ticks up to and including a time.
func (s Schedule) TicksBy(t time.Time) int {
	if t.Before(s.First) {
		return 0
	}
	return int(t.Sub(s.First)/s.Every) + 1
}

// PauseSchedule pauses or resumes a schedule.
type PauseSchedule struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
}

// DescribeSchedule is answered by a Ticks.
type DescribeSchedule struct {
	Name string `json:"name"`
}

// Ticks is the broker's account of a schedule's ticks so far.
type Ticks struct {
	Fired   int `json:"fired"`
	Missed  int `json:"missed"`
	Overdue int `json:"overdue"`
	// Last is the latest that fired.
	Last time.Time `json:"last,omitzero"`
}
