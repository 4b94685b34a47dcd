package query

import (
	"context"

	"github.com/ferrymq/ferry/fsm/schedule"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Schedule is a stored schedule with its topic and its message. The caller may change it.
type Schedule struct {
	*statepb.Schedule
	Topic       string
	TopicPaused bool
	Message     *apipb.Message
}

func readSchedule(v *state.View, stored *statepb.Schedule) (*Schedule, error) {
	found := &Schedule{Schedule: stored, Topic: v.Catalog.TopicsByID[stored.TopicId].Name, TopicPaused: v.TimersPaused(stored.TopicId), Message: &apipb.Message{}}
	return found, found.Message.UnmarshalVTUnsafe(v.Schedules.Message(stored.Name).Message)
}

// Schedule returns a schedule, or nil.
func (r *Reader) Schedule(name string) (*Schedule, error) {
	return state.Read(r.state, func(v *state.View) (*Schedule, error) {
		if stored := v.Schedules.Get(name); stored != nil {
			return readSchedule(v, stored)
		}
		return nil, nil
	})
}

// Schedules returns a page of the schedules whose topics are visible, and whether there are more.
// It may pass over very many others, so it takes the lock for a few rows at a time.
func (r *Reader) Schedules(ctx context.Context, request *apipb.SchedulesRequest, visible func(topic string) bool) (page []*Schedule, more bool, err error) {
	const rowsPerLock = 256
	selected, bytes := schedule.Query{Prefix: request.Prefix, After: request.Page}, 0
	matches := filter.Containing(request.Match)
	for rows := rowsPerLock; rows == rowsPerLock && !more && err == nil; {
		if err = ctx.Err(); err != nil {
			break
		}
		rows, err = state.Read(r.state, func(v *state.View) (rows int, err error) {
			if request.Topic != "" {
				topic, err := v.Catalog.Topic(request.Topic)
				if err != nil {
					return 0, err
				}
				selected.Topic = topic.Id
			}
			v.Schedules.Scan(selected, func(name string, stored *statepb.Schedule) bool {
				if stored != nil && matches(name) && visible(v.Catalog.TopicsByID[stored.TopicId].Name) {
					if bytes += int(stored.MessageBytes) + stored.SizeVT(); len(page) == limits.PageSize(request.Limit) || bytes > limits.ReplyBytes {
						more = true
						return false
					}
					var found *Schedule
					found, err = readSchedule(v, stored)
					page = append(page, found)
				}
				selected.After, rows = name, rows+1
				return rows < rowsPerLock && err == nil
			})
			return rows, err
		})
	}
	return page, more, err
}

// NextTick returns the earliest tick that has not fired, or schedule.Never. It leaves out the
// schedules that are paused, by themselves or with their topics.
func (r *Reader) NextTick() (int64, error) {
	return state.Read(r.state, func(v *state.View) (int64, error) { return v.Schedules.NextTick(v.TimersPaused), nil })
}
