package recurrence

import "github.com/ferrymq/ferry/internal/pb/statepb"

// Tick works out what fires for a schedule whose next tick is due by now.
func Tick(schedule *statepb.Schedule, now int64) (*statepb.Tick, error) {
	rule, err := Parse(schedule.Timing)
	if err != nil {
		return nil, err
	}
	tick := &statepb.Tick{Name: schedule.Name, TimingRevision: schedule.TimingRevision, ExpectedMs: schedule.NextMs, NextMs: rule.After(now)}
	tick.DueMs, tick.Missed = rule.CatchUp(schedule.NextMs, now)
	return tick, nil
}

// Retime has a command start a timing from now, for a stored schedule or else a new one. What the
// old timing has left overdue still fires, as one message.
func Retime(put *statepb.PutSchedule, timing *statepb.Timing, stored *statepb.Schedule, now int64) error {
	timing.SinceMs = max(now, stored.GetLastMs()) // Cluster time may have stepped back.
	rule, err := Parse(timing)
	if err != nil {
		return err
	}
	put.Timing, put.ExpectedMs, put.NextMs = timing, stored.GetNextMs(), rule.After(now)
	if stored != nil && stored.NextMs <= now {
		put.NextMs = stored.NextMs
		if old, err := Parse(stored.Timing); err == nil {
			put.NextMs, put.Missed = old.CatchUp(stored.NextMs, now)
		}
	}
	return nil
}
