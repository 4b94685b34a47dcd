package httpapi

import (
	"context"
	"strconv"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/lookup"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// searchBytes is how much one search reads on to complete its messages.
const searchBytes = 2 * limits.ReplyBytes

type searchRequest struct {
	ID    string `query:"id" doc:"A message id. Give this, or topic and key."`
	Topic string `query:"topic"`
	Key   string `query:"key" doc:"A key that the messages were sent with."`
	Page  string `query:"page" doc:"The last reply's next_page."`
	Preview
}

func (s *searchRequest) find() (*apipb.FindRequest, error) {
	if (s.ID == "") == (s.Key == "") || s.Key != "" && s.Topic == "" {
		return nil, badRequest("say what to look for: give id, or else topic and key")
	}
	return &apipb.FindRequest{MessageId: s.ID, Topic: s.Topic, Key: s.Key, Page: s.Page}, nil
}

type foundList struct {
	Messages lazyList[views.Found] `json:"messages"`
	More
}

// storedCopy is a message's original, one of its dead letters, or a copy that a redrive made.
type storedCopy struct {
	views.Found
	TopicOffset      *uint64 `json:"topic_offset" doc:"Its offset in the topic, even if it is in a lite topic."`
	Twin             string  `json:"twin" doc:"The same for all copies of one message. It tells apart messages that share an id."`
	BornHost         string  `json:"born_host"`
	RedrivenTo       string  `json:"redriven_to" doc:"The one group that a redriven copy is for."`
	RedrivenToClient string  `json:"redriven_to_client"`
	OriginOffset     uint64  `json:"origin_offset" doc:"For a dead letter, as are the next two."`
	Attempts         uint32  `json:"attempts"`
	ClientID         string  `json:"client_id"`
}

type copyList struct {
	Copies lazyList[storedCopy] `json:"copies"`
	More
}

type skipRequest struct {
	GroupPath
	Body struct {
		MessageID   string    `json:"message_id"`
		Topic       narrowing `json:"topic,omitzero" doc:"Look only in this topic."`
		ClientID    narrowing `json:"client_id,omitzero" doc:"Skip it only for this client of a broadcast group."`
		Offset      *int64    `json:"offset,omitempty" doc:"Which message, if clients gave the id to several."`
		TopicOffset *uint64   `json:"topic_offset,omitempty" doc:"With topic, in place of a search: the one copy that /v1/messages/copies showed."`
	}
}

func lookupRoutes(r *router) {
	add(r, route{
		id: "find-messages", pattern: "GET /v1/messages", summary: "Find out what became of the messages with an id or a key", timeout: scanTimeout,
		description: "Newest first, each with its state in every group that reads its topic. Looking changes nothing.",
	}, findMessages)
	add(r, route{
		id: "find-copies", pattern: "GET /v1/messages/copies", summary: "List each stored copy of the messages with an id or a key", timeout: scanTimeout,
		description: "Newest first: dead letters, redriven copies and originals. One call searches one stretch of the log.",
	}, findCopies)
	add(r, route{
		id: "skip-message", pattern: "POST /v1/groups/{group}/skip", summary: "Dead-letter a message that a group is stuck on", timeout: scanTimeout,
		description: "Other groups keep the message. It is safe to repeat, and a redrive brings the message back.",
	}, skipMessage)
}

// findMessages reads on until it has a message and lacks no original, since a page may end between
// the copies of one.
func findMessages(c *call, in *searchRequest) (list foundList, _ error) {
	request, err := in.find()
	if err != nil {
		return list, err
	}
	var (
		collector lookup.Collector
		found     []lookup.Copies
	)
	for last := false; !last; {
		reply, err := (holdingAdmin{c.admin, c}).FindMessages(c, request)
		if err != nil {
			return list, err
		}
		request.Page, last = reply.NextPage, reply.NextPage == "" || c.held > searchBytes
		found = append(found, collector.Add(reply.Found, last)...)
		last = last || in.Key != "" && len(found) > 0 && collector.Complete()
	}
	list.NextPage = request.Page
	list.Messages, err = lazily(c, found, func(all lookup.Copies) *apipb.Delivery { return all[0].Delivery },
		func(all lookup.Copies) views.Found { return all.Preview(int(in.MaxBody)) })
	return list, err
}

func findCopies(c *call, in *searchRequest) (copyList, error) {
	request, err := in.find()
	if err != nil {
		return copyList{}, err
	}
	reply, err := c.admin.FindMessages(c, request)
	if err != nil {
		return copyList{}, err
	}
	copies, err := lazily(c, reply.Found, (*apipb.Found).GetDelivery, func(found *apipb.Found) storedCopy {
		origin := found.Delivery.GetOrigin()
		return storedCopy{
			Found: views.NewFound(found, found.Fates, int(in.MaxBody)), TopicOffset: found.TopicOffset, Twin: strconv.FormatUint(found.Twin, 16),
			BornHost: found.Delivery.GetMessage().GetBornHost(), RedrivenTo: found.RedrivenTo, RedrivenToClient: found.RedrivenToClient,
			OriginOffset: origin.GetOffset(), Attempts: origin.GetAttempts(), ClientID: origin.GetClientId(),
		}
	})
	return copyList{copies, More{reply.NextPage}}, err
}

func skipMessage(c *call, in *skipRequest) (views.Skipped, error) {
	body := &in.Body
	stuck := lookup.Stuck{ID: body.MessageID, Group: in.Group, Topic: body.Topic.or(""), ClientID: body.ClientID.or(""), Offset: body.Offset}
	switch {
	case body.TopicOffset == nil:
		return lookup.Skip(c, holdingAdmin{c.admin, c}, stuck)
	case stuck.Topic == "" || stuck.Offset != nil:
		return views.Skipped{}, badRequest("topic_offset goes with topic, and without offset")
	}
	_, err := c.admin.SkipMessage(c, &apipb.SkipRequest{Topic: stuck.Topic, Group: stuck.Group, ClientId: stuck.ClientID, MessageId: stuck.ID, TopicOffset: *body.TopicOffset})
	return views.Skipped{MessageID: stuck.ID, Topic: stuck.Topic, Group: stuck.Group, Skipped: true}, err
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
