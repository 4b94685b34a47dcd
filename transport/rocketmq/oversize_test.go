package rocketmq_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const tooLarge = rmqpb.Code_MESSAGE_BODY_TOO_LARGE

// These callers have gRPC's default limit, as the Rust and C# clients do, so a large frame fails the test.
func TestLongAMessageTooLargeForAClient(t *testing.T) {
	cluster := nodetest.Start(t, 3)
	for name, run := range map[string]func(stage){
		"fails-alone": failsAlone, "frees-its-key": freesItsKey, "waits-for-another": waitsForAnother,
		"fails-once-the-other-goes": failsOnceTheOtherGoes, "in-a-lite-group": failsInALiteGroup, "as-a-check": tooLargeToCheck,
		"in-a-broadcast-group": failsInABroadcastGroup, "fails-if-the-other-wants-other-tags": failsIfTheOtherWantsOtherTags,
	} {
		t.Run(name, func(t *testing.T) { run(stage{cluster, t, name}) })
	}
	if lines := cluster.Logged("problem=message_too_large language=csharp"); len(lines) != 1 || !strings.Contains(lines[0], `message \"large\" of topic`) {
		t.Errorf("the nodes logged %q, want one line that names the message", lines)
	}
	cluster.Verify()
}

func largest(sent *rmqpb.Message) *rmqpb.Message {
	sent.Body = make([]byte, limits.BodyBytes)
	return sent
}

// java can receive any message.
func (s stage) java() caller {
	c := s.client(s.Leader(), "JAVA", "java")
	conn, err := grpc.NewClient(s.Leader().Address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(limits.FrameBytes)))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	c.MessagingServiceClient = rmqpb.NewMessagingServiceClient(conn)
	return c
}

func (s stage) expectTooLarge(unable caller, request *rmqpb.ReceiveMessageRequest) {
	s.t.Helper()
	expectIDs(s.t, unable.startReceive(tooLarge, request)())
}

func (s stage) awaitDeadLetter() {
	s.t.Helper()
	s.Eventually(func() error {
		if letters := s.Leader().DeadLetters(s.topic); len(letters) != 1 || len(letters[0].Message.Body) != limits.BodyBytes {
			return fmt.Errorf("there are %d dead letters, want the large message", len(letters))
		}
		return nil
	})
}

func failsAlone(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(2))})
	node := s.Follower()
	unable, hasty := s.client(node, "DOTNET", "unable"), poll(s.topic, longPoll)
	hasty.InvisibleDuration = durationpb.New(limits.ShortestInvisible)
	unable.send(ok, message(s.topic, "before"), largest(message(s.topic, "large")))
	s.expectAttempt(unable.receive(poll(s.topic, 0), "before")[0], 1)
	s.expectTooLarge(unable, hasty)
	s.expectTooLarge(unable, hasty)
	unable.send(ok, message(s.topic, "after"))
	s.expectAttempt(unable.receive(poll(s.topic, 0), "after")[0], 1)
	s.awaitDeadLetter()
	if got := node.Metric("ferry_client_problems_total", "csharp"); got != 2 {
		s.t.Errorf("the node counted %v problems, want 2", got)
	}
}

// Node repeats an attempt id after an error, which must not bring the same failure for ever.
func freesItsKey(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(2)), BackoffMs: []int64{1}})
	unable, request := s.client(s.Follower(), "HTTP", "unable"), s.push(longPoll)
	request.AttemptId = new("same")
	unable.send(ok, largest(s.inGroup("large", "key")), s.inGroup("after", "key"))
	s.expectTooLarge(unable, request)
	s.expectTooLarge(unable, request)
	s.expectAttempt(unable.receive(request, "after")[0], 1)
	s.awaitDeadLetter()
}

func failsIfTheOtherWantsOtherTags(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	unable, red, blue := s.client(s.Leader(), "RUST", "unable"), poll(s.topic, 0), s.push(0)
	red.FilterExpression, blue.FilterExpression = &rmqpb.FilterExpression{Expression: "red"}, &rmqpb.FilterExpression{Expression: "blue"}
	s.java().receive(red)
	large := largest(message(s.topic, "large"))
	large.SystemProperties.Tag = new("blue")
	unable.send(ok, large)
	s.expectTooLarge(unable, blue)
	s.awaitDeadLetter()
}

