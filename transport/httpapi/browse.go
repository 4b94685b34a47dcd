package httpapi

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type browseRequest struct {
	TopicPath
	From        instant     `query:"from" doc:"Only those that entered the topic at this time or later."`
	To          instant     `query:"to" doc:"Only those that entered it at this time or earlier."`
	LiteTopic   narrowing   `query:"lite_topic" doc:"Only those of this lite topic."`
	Offset      offset      `query:"offset" doc:"Only the one at this offset of the topic, or of lite_topic if that is given."`
	Shard       shardNumber `query:"shard" doc:"Only those on this shard. In a topic of several, offset needs it or lite_topic."`
	NewestFirst bool        `query:"newest_first"`
	Paging
	Preview
}

type offset = parsed[uint64, wholeOffset]

type wholeOffset struct{}

func (wholeOffset) parse(text string) (uint64, error) {
	number, err := units.ParseNumber[int64](text, 0, 1<<62)
	return uint64(number), err
}
func (wholeOffset) examples() ([]string, bool) { return []string{"0"}, false }

type shardNumber = parsed[uint32, wholeShard]

type wholeShard struct{}

func (wholeShard) parse(text string) (uint32, error) {
	return units.ParseNumber[uint32](text, 0, shardid.Limit-1)
}
func (wholeShard) examples() ([]string, bool) { return []string{"0"}, false }

type browsedList struct {
	Messages lazyList[views.Browsed] `json:"messages"`
	More
	PreviousPage string `json:"previous_page" doc:"Give it as page to go back. Empty at the start of the list."`
}

func browseRoutes(r *router) {
	add(r, route{
		id: "list-messages", pattern: "GET /v1/topics/{topic}/messages", summary: "List a topic's messages by time, with no group",
		description: "In the order in which they entered the topic, and without the copies that redrives made. Looking changes nothing.",
	}, listMessages)
}

func listMessages(c *call, in *browseRequest) (browsedList, error) {
	if err := checkRange(in.From, in.To); err != nil {
		return browsedList{}, err
	}
	page, err := c.admin.BrowseMessages(c, &apipb.BrowseRequest{
		Topic: in.Topic, FromMs: in.From.value, ToMs: in.To.value, LiteTopic: in.LiteTopic.or(""), Offset: in.Offset.value, Shard: in.Shard.value,
		NewestFirst: in.NewestFirst, Page: in.Page, Limit: in.Limit,
	})
	if err != nil {
		return browsedList{}, err
	}
	messages, err := lazily(c, page.Deliveries, itself, func(delivery *apipb.Delivery) views.Browsed {
		return views.NewBrowsedPreview(delivery, int(in.MaxBody))
	})
	return browsedList{messages, More{page.NextPage}, page.PreviousPage}, err
}
