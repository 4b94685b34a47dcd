package httpapi

import (
	"net/http"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// GroupPath is the parameter of a route under one group.
type GroupPath struct {
	Group string `path:"group" example:"billing"`
}

// GroupSettings are the flags of `ferry group create`.
type GroupSettings struct {
	Topics           []string           `json:"topics,omitempty" doc:"Keep these topics' messages for the group from now on, before it polls."`
	MaxAttempts      *uint32            `json:"max_attempts,omitempty" minimum:"1" doc:"Deliveries before a message is dead-lettered. At first 17."`
	Backoff          []positiveDuration `json:"backoff,omitempty" doc:"A push consumer's wait after each failed attempt. The last repeats."`
	MaxHold          positiveDuration   `json:"max_hold,omitzero" doc:"The longest that a push consumer keeps a message. At first 3h."`
	Start            groupStart         `json:"start,omitzero" doc:"With latest, the group skips what was sent before it. At first earliest."`
	Broadcast        *bool              `json:"broadcast,omitempty" doc:"Give each client every message that is sent while it is connected."`
	BroadcastTimeout positiveDuration   `json:"broadcast_timeout,omitzero" doc:"How long a silent client of a broadcast group keeps its place. At first 5m."`
	Fifo             *bool              `json:"fifo,omitempty" doc:"Tell clients to consume in order."`
	OrderBatch       *uint32            `json:"order_batch,omitempty" doc:"The most messages of one message group or lite topic in a reply. At first 0: each client chooses."`
	LiteParent       *string            `json:"lite_parent,omitempty" doc:"The topic whose lite topics it consumes."`
	Exclusive        *bool              `json:"exclusive,omitempty" doc:"Give each lite topic one consumer at a time."`
	LiteQuota        *uint32            `json:"lite_quota,omitempty" minimum:"1" doc:"The most lite topics for one consumer. At first 2000."`
}

func (s GroupSettings) request(name string) *apipb.GroupRequest {
	return &apipb.GroupRequest{Name: name, Topics: s.Topics, Config: &apipb.GroupConfig{
		MaxAttempts: s.MaxAttempts, BackoffMs: views.Each(s.Backoff, func(step positiveDuration) int64 { return step.or(0) }), MaxHoldMs: s.MaxHold.value,
		StartLatest: s.Start.value, Broadcast: s.Broadcast, BroadcastTimeoutMs: s.BroadcastTimeout.value, Fifo: s.Fifo, OrderBatch: s.OrderBatch,
		LiteParent: s.LiteParent, Exclusive: s.Exclusive, LiteQuota: s.LiteQuota,
	}}
}

type newGroup struct {
	Name string `json:"name" example:"billing"`
	GroupSettings
}

type updateGroupRequest struct {
	GroupPath
	Body GroupSettings
}

type resetRequest struct {
	GroupPath
	Body struct {
		Topic    string    `json:"topic" example:"orders"`
		To       position  `json:"to" doc:"earliest, latest, or the time from which messages are delivered."`
		ClientID narrowing `json:"client_id,omitzero" doc:"Move only this client of a broadcast group."`
	}
}

type forgetRequest struct {
	GroupPath
	Body struct {
		Topic    narrowing `json:"topic,omitzero" doc:"The topic to leave."`
		ClientID narrowing `json:"client_id,omitzero" doc:"Only this client of a broadcast group. Without topic, the client leaves the group."`
	}
}

type forgotten struct {
	Name      string `json:"name"`
	Topic     string `json:"topic,omitempty"`
	ClientID  string `json:"client_id,omitempty"`
	Forgotten bool   `json:"forgotten"`
}

func groupRoutes(r *router) {
	add(r, route{id: "list-groups", pattern: "GET /v1/groups", summary: "List the groups with their backlogs, sorted, filtered and with totals"}, listGroups)
	add(r, route{id: "create-group", pattern: "POST /v1/groups", summary: "Create a consumer group", status: http.StatusCreated},
		func(c *call, in *struct{ Body newGroup }) (views.Group, error) {
			return viewed(views.NewGroup)(c.admin.CreateGroup(c, in.Body.request(in.Body.Name)))
		})
	add(r, route{id: "get-group", pattern: "GET /v1/groups/{group}", summary: "Show a group's settings, clients and progress in each topic"},
		func(c *call, in *GroupPath) (views.GroupDetail, error) {
			return viewed(views.NewGroupDetail)(c.admin.DescribeGroup(c, &apipb.Name{Name: in.Group}))
		})
	add(r, route{id: "update-group", pattern: "PATCH /v1/groups/{group}", summary: "Change the given settings of a group, and keep the rest"},
		func(c *call, in *updateGroupRequest) (views.Group, error) {
			return viewed(views.NewGroup)(c.admin.UpdateGroup(c, in.Body.request(in.Group)))
		})
	add(r, route{id: "delete-group", pattern: "DELETE /v1/groups/{group}", summary: "Delete a group with its progress and dead letters"},
		func(c *call, in *GroupPath) (deleted, error) {
			_, err := c.admin.DeleteGroup(c, &apipb.Name{Name: in.Group})
			return deleted{Name: in.Group, Deleted: true}, err
		})
	add(r, route{
		id: "reset-group", pattern: "POST /v1/groups/{group}/reset", summary: "Move a group's place in a topic, to replay or to skip",
		description: "The group gets everything from there on, acked or not, and nothing before. Its leases in the topic end.", timeout: scanTimeout,
	}, func(c *call, in *resetRequest) (views.Reset, error) {
		request := &apipb.ResetRequest{Group: in.Group, Topic: in.Body.Topic, FromMs: *in.Body.To.value, ClientId: in.Body.ClientID.or("")}
		progress, err := viewed(views.NewProgress)(c.admin.ResetGroup(c, request))
		return views.Reset{Name: in.Group, Progress: progress}, err
	})
	add(r, route{id: "forget", pattern: "POST /v1/groups/{group}/forget", summary: "Stop a group reading a topic, and give up what it has not finished there"}, forget)
}

func forget(c *call, in *forgetRequest) (_ forgotten, err error) {
	result := forgotten{Name: in.Group, Topic: in.Body.Topic.or(""), ClientID: in.Body.ClientID.or(""), Forgotten: true}
	switch {
	case result.Topic != "":
		_, err = c.admin.ForgetTopic(c, &apipb.ForgetRequest{Group: in.Group, Topic: result.Topic, ClientId: result.ClientID})
	case result.ClientID != "":
		_, err = c.admin.LeaveGroup(c, &apipb.LeaveRequest{Group: in.Group, ClientId: result.ClientID})
	default:
		err = badRequest("say what to forget: give topic, client_id or both")
	}
	return result, err
}
