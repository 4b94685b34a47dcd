package server_test

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The kinds of state in a specimen that feature level 3 brought.

func (s sampler) sendAs(client, id, body string) (*apipb.SendResponse, error) {
	return s.n.Admin().Send(s.c.Context(), &apipb.SendRequest{
		Topic: s.name("ids"), ClientId: client, Messages: []*apipb.Message{{Id: id, Body: []byte(body)}},
	})
}

func (s sampler) pollTag(tag string) []*apipb.Delivery {
	return s.n.Receive(&apipb.ReceiveRequest{
		Topic: s.name("tagged"), Group: s.name("pickers"), TagFilter: tag, MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds(),
	})
}

func (s sampler) listen(client string) []*apipb.Delivery {
	return s.n.Receive(&apipb.ReceiveRequest{
		Topic: s.name("news"), Group: s.name("everyone"), ClientId: client, MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds(),
	})
}

func (s sampler) stored(topic string) uint64 {
	described := s.n.Topic(s.name(topic))
	return described.NextOffset - described.FirstOffset - described.Gaps
}

func (s sampler) makeLevelThree() {
	ctx := s.c.Context()
	s.CollidingID = fmt.Sprintf("01%032X", 1)
	s.must(s.sendAs("a", s.CollidingID, "same"))
	s.must(s.sendAs("b", s.CollidingID, "same"))
	s.must(s.sendAs("a", "chosen", "first"))

	s.pollTag("refunded")
	s.send("tagged", "refunded", &apipb.Message{Tag: "refunded"})
	s.send("tagged", "paid", &apipb.Message{Tag: "paid"})
	s.n.Ack(s.name("pickers"), s.pollTag("paid")...)

	s.n.CreateGroup(s.name("everyone"), &apipb.GroupConfig{Broadcast: new(true), BroadcastTimeoutMs: new(24 * time.Hour.Milliseconds())})
	s.send("news", "old", &apipb.Message{})
	s.listen("quick")
	s.listen("slow")
	s.send("news", "new", &apipb.Message{})
	s.n.Ack(s.name("everyone"), s.listen("quick")...)

	s.must(s.n.Admin().CreateTopic(ctx, &apipb.TopicRequest{Name: s.name("brief"), Config: &apipb.TopicConfig{RetentionMs: new(int64(1000))}}))
	s.must(s.n.Admin().CreateGroup(ctx, &apipb.GroupRequest{
		Name: s.name("tied"), Topics: []string{s.name("brief"), s.name("ids")}, Config: &apipb.GroupConfig{MaxHoldMs: new(time.Hour.Milliseconds())},
	}))
	s.send("brief", "unfinished", &apipb.Message{})
	s.send("brief", "finished", &apipb.Message{})
	s.n.Ack(s.name("tied"), s.take("brief", "tied", 2)[1])
	s.c.Eventually(func() error {
		if left := s.stored("brief"); left != 1 {
			return fmt.Errorf("retention has left %d messages", left)
		}
		return nil
	})
}

func (s sampler) checkLevelThree() {
	if s.CollidingID == "" {
		return
	}
	for offset, client := range []string{"a", "b"} {
		sent, err := s.sendAs(client, s.CollidingID, "same")
		s.must(nil, err)
		s.want("a repeat by client "+client, []any{sent.Receipts[0].Duplicate, sent.Receipts[0].GetOffset()}, []any{true, offset})
	}
	_, err := s.sendAs("a", "chosen", "second")
	s.want("another message with a used id", fault.CodeOf(err), apipb.Code_ALREADY_EXISTS)

	s.want("what is left for one filter", nodetest.Bodies(s.pollTag("paid")), []string{})
	s.want("what waits for the other", nodetest.Bodies(s.pollTag("refunded")), []string{"refunded"})

	s.want("what a broadcast client has yet to get", nodetest.Bodies(s.listen("slow")), []string{"new"})
	s.want("what one has that acked it", nodetest.Bodies(s.listen("quick")), []string{})

	tied := s.n.Group(s.name("tied"))
	s.want("max-hold", tied.Config.GetMaxHoldMs(), time.Hour.Milliseconds())
	s.want("the backlog of a group, with a topic that it has not polled", tied.Backlog, 4)
	s.want("what is kept past its retention", s.poll("brief", "latecomers", ""), []string{"unfinished#1"})
}
