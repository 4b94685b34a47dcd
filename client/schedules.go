package client

import (
	"context"
	"iter"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ScheduleConfig says what a schedule sends, and when.
type ScheduleConfig struct {
	Topic string
	// Cron is an expression such as "30 2 * * *", and Zone its time zone, such as "Europe/Berlin".
	// An empty Zone means UTC.
	Cron, Zone string
	// Every, in place of Cron, is the time between ticks, from a second up.
	Every time.Duration
	// Message is sent at each tick, with an ID of its own and the tick as its Due. So it may have no
	// ID, Delay, Due, Transactional or TraceContext.
	Message Message
}

// Schedule describes a schedule.
type Schedule struct {
	Name string
	// Config has no body or properties if PartlyHidden, which is for a user that may not consume
	// from the topic.
	Config       ScheduleConfig
	PartlyHidden bool
	// It fires unless it is Paused, or its topic's timers are.
	Paused, TopicPaused bool
	// Next has five ticks, or one in a list. Last is the latest that fired, or zero.
	Next []time.Time
	Last time.Time
	// Fired counts the ticks that sent a message, and Missed those that a later tick's message stood
	// for. Overdue ticks have yet to be either.
	Fired, Missed, Overdue, Triggered int64
	Created, Updated                  time.Time
}

// CreateSchedule fails with ErrExists if there is one of that name.
func (a Admin) CreateSchedule(ctx context.Context, name string, config ScheduleConfig) error {
	request, err := config.request(name)
	if err == nil {
		_, err = a.api.CreateSchedule(ctx, request)
	}
	return public(err)
}

// UpdateSchedule replaces a schedule's whole config. Its ticks stay as they are unless Cron, Zone
// or Every changes, so a program may call it at every start.
func (a Admin) UpdateSchedule(ctx context.Context, name string, config ScheduleConfig) error {
	request, err := config.request(name)
	if err == nil {
		_, err = a.api.UpdateSchedule(ctx, request)
	}
	return public(err)
}

// DeleteSchedule deletes a schedule. The messages that it has sent stay.
func (a Admin) DeleteSchedule(ctx context.Context, name string) error {
	_, err := a.api.DeleteSchedule(ctx, &apipb.ScheduleName{Name: name})
	return public(err)
}

// PauseSchedule stops a schedule's ticks, until ResumeSchedule.
func (a Admin) PauseSchedule(ctx context.Context, name string) error {
	_, err := a.api.PauseSchedule(ctx, &apipb.PauseScheduleRequest{Name: name, Paused: true})
	return public(err)
}

// ResumeSchedule starts a schedule's ticks again. Those of the pause fire as one message.
func (a Admin) ResumeSchedule(ctx context.Context, name string) error {
	_, err := a.api.PauseSchedule(ctx, &apipb.PauseScheduleRequest{Name: name})
	return public(err)
}

// TriggerSchedule sends a schedule's message now, even if it is paused, and moves no tick.
func (a Admin) TriggerSchedule(ctx context.Context, name string) (Receipt, error) {
	sent, err := a.api.TriggerSchedule(ctx, &apipb.TriggerRequest{Name: name, MessageId: adminclient.NewIDs().Next()})
	if err != nil {
		return Receipt{}, public(err)
	}
	return receiptOf(sent.Receipt, 0), nil
}

// Schedule describes one schedule.
func (a Admin) Schedule(ctx context.Context, name string) (Schedule, error) {
	schedule, err := a.api.DescribeSchedule(ctx, &apipb.ScheduleName{Name: name})
	if err != nil {
		return Schedule{}, public(err)
	}
	return scheduleOf(schedule), nil
}

// Schedules lists by name the schedules of a topic, or of every topic if that is empty.
func (a Admin) Schedules(ctx context.Context, topic string) iter.Seq2[Schedule, error] {
	return paged(func(page string) ([]*apipb.Schedule, string, error) {
		list, err := a.api.ListSchedules(ctx, &apipb.SchedulesRequest{Topic: topic, Page: page, Bodies: true})
		return list.GetSchedules(), list.GetNextPage(), err
	}, scheduleOf)
}

func (c ScheduleConfig) request(name string) (*apipb.ScheduleRequest, error) {
	m := c.Message
	if m.ID != "" || m.Delay != 0 || !m.Due.IsZero() || m.Transactional || m.TraceContext != "" {
		return nil, invalid("the message of schedule %q has an ID, Delay, Due, Transactional or TraceContext; leave those out", name)
	}
	config := &apipb.ScheduleConfig{
		Topic: &c.Topic, Cron: &c.Cron, Zone: &c.Zone, EveryMs: new(millisUp(c.Every)),
		Body: append([]byte{}, m.Body...), // A nil body would keep the old one.
		Tag:  &m.Tag, Keys: &apipb.ScheduleConfig_Keys{Keys: m.Keys}, Properties: &apipb.ScheduleConfig_Properties{Properties: m.Properties},
		MessageGroup: &m.MessageGroup, LiteTopic: &m.LiteTopic, Priority: new(int32),
	}
	if m.Priority != nil {
		config.Priority = new(wirePriority(*m.Priority))
	}
	return &apipb.ScheduleRequest{Name: name, Config: config}, nil
}

func scheduleOf(s *apipb.Schedule) Schedule {
	c := s.Config
	schedule := Schedule{
		Name: s.Name, PartlyHidden: s.PartlyHidden, Paused: s.Paused, TopicPaused: s.TopicPaused, Last: timeOf(s.LastMs),
		Config: ScheduleConfig{Topic: c.GetTopic(), Cron: c.GetCron(), Zone: c.GetZone(), Every: duration(c.GetEveryMs()), Message: Message{
			Body: c.GetBody(), Tag: c.GetTag(), Keys: c.GetKeys().GetKeys(), Properties: c.GetProperties().GetProperties(),
			MessageGroup: c.GetMessageGroup(), LiteTopic: c.GetLiteTopic(),
		}},
		Fired: int64(s.Fired), Missed: int64(s.Missed), Overdue: int64(s.Overdue), Triggered: int64(s.Triggered),
		Created: time.UnixMilli(s.CreatedMs), Updated: time.UnixMilli(s.UpdatedMs),
	}
	if c.GetPriority() != 0 {
		schedule.Config.Message.Priority = new(int(c.GetPriority()))
	}
	for _, tick := range s.NextMs {
		schedule.Next = append(schedule.Next, time.UnixMilli(tick))
	}
	return schedule
}
