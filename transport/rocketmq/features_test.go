package rocketmq_test

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// TestLongFeatures takes each through a follower, from the protocol to the replicas.
func TestLongFeatures(t *testing.T) {
	cluster := nodetest.Start(t, 3)
	for name, run := range map[string]func(stage){
		"check-back": checkBackToAnother, "check-back-without-settings": checkBackWithoutSettings, "eviction": eviction, "lite-offsets": liteOffsets,
		"attempt-id": attemptID, "suspend": suspend, "forward-twice": forwardTwice, "priority": priority, "sql": sqlFilter,
	} {
		t.Run(name, func(t *testing.T) { run(stage{cluster, t, name}) })
	}
	// This one leaves a node down.
	t.Run("push-lease", func(t *testing.T) { pushLease(stage{cluster, t, "push-lease"}) })
	cluster.Verify()
}

// answerCheck commits the transaction that a stream is asked about next.
func answerCheck(s stage, stream telemetry, sent *rmqpb.SendResultEntry) {
	s.t.Helper()
	asked := stream.next().GetRecoverOrphanedTransactionCommand()
	half := asked.GetMessage()
	if asked.GetTransactionId() != sent.TransactionId || half.GetTopic().GetName() != s.topic || string(half.Body) != "body" ||
		half.SystemProperties.MessageId != sent.MessageId || half.SystemProperties.GetBodyDigest().GetChecksum() == "" {
		s.t.Fatalf("asked %v about %v", asked, sent)
	}
	stream.caller.receive(poll(s.topic, 0))
	stream.caller.end(ok, s.topic, asked.TransactionId, rmqpb.TransactionResolution_COMMIT)
	stream.caller.receive(poll(s.topic, 0), sent.MessageId)
}

// The sender has no stream, so another producer of the topic is asked.
func checkBackToAnother(s stage) {
	stream := s.client(s.Follower(), "JAVA", "other").start(s.producing())
	answerCheck(s, stream, s.client(s.Leader(), "JAVA", "sender").send(ok, s.half("a", time.Millisecond))[0])
}

func checkBackWithoutSettings(s stage) {
	python := s.client(s.Follower(), "PYTHON", "sender")
	stream := python.open()
	answerCheck(s, stream, python.send(ok, s.half("a", time.Millisecond))[0])
}

func eviction(s stage) {
	s.create(apipb.TopicType_TOPIC_TYPE_LITE)
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{Exclusive: new(true)})
	loser, winner := s.client(s.Follower(), "GOLANG", "loser"), s.client(s.Leader(), "GOLANG", "winner")
	stream := loser.start(s.consuming(rmqpb.ClientType_LITE_PUSH_CONSUMER))
	expectNotice := func() {
		s.t.Helper()
		if notice := stream.next(); notice.GetNotifyUnsubscribeLiteCommand().GetLiteTopic() != "chat" {
			s.t.Fatalf("got %v, want an eviction", notice)
		}
	}
	loser.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "chat")
	winner.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "chat")
	expectNotice()
	// Rust ignores the notice, and goes on listing the name.
	loser.sync(s.topic, rmqpb.LiteSubscriptionAction_COMPLETE_ADD, nil, "chat")
	expectNotice()
	winner.send(ok, s.inLite("a", "chat"))
	loser.receive(s.push(0))
	winner.receive(s.push(0), "a")
}

func liteOffsets(s stage) {
	s.create(apipb.TopicType_TOPIC_TYPE_LITE)
	c := s.client(s.Follower(), "JAVA", "c")
	c.send(ok, s.inLite("0", "chat"), s.inLite("1", "chat"), s.inLite("2", "chat"), s.inLite("3", "chat"))
	policy := func(p rmqpb.OffsetOption_Policy) *rmqpb.OffsetOption {
		return &rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Policy_{Policy: p}}
	}
	for _, step := range []struct {
		option *rmqpb.OffsetOption
		next   []string
	}{
		{&rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Offset{Offset: 1}}, []string{"1"}},
		{policy(rmqpb.OffsetOption_LAST), []string{"2"}},
		{policy(rmqpb.OffsetOption_MIN), []string{"0"}},
		{policy(rmqpb.OffsetOption_MAX), nil},
		{&rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_TailN{TailN: 2}}, []string{"2"}},
		{&rmqpb.OffsetOption{OffsetType: &rmqpb.OffsetOption_Timestamp{Timestamp: 1}}, []string{"0"}},
	} {
		s.t.Log(step.option)
		c.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, step.option, "chat")
		for _, received := range c.receive(poll(s.topic, 0), step.next...) {
			c.ack(ok, s.topic, s.topic, handleOf(received))
		}
		c.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_REMOVE, nil, "chat")
		c.receive(poll(s.topic, 0))
	}
}

