package httpapi

import (
	"context"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/lookup"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

type searchRequest struct {
	ID    string `query:"id" doc:"A message id. Give this, or key."`
	Key   string `query:"key" doc:"A key that the messages were sent with."`
	Topic string `query:"topic" doc:"Look only in this topic, and at the dead letters that came from it."`
	Paging
	Preview
}

type foundList struct {
	Messages lazyList[views.Found] `json:"messages"`
	MemoryMs int64                 `json:"memory_ms" doc:"For how long a cancelled timer, a rolled-back transaction or a deleted dead letter is still found."`
	More
}

type skipRequest struct {
	GroupPath
	Body struct {
		MessageID   string    `json:"message_id"`
		Topic       narrowing `json:"topic,omitzero" doc:"Look only in this topic."`
		ClientID    narrowing `json:"client_id,omitzero" doc:"Skip it only for this client of a broadcast group."`
		Offset      *int64    `json:"offset,omitempty" doc:"Which message, if clients gave the id to several."`
		TopicOffset *uint64   `json:"topic_offset,omitempty" doc:"With topic, to skip only one copy: a topic_offset or a blocked_by_offset from /v1/messages."`
		Shard       *uint32   `json:"shard,omitempty" doc:"Look only on this shard."`
	}
}

func lookupRoutes(r *router) {
	add(r, route{
		id: "find-messages", pattern: "GET /v1/messages", summary: "Find out what became of the messages with an id or a key", timeout: scanTimeout,
		description: "Newest first, each with its state and history in every group that reads it. If nothing matches, spaces around the id or key are ignored. Looking changes nothing.",
	}, findMessages)
	add(r, route{
		id: "skip-message", pattern: "POST /v1/groups/{group}/skip", summary: "Dead-letter a message that a group is stuck on", timeout: scanTimeout,
		description: "Other groups keep the message. It is safe to repeat, and a redrive brings the message back.",
	}, skipMessage)
}

func findMessages(c *call, in *searchRequest) (list foundList, _ error) {
	if (in.ID == "") == (in.Key == "") {
		return list, badRequest("say what to look for: give id or key")
	}
	page, err := lookup.Search(c, holdingAdmin{c.admin, c}, &apipb.FindRequest{MessageId: in.ID, Key: in.Key, Topic: in.Topic, Page: in.Page, Limit: in.Limit})
	if err != nil {
		return list, err
	}
	list.NextPage, list.MemoryMs = page.Next, page.MemoryMs
	list.Messages, err = lazily(c, page.Messages, func(all lookup.Copies) *apipb.Delivery { return all.Primary().Delivery },
		func(all lookup.Copies) views.Found { return all.Preview(int(in.MaxBody)) })
	return list, err
}

func skipMessage(c *call, in *skipRequest) (views.Skipped, error) {
	body := &in.Body
	stuck := lookup.Stuck{ID: body.MessageID, Group: in.Group, Topic: body.Topic.or(""), ClientID: body.ClientID.or(""), Offset: body.Offset, Shard: body.Shard}
	switch {
	case body.TopicOffset == nil:
		return lookup.Skip(c, holdingAdmin{c.admin, c}, stuck)
	case stuck.Topic == "" || stuck.Offset != nil:
		return views.Skipped{}, badRequest("topic_offset goes with topic, and without offset")
	}
	return lookup.SkipCopy(c, holdingAdmin{c.admin, c}, stuck, *body.TopicOffset)
}

// holdingAdmin counts the pages that a search keeps.
type holdingAdmin struct {
	apipb.AdminClient
	call *call
}

func (a holdingAdmin) FindMessages(ctx context.Context, request *apipb.FindRequest, _ ...grpc.CallOption) (*apipb.FoundList, error) {
	page, err := a.AdminClient.FindMessages(ctx, request)
	a.call.hold(page)
	return page, err
}
