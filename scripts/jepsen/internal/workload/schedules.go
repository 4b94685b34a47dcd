package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// timings has the workload's schedules. The first keeps running, so that only faults make it miss a tick.
var timings = []struct {
	cron  string
	every time.Duration
}{{"", time.Second}, {"* * * * * *", time.Second}, {"", 1100 * time.Millisecond}}

// schedules tests recurring schedules, some of which are paused and resumed.
type schedules struct{ *base }

func newSchedules(env Env) schedules {
	// The drain causes these, however short the run.
	return schedules{newBase(env, "schedules", apipb.TopicType_TOPIC_TYPE_NORMAL, 5, checker.Coverage{
		checker.Ticks: len(timings), checker.CatchUps: len(timings),
	})}
}

func (w schedules) Setup(ctx context.Context) error {
	if err := w.base.Setup(ctx); err != nil {
		return err
	}
	for i, timing := range timings {
		schedule, err := w.process("setup", 0).CreateSchedule(ctx, w.Topic, fmt.Sprint(w.Topic, "-", i), timing.cron, timing.every)
		if err != nil {
			return fmt.Errorf("set up schedule %s: %w", schedule.Name, err)
		}
		w.Schedules = append(w.Schedules, schedule)
	}
	return nil
}

func (w schedules) Run(ctx context.Context) {
	for i, schedule := range w.Schedules {
		w.tasks.Go(func() {
			a := w.process("operator", i)
			a.pace(ctx, 700*time.Millisecond, func() {
				if a.PauseSchedule(ctx, schedule.Name, false); i > 0 && a.chance(20) {
					a.PauseSchedule(ctx, schedule.Name, true)
					sleep(ctx, a.between(0, 3*schedule.Every))
				}
				a.DescribeSchedule(ctx, schedule.Name)
			})
		})
	}
	// A poll is nearly always waiting, so a tick that fires early is seen early.
	w.consumers(ctx, 1, 110*time.Millisecond, 3)
	w.tasks.Wait()
}

// Drain makes each schedule miss a tick, and deletes it once it has caught up with the present.
func (w schedules) Drain(ctx context.Context) error {
	a, began := w.process("drain", 0), time.Now()
	// A pause or a resume of the run may still land, so each try asks again.
	hold := func(what string, paused bool, done func(call.Ticks) bool) func(context.Context) error {
		return func(ctx context.Context) error {
			waiting := slices.Clone(w.Schedules)
			return until(ctx, "the schedules of "+w.Topic+" to "+what, func() bool {
				w.consume(ctx, a, w.work(a), 0)
				waiting = slices.DeleteFunc(waiting, func(schedule call.Schedule) bool {
					a.PauseSchedule(ctx, schedule.Name, paused)
					return done(a.DescribeSchedule(ctx, schedule.Name))
				})
				return len(waiting) == 0
			})
		}
	}
	return w.drain(ctx, a,
		hold("fall two ticks behind", true, func(ticks call.Ticks) bool { return ticks.Overdue >= 2 }),
		hold("catch up", false, func(ticks call.Ticks) bool { return ticks.Last.After(began) && ticks.Overdue < 2 }),
		func(ctx context.Context) (err error) {
			for _, schedule := range w.Schedules {
				err = errors.Join(err, a.DeleteSchedule(ctx, schedule.Name))
			}
			return err
		})
}