func attemptID(s stage) {
	c, request := s.client(s.Follower(), "JAVA", "c"), s.push(0)
	c.send(ok, s.inGroup("a", "key"), s.inGroup("b", "key"))
	request.AttemptId = new("first")
	lost := c.receive(request, "a")[0]
	s.client(s.Follower(), "JAVA", "another").receive(request)
	again := s.client(s.Leader(), "JAVA", "c").receive(request, "a")[0]
	s.expectAttempt(again, 1)
	request.AttemptId = new("second")
	c.receive(request)
	// Java repeats the id of an empty poll too.
	c.ack(ok, s.topic, s.topic, handleOf(lost))
	c.receive(request, "b")
}

func suspend(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(2))})
	c := s.client(s.Follower(), "JAVA", "c")
	c.send(ok, message(s.topic, "a"))
	received := c.receive(poll(s.topic, 0), "a")[0]
	for range 3 {
		c.suspend(s.topic, handleOf(received), 0)
		received = c.receive(poll(s.topic, longPoll), "a")[0]
		s.expectAttempt(received, 1)
	}
	c.change(ok, s.topic, s.topic, handleOf(received), 0)
	s.expectAttempt(c.receive(poll(s.topic, longPoll), "a")[0], 2)
}

func forwardTwice(s stage) {
	c := s.client(s.Follower(), "JAVA", "c")
	c.send(ok, s.inGroup("a", "key"), s.inGroup("b", "key"))
	handle := handleOf(c.receive(s.push(0), "a")[0])
	c.forward(s.topic, handle)
	next := handleOf(c.receive(s.push(0), "b")[0])
	c.forward(s.topic, handle)
	c.forward(s.topic, next[:len(next)-1])
	c.ack(ok, s.topic, s.topic, next)
	c.forward(s.topic, next)

	dead := poll(limits.DeadLetterPrefix+s.topic, 0)
	dead.Group = named(s.topic + "-undertaker")
	if origin := c.receive(dead, "a")[0].SystemProperties.DeadLetterQueue; origin.GetTopic() != s.topic || origin.GetMessageId() != "a" {
		s.t.Errorf("the dead letter is from %v", origin)
	}
}

func priority(s stage) {
	s.create(apipb.TopicType_TOPIC_TYPE_PRIORITY)
	node := s.client(s.Follower(), "HTTP", "p")
	at := func(id string, level int32, label rmqpb.MessageType) *rmqpb.Message {
		sent := message(s.topic, id)
		sent.SystemProperties.Priority, sent.SystemProperties.MessageType = &level, label
		return sent
	}
	const labelled = rmqpb.MessageType_PRIORITY
	node.send(ok, at("node's 0", 0, rmqpb.MessageType_NORMAL), at("0", 0, labelled), at("5", 5, labelled), at("9", 9, labelled))
	node.send(rmqpb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, message(s.topic, "none"))
	node.receive(poll(s.topic, 0), "9", "5", "node's 0", "0")
}

func sqlFilter(s stage) {
	c, request := s.client(s.Follower(), "JAVA", "c"), poll(s.topic, 0)
	for _, total := range []string{"9", "10", "many", "1e3"} {
		sent := message(s.topic, total)
		sent.UserProperties, sent.SystemProperties.Tag = map[string]string{"total": total}, new("paid")
		c.send(ok, sent)
	}
	request.FilterExpression = &rmqpb.FilterExpression{Type: rmqpb.FilterType_SQL, Expression: "total >"}
	expectIDs(s.t, c.startReceive(rmqpb.Code_ILLEGAL_FILTER_EXPRESSION, request)())
	request.FilterExpression.Expression = "TAGS = 'paid' AND NOT total < 10"
	c.receive(request, "10", "1e3")
}

func pushLease(s stage) {
	survivor := s.Follower()
	holder, rival := s.client(survivor, "JAVA", "holder"), s.client(survivor, "JAVA", "rival")
	stream := holder.start(s.consuming(rmqpb.ClientType_PUSH_CONSUMER))
	holder.send(ok, message(s.topic, "acked"), message(s.topic, "abandoned"))
	held := holder.receive(s.push(0), "acked", "abandoned")
	s.awaitRenewal(holder, "abandoned")
	s.Advance(5 * time.Minute)
	rival.receive(s.push(0))

	s.Leader().Crash()
	s.Leader()
	s.Advance(5 * time.Minute)
	rival.receive(s.push(0))
	holder.ack(ok, s.topic, s.topic, handleOf(held[0]))

	// Silence alone would release it only after 40 s.
	stream.cut()
	rival.receive(s.push(30*time.Second), "abandoned")
}
