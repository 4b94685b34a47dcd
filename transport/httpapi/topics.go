package httpapi

import (
	"net/http"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// TopicPath is the parameter of a route under one topic.
type TopicPath struct {
	Topic string `path:"topic" example:"orders"`
}

// TopicSettings are the flags of `ferry topic create`.
type TopicSettings struct {
	Type        topicType `json:"type,omitzero" doc:"The messages that it takes. At first mixed."`
	Retention   retention `json:"retention,omitzero" doc:"How long a message is kept once visible, or forever. At first 72h."`
	MaxBytes    size      `json:"max_bytes,omitzero" doc:"The most that is kept. At first 0, for no limit."`
	KeepUnacked *bool     `json:"keep_unacked,omitempty" doc:"Keep what any group has not finished past the retention. At first true."`
	LiteIdle    duration  `json:"lite_idle,omitzero" doc:"Delete a lite topic this long after its last send. At first 0s, for the retention."`
	Queues      *uint32   `json:"queues,omitempty" minimum:"1" maximum:"1000" doc:"How many queues classic clients see. At first 16."`
	Shards      uint32    `json:"shards,omitempty" minimum:"1" maximum:"64" doc:"Spread a new topic over this many shards, those with the most room. It cannot be changed."`
	Shard       *uint32   `json:"shard,omitempty" maximum:"63" doc:"Keep a new topic on the shard with this id. It cannot be changed."`
}

func (s TopicSettings) request(name string) *apipb.TopicRequest {
	return &apipb.TopicRequest{Name: name, Shards: s.Shards, Shard: s.Shard, Config: &apipb.TopicConfig{
		Type: s.Type.value, RetentionMs: s.Retention.value, MaxBytes: s.MaxBytes.value, KeepUnacked: s.KeepUnacked, LiteIdleMs: s.LiteIdle.value, Queues: s.Queues,
	}}
}

type newTopic struct {
	Name string `json:"name" example:"orders"`
	TopicSettings
}

type updateTopicRequest struct {
	TopicPath
	Body TopicSettings
}

type deleted struct {
	Name    string `json:"name"`
	Topic   string `json:"topic,omitempty" doc:"For a lite topic."`
	Deleted bool   `json:"deleted"`
}

func topicRoutes(r *router) {
	add(r, route{id: "list-topics", pattern: "GET /v1/topics", summary: "List the topics, sorted, filtered and with totals"}, listTopics)
	add(r, route{id: "create-topic", pattern: "POST /v1/topics", summary: "Create a topic", status: http.StatusCreated},
		func(c *call, in *struct{ Body newTopic }) (views.Topic, error) {
			return viewed(views.NewTopic)(c.admin.CreateTopic(c, in.Body.request(in.Body.Name)))
		})
	add(r, route{id: "get-topic", pattern: "GET /v1/topics/{topic}", summary: "Show a topic's settings, contents and readers"},
		func(c *call, in *TopicPath) (views.Topic, error) {
			return viewed(views.NewTopic)(c.admin.DescribeTopic(c, &apipb.Name{Name: in.Topic}))
		})
	add(r, route{id: "update-topic", pattern: "PATCH /v1/topics/{topic}", summary: "Change the given settings of a topic, and keep the rest"},
		func(c *call, in *updateTopicRequest) (views.Topic, error) {
			return viewed(views.NewTopic)(c.admin.UpdateTopic(c, in.Body.request(in.Topic)))
		})
	add(r, route{id: "delete-topic", pattern: "DELETE /v1/topics/{topic}", summary: "Delete a topic with its messages and timers"},
		func(c *call, in *TopicPath) (deleted, error) {
			_, err := c.admin.DeleteTopic(c, &apipb.Name{Name: in.Topic})
			return deleted{Name: in.Topic, Deleted: true}, err
		})
}
