package httpapi

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

type liteTopicsRequest struct {
	TopicPath
	Match string `query:"match" doc:"Only the names that contain this, in either case."`
	Paging
}

type liteTopicList struct {
	LiteTopics []views.LiteTopic `json:"lite_topics"`
	More
}

type liteTopicPath struct {
	TopicPath
	Name string `path:"name" example:"room-42"`
}

// LiteSubscriptions are some of a client's subscriptions.
type LiteSubscriptions struct {
	Topic      string   `json:"topic" example:"orders"`
	ClientID   string   `json:"client_id"`
	LiteTopics []string `json:"lite_topics" minItems:"1"`
}

type subscribeRequest struct {
	GroupPath
	Body LiteSubscriptions
}

func liteRoutes(r *router) {
	add(r, route{id: "list-lite-topics", pattern: "GET /v1/topics/{topic}/lite-topics", summary: "List a topic's lite topics, with a row for each bound group"},
		func(c *call, in *liteTopicsRequest) (liteTopicList, error) {
			reply, err := c.admin.ListLiteTopics(c, &apipb.LiteTopicsRequest{Topic: in.Topic, Match: in.Match, Page: in.Page, Limit: in.Limit})
			return liteTopicList{views.Each(reply.GetLiteTopics(), views.NewLiteTopic), More{reply.GetNextPage()}}, err
		})
	add(r, route{id: "delete-lite-topic", pattern: "DELETE /v1/topics/{topic}/lite-topics/{name}", summary: "Delete a lite topic with its messages and offsets", traffic: true},
		func(c *call, in *liteTopicPath) (deleted, error) {
			_, err := c.admin.DeleteLiteTopic(c, &apipb.LiteTopicName{Topic: in.Topic, Name: in.Name})
			return deleted{Name: in.Name, Topic: in.Topic, Deleted: true}, err
		})
	add(r, route{
		id: "subscribe", pattern: "POST /v1/groups/{group}/subscribe", summary: "Subscribe a client to lite topics", traffic: true,
		description: "Then receive with that client_id and lite. A client that is silent for lite-subscription-timeout loses its subscriptions.",
	}, syncLite(apipb.LiteAction_LITE_ACTION_ADD))
	add(r, route{id: "unsubscribe", pattern: "POST /v1/groups/{group}/unsubscribe", summary: "End a client's subscriptions to lite topics", traffic: true},
		syncLite(apipb.LiteAction_LITE_ACTION_REMOVE))
}

func syncLite(action apipb.LiteAction) func(*call, *subscribeRequest) (done, error) {
	return func(c *call, in *subscribeRequest) (done, error) {
		return doneUnless(c.admin.SyncLite(c, &apipb.SyncLiteRequest{
			Group: in.Group, Topic: in.Body.Topic, ClientId: in.Body.ClientID, LiteTopics: in.Body.LiteTopics, Action: action,
		}))
	}
}