// leftForAnother has a client meet a large message between two polls of one that can take it.
func leftForAnother(s stage) (able, unable caller) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	able, unable = s.java(), s.client(s.Follower(), "RUST", "unable")
	able.receive(poll(s.topic, 0))
	unable.send(ok, largest(s.inGroup("large", "key")), s.inGroup("behind", "key"), s.inGroup("beside", "other"))
	unable.receive(s.push(0))
	s.expectAttempt(unable.receive(s.push(0), "beside")[0], 1)
	unable.receive(s.push(0))
	return able, unable
}

func waitsForAnother(s stage) {
	able, unable := leftForAnother(s)
	large := able.receive(poll(s.topic, 0), "large")[0]
	s.expectAttempt(large, 1)
	able.ack(ok, s.topic, s.topic, handleOf(large))
	unable.receive(s.push(0), "behind")

	// From now on it is not even leased to the client that cannot take it.
	unable.send(ok, largest(message(s.topic, "next")), message(s.topic, "small"))
	unable.receive(s.push(0), "small")
	s.expectAttempt(able.receive(poll(s.topic, 0), "next")[0], 1)
}

func failsOnceTheOtherGoes(s stage) {
	able, unable := leftForAnother(s)
	able.unregister(s.topic)
	s.expectTooLarge(unable, s.push(0))
	unable.receive(s.push(longPoll), "behind")
	s.awaitDeadLetter()
}

// The other consumer never subscribes to this lite topic, so waiting for it would be for good.
func failsInALiteGroup(s stage) {
	s.create(apipb.TopicType_TOPIC_TYPE_LITE)
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	able, unable := s.java(), s.client(s.Follower(), "HTTP", "unable")
	able.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "other")
	able.receive(s.push(0))
	unable.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "chat")
	unable.send(ok, largest(s.inLite("large", "chat")), s.inLite("after", "chat"))
	s.expectTooLarge(unable, s.push(0))
	unable.receive(s.push(longPoll), "after")
	s.awaitDeadLetter()
}

func failsInABroadcastGroup(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{MaxAttempts: new(uint32(1)), Broadcast: new(true)})
	able, unable := s.java(), s.client(s.Follower(), "HTTP", "unable")
	able.receive(s.push(0))
	unable.receive(s.push(0))
	unable.send(ok, largest(s.inGroup("large", "key")), s.inGroup("after", "key"))
	s.expectTooLarge(unable, s.push(0))
	unable.receive(s.push(longPoll), "after")
	able.receive(s.push(0), "large")
	s.awaitDeadLetter()
}

func tooLargeToCheck(s stage) {
	node := s.Follower()
	s.Leader().Set(&apipb.Settings{TxnCheckEveryMs: new(int64(500))})
	unable := s.client(node, "PHP", "unable") // Each library has a log line of its own.
	stream := unable.start(s.producing())
	large := unable.send(ok, largest(s.half("large", time.Millisecond)))[0]
	answerCheck(s, stream, unable.send(ok, s.half("small", time.Millisecond))[0])
	s.Eventually(func() error {
		if len(s.Logged("the check of transaction "+large.TransactionId)) == 0 {
			return fmt.Errorf("%s has not logged why it cannot ask", node.Name)
		}
		return nil
	})
	open, err := s.Leader().Admin().ListTransactions(s.Context(), &apipb.TransactionsRequest{Topic: s.topic})
	if err != nil || len(open.Transactions) != 1 || open.Transactions[0].Checks != 0 {
		s.t.Fatalf("got %v and error %v, want the large one, with no check counted", open, err)
	}
	if asked := s.java().start(s.producing()).next().GetRecoverOrphanedTransactionCommand(); asked.GetTransactionId() != large.TransactionId {
		s.t.Fatalf("the other producer was asked about %q", asked.GetTransactionId())
	}
}
