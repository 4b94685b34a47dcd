package plan

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// SchedulesWake is signalled when DueSchedules should be called before the time that it gave.
func (p *Planner) SchedulesWake() <-chan struct{} { return p.schedulesWake }

// DueSchedules returns a batch of the schedules that have a tick by now. If there is none, it
// returns the next tick, or schedule.Never.
func (p *Planner) DueSchedules(now int64) (due []*statepb.Schedule, next int64, err error) {
	due, err = state.Inspect(p.guard, func(s *state.State) ([]*statepb.Schedule, error) {
		if next = s.Schedules.NextTick(s.TimersPaused); next > now {
			return nil, nil
		}
		return s.Schedules.Due(now, s.TimersPaused), nil
	})
	return due, next, err
}
