package httpapi

import (
	"encoding/base64"
	"math"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// SchedulePath is the parameter of a route under one schedule.
type SchedulePath struct {
	Schedule string `path:"schedule" example:"nightly"`
}

// ScheduleSettings say what a schedule sends, and when.
type ScheduleSettings struct {
	Topic        *string           `json:"topic,omitempty" example:"orders" doc:"A new schedule needs a topic, a body, and cron or every."`
	Cron         *string           `json:"cron,omitempty" example:"0 3 * * *"`
	Zone         *string           `json:"zone,omitempty" example:"Europe/Berlin" doc:"The time zone of cron. At first UTC."`
	Every        positiveDuration  `json:"every,omitzero" doc:"In place of cron: an interval."`
	Body         anyBody           `json:"body,omitzero" doc:"A string is sent as its text, and any other value as its JSON."`
	BodyBase64   *string           `json:"body_base64,omitempty" doc:"In place of body, for binary data."`
	Tag          *string           `json:"tag,omitempty"`
	Key          string            `json:"key,omitempty"`
	Keys         []string          `json:"keys,omitempty"`
	Properties   map[string]string `json:"properties,omitempty"`
	MessageGroup *string           `json:"message_group,omitempty"`
	LiteTopic    *string           `json:"lite_topic,omitempty"`
	Priority     *uint32           `json:"priority,omitempty" doc:"Up to 9, the highest. 0 means none."`
	Paused       *bool             `json:"paused,omitempty"`
}

// anyBody is a message's body in the form that a send takes.
type anyBody struct{ text []byte }

// UnmarshalJSON implements json.Unmarshaler.
func (b *anyBody) UnmarshalJSON(value []byte) error {
	if jsontext.Value(value).Kind() != 'n' {
		b.text = []byte(scalarText(value))
	}
	return nil
}

// Schema implements huma.SchemaProvider.
func (anyBody) Schema(huma.Registry) *huma.Schema { return &huma.Schema{} }

func (s ScheduleSettings) request(name string) (_ *apipb.ScheduleRequest, err error) {
	config := &apipb.ScheduleConfig{
		Topic: s.Topic, Cron: s.Cron, Zone: s.Zone, EveryMs: s.Every.value, Body: s.Body.text, Tag: s.Tag, MessageGroup: s.MessageGroup, LiteTopic: s.LiteTopic,
	}
	if s.BodyBase64 != nil {
		if config.Body != nil {
			return nil, badRequest("give body or body_base64, not both")
		}
		if config.Body, err = base64.StdEncoding.DecodeString(*s.BodyBase64); err != nil {
			return nil, badRequest("body_base64: %s is not base64", fault.Quote(*s.BodyBase64))
		}
	}
	if s.Key != "" {
		s.Keys = append([]string{s.Key}, s.Keys...)
	}
	if s.Keys != nil {
		config.Keys = &apipb.ScheduleConfig_Keys{Keys: s.Keys}
	}
	if s.Properties != nil {
		config.Properties = &apipb.ScheduleConfig_Properties{Properties: s.Properties}
	}
	if s.Priority != nil {
		config.Priority = new(int32(min(*s.Priority, math.MaxInt32)))
	}
	return &apipb.ScheduleRequest{Name: name, Config: config, Paused: s.Paused}, nil
}

type newSchedule struct {
	Name string `json:"name" example:"nightly"`
	ScheduleSettings
}

type updateScheduleRequest struct {
	SchedulePath
	Body ScheduleSettings
}

type schedulesRequest struct {
	Topic  string `query:"topic" doc:"Only those of this topic."`
	Prefix string `query:"prefix" doc:"Only the names that start with this."`
	Matching
	Paging
}

type scheduleList struct {
	Schedules []views.Schedule `json:"schedules"`
	More
}

type triggerRequest struct {
	SchedulePath
	Repeatable
}

func scheduleRoutes(r *router) {
	add(r, route{id: "list-schedules", pattern: "GET /v1/schedules", summary: "List the schedules, by name, without their bodies"},
		func(c *call, in *schedulesRequest) (scheduleList, error) {
			reply, err := c.admin.ListSchedules(c, &apipb.SchedulesRequest{Topic: in.Topic, Prefix: in.Prefix, Match: in.Match, Page: in.Page, Limit: in.Limit})
			return scheduleList{views.Each(reply.GetSchedules(), views.NewSchedule), More{reply.GetNextPage()}}, err
		})
	add(r, route{id: "create-schedule", pattern: "POST /v1/schedules", summary: "Create a recurring schedule", status: http.StatusCreated, traffic: true},
		func(c *call, in *struct{ Body newSchedule }) (views.Schedule, error) {
			request, err := in.Body.request(in.Body.Name)
			if err != nil {
				return views.Schedule{}, err
			}
			return viewed(views.NewSchedule)(c.admin.CreateSchedule(c, request))
		})
	add(r, route{id: "get-schedule", pattern: "GET /v1/schedules/{schedule}", summary: "Show a schedule with its next five ticks"},
		func(c *call, in *SchedulePath) (views.Schedule, error) {
			return viewed(views.NewSchedule)(c.admin.DescribeSchedule(c, &apipb.ScheduleName{Name: in.Schedule}))
		})
	add(r, route{
		id: "update-schedule", pattern: "PATCH /v1/schedules/{schedule}", summary: "Change the given settings of a schedule, and keep the rest", traffic: true,
		description: "An empty value clears its setting.",
	}, func(c *call, in *updateScheduleRequest) (views.Schedule, error) {
		request, err := in.Body.request(in.Schedule)
		if err != nil {
			return views.Schedule{}, err
		}
		return viewed(views.NewSchedule)(c.admin.UpdateSchedule(c, request))
	})
	add(r, route{id: "delete-schedule", pattern: "DELETE /v1/schedules/{schedule}", summary: "Delete a schedule", traffic: true},
		func(c *call, in *SchedulePath) (deleted, error) {
			_, err := c.admin.DeleteSchedule(c, &apipb.ScheduleName{Name: in.Schedule})
			return deleted{Name: in.Schedule, Deleted: true}, err
		})
	add(r, route{id: "pause-schedule", pattern: "POST /v1/schedules/{schedule}/pause", summary: "Stop a schedule firing", traffic: true}, pauseSchedule(true))
	add(r, route{
		id: "resume-schedule", pattern: "POST /v1/schedules/{schedule}/resume", summary: "Let a schedule fire again. The ticks that it missed fire once in all", traffic: true,
	}, pauseSchedule(false))
	add(r, route{id: "trigger-schedule", pattern: "POST /v1/schedules/{schedule}/trigger", summary: "Send a schedule's message now, besides its ticks", traffic: true}, triggerSchedule)
}

func pauseSchedule(paused bool) func(*call, *SchedulePath) (views.Schedule, error) {
	return func(c *call, in *SchedulePath) (views.Schedule, error) {
		return viewed(views.NewSchedule)(c.admin.PauseSchedule(c, &apipb.PauseScheduleRequest{Name: in.Schedule, Paused: paused}))
	}
}

func triggerSchedule(c *call, in *triggerRequest) (views.Receipt, error) {
	key, err := in.key(c)
	if err != nil {
		return views.Receipt{}, err
	}
	reply, err := c.admin.TriggerSchedule(c, &apipb.TriggerRequest{Name: in.Schedule, MessageId: messageID(c.user.Key+"/"+in.Schedule, key, 0)})
	if err != nil {
		return views.Receipt{}, err
	}
	return views.NewReceipt(reply.Topic, reply.Receipt), nil
}
