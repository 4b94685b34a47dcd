package leader

import (
	"time"

	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/recurrence"
)

const (
	// tickPeriod bounds a sleep, so that a step of cluster time makes no tick later than this.
	tickPeriod = 250 * time.Millisecond
	// refusedTicksPause spaces the tries of ticks that the disks have no room for.
	refusedTicksPause = 250 * time.Millisecond
)

// fireSchedules works out the ticks that are due, and proposes them one batch at a time.
func (l *loops) fireSchedules() {
	for l.active.Err() == nil {
		began, now := time.Now(), l.shard.Now()
		due, next, err := l.fsm.Plan().DueSchedules(now)
		switch {
		case err != nil:
			return
		case len(due) == 0:
			l.sleep(time.Duration(min(next-now, tickPeriod.Milliseconds()))*time.Millisecond, l.fsm.Plan().SchedulesWake())
		case l.proposeTicks(due, now):
			l.yieldInBurst(began, now)
		}
	}
}

// proposeTicks reports whether any fired, and has paused if none did.
func (l *loops) proposeTicks(due []*statepb.Schedule, now int64) bool {
	fire := &statepb.FireSchedules{}
	for _, schedule := range due {
		tick, err := recurrence.Tick(schedule, now)
		if err == nil {
			fire.Ticks = append(fire.Ticks, tick)
			continue
		}
		// Left as it is, it would stay first in line for ever.
		l.logger.Error("pausing a schedule whose ticks this node cannot work out", "schedule", schedule.Name, "error", err)
		pause := &statepb.PutSchedule{Schedule: &statepb.ScheduleRevision{Name: schedule.Name, Revision: schedule.Revision}, Paused: new(true)}
		l.proposeOwn(&statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: pause}})
	}
	// The disk guard reports a full disk, and any other error ends the term or passes.
	result, err := l.shard.Propose(l.active, &statepb.Command{Term: l.number, Kind: &statepb.Command_FireSchedules{FireSchedules: fire}})
	if err != nil {
		l.sleep(refusedTicksPause, nil)
	} else if result.Count == 0 {
		l.sleep(retryPause, nil)
	}
	return result.GetCount() > 0
}

// yieldInBurst follows a batch that has left ticks due. It gives sends, polls and timers as much
// of the state machine's time as the batch took.
func (l *loops) yieldInBurst(began time.Time, plannedAt int64) {
	if next, _ := l.fsm.Query().NextTick(); next <= plannedAt && l.foreground.isActive() {
		l.sleep(min(time.Since(began)-time.Duration(l.foreground.quickest.Load()), maxPause), nil)
	}
}
