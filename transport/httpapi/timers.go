package httpapi

import (
	"math"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type timersRequest struct {
	TopicPath
	From instant `query:"from" doc:"Only those due at this time or later."`
	To   instant `query:"to" doc:"Only those due at this time or earlier."`
	Key  string  `query:"key" doc:"Only those with this key, in the order of sending."`
	Paging
}

type countRequest struct {
	TopicPath
	From  instant          `query:"from" doc:"Only those due at this time or later."`
	To    instant          `query:"to" doc:"Only those due at this time or earlier."`
	Step  positiveDuration `query:"step" doc:"Also count them in buckets of this width, of which there may be 1000."`
	Align instant          `query:"align" doc:"With step: a time at which a bucket starts. The default is from, or else the Unix epoch."`
}

type timerList struct {
	Timers []views.Timer `json:"timers"`
	More
}

// TimerChoice names one timer, or all of those with a key.
type TimerChoice struct {
	Key    string `json:"key,omitempty" doc:"Every pending timer with this key."`
	Handle string `json:"handle,omitempty" doc:"In place of key: the timer whose send gave this handle."`
}

func (t TimerChoice) handle() (string, error) {
	switch {
	case (t.Key == "") == (t.Handle == ""):
		return "", badRequest("say which timer: give key or handle, and not both")
	case t.Key != "":
		return "key:" + t.Key, nil
	}
	return t.Handle, nil
}

type cancelRequest struct {
	TopicPath
	Body TimerChoice
}

type rescheduleRequest struct {
	TopicPath
	Body struct {
		TimerChoice
		Delay duration `json:"delay,omitzero" doc:"Deliver it this long from now."`
		At    instant  `json:"at,omitzero" doc:"In place of delay. A time in the past means now."`
	}
}

func timerRoutes(r *router) {
	add(r, route{id: "list-timers", pattern: "GET /v1/topics/{topic}/timers", summary: "List a topic's pending timers, by due time"}, listTimers)
	add(r, route{
		id: "count-timers", pattern: "GET /v1/topics/{topic}/timers/count", summary: "Count a topic's pending timers, by due time",
		description: "The counts are exact, and their cost does not follow the number of timers.",
	}, countTimers)
	add(r, route{
		id: "cancel-timer", pattern: "POST /v1/topics/{topic}/timers/cancel", summary: "Cancel a timer, or every timer with a key", traffic: true,
		description: "Success means that they never fire, and a repeat within cancel-memory succeeds again. If nothing was pending, the code is NOT_PENDING.",
	}, cancelTimer)
	add(r, route{id: "reschedule-timer", pattern: "POST /v1/topics/{topic}/timers/reschedule", summary: "Give a timer, or every timer with a key, a new due time", traffic: true}, rescheduleTimer)
	add(r, route{id: "pause-timers", pattern: "POST /v1/topics/{topic}/timers/pause", summary: "Hold a topic's timers"}, setPaused(true))
	add(r, route{id: "resume-timers", pattern: "POST /v1/topics/{topic}/timers/resume", summary: "Let a topic's timers fire again, the overdue at once"}, setPaused(false))
}

func checkRange(from, to instant) error {
	if from, to := from.or(math.MinInt64), to.or(math.MaxInt64); from > to {
		return badRequest("from, %s, is after to, %s; swap them", units.FormatTime(from), units.FormatTime(to))
	}
	return nil
}

func countTimers(c *call, in *countRequest) (views.TimerCounts, error) {
	if err := checkRange(in.From, in.To); err != nil {
		return views.TimerCounts{}, err
	}
	counts, err := c.admin.CountTimers(c, &apipb.CountTimersRequest{Topic: in.Topic, FromMs: in.From.value, ToMs: in.To.value, StepMs: in.Step.or(0), AlignMs: in.Align.value})
	return views.NewTimerCounts(in.Topic, counts), err
}

func listTimers(c *call, in *timersRequest) (timerList, error) {
	if err := checkRange(in.From, in.To); err != nil {
		return timerList{}, err
	}
	reply, err := c.admin.ListTimers(c, &apipb.TimersRequest{Topic: in.Topic, FromMs: in.From.value, ToMs: in.To.value, Key: in.Key, Page: in.Page, Limit: in.Limit})
	return timerList{views.Each(reply.GetTimers(), views.NewTimer), More{reply.GetNextPage()}}, err
}

func cancelTimer(c *call, in *cancelRequest) (views.Cancelled, error) {
	handle, err := in.Body.handle()
	if err != nil {
		return views.Cancelled{}, err
	}
	reply, err := c.admin.CancelTimers(c, &apipb.CancelRequest{Topic: in.Topic, Handles: []string{handle}})
	if err != nil {
		return views.Cancelled{}, err
	}
	return views.NewCancelled(in.Topic, reply.Results[0]), fault.Decode(reply.Results[0].Fault)
}

func rescheduleTimer(c *call, in *rescheduleRequest) (views.Timer, error) {
	handle, err := in.Body.handle()
	if err != nil {
		return views.Timer{}, err
	}
	return viewed(views.NewTimer)(c.admin.RescheduleTimer(c, &apipb.RescheduleRequest{
		Topic: in.Topic, Handle: handle, DelayMs: in.Body.Delay.value, DueMs: in.Body.At.value,
	}))
}

func setPaused(paused bool) func(*call, *TopicPath) (views.Topic, error) {
	return func(c *call, in *TopicPath) (views.Topic, error) {
		return viewed(views.NewTopic)(c.admin.PauseTimers(c, &apipb.PauseRequest{Topic: in.Topic, Paused: paused}))
	}
}
