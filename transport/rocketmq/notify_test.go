package rocketmq

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func eviction(clientID string) *apipb.Notice {
	return &apipb.Notice{ClientId: clientID, Group: "web", LiteTopic: "chat"}
}

func checkBack(clientID string) *apipb.Notice {
	return &apipb.Notice{ClientId: clientID, TransactionId: "txn", Half: &apipb.Delivery{
		Topic: "orders", StoredMs: 2000, Message: &apipb.Message{Id: "a", Body: []byte("abc"), Transactional: true},
	}}
}

func producer() *rmqpb.Settings { return producerSettings(rmqpb.Language_JAVA) }

func (n *fakeNode) expectNotify(notice *apipb.Notice, want bool) {
	n.t.Helper()
	if sent := n.Notify(n.t.Context(), notice).Sent; sent != want {
		n.t.Errorf("sending %v gave %v", notice, sent)
	}
}

func TestNoticesOnTheWire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		asked, evicted := node.start("p", producer()), node.start("c", consumerSettings(rmqpb.ClientType_LITE_PUSH_CONSUMER, "web"))
		node.expectNotify(checkBack("p"), true)
		node.expectNotify(eviction("c"), true)
		expectEqual(t, evicted.read(), &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_NotifyUnsubscribeLiteCommand{
			NotifyUnsubscribeLiteCommand: &rmqpb.NotifyUnsubscribeLiteCommand{LiteTopic: "chat"},
		}})
		command := asked.read()
		expectCode(t, command.GetStatus(), rmqpb.Code_OK)
		expectEqual(t, command.GetRecoverOrphanedTransactionCommand(), &rmqpb.RecoverOrphanedTransactionCommand{
			TransactionId: "txn",
			Message: &rmqpb.Message{Topic: resource("orders"), Body: []byte("abc"), SystemProperties: &rmqpb.SystemProperties{
				MessageId: "a", MessageType: rmqpb.MessageType_TRANSACTION, BodyEncoding: rmqpb.Encoding_IDENTITY,
				BodyDigest:    &rmqpb.Digest{Type: rmqpb.DigestType_MD5, Checksum: "900150983CD24FB0D6963F7D28E17F72"},
				BornTimestamp: timestampOf(2000), StoreTimestamp: timestampOf(2000), QueueOffset: new(int64(0)), DeliveryAttempt: new(int32(0)),
			}},
		})
	})
}

func TestANoticeGoesOnlyToItsKindOfClient(t *testing.T) {
	for name, c := range map[string]struct {
		settings       *rmqpb.Settings
		evicted, asked bool
	}{
		"producer":      {settings: producer(), asked: true},
		"lite push":     {settings: consumerSettings(rmqpb.ClientType_LITE_PUSH_CONSUMER, "web"), evicted: true},
		"lite simple":   {settings: consumerSettings(rmqpb.ClientType_LITE_SIMPLE_CONSUMER, "web"), evicted: true},
		"another group": {settings: consumerSettings(rmqpb.ClientType_LITE_PUSH_CONSUMER, "other")},
		"push":          {settings: consumerSettings(rmqpb.ClientType_PUSH_CONSUMER, "web")},
		"refused":       {settings: consumerSettings(99, "web")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode(t, &fakeBroker{})
				stream := node.open("me")
				stream.settle(c.settings)
				for notice, want := range map[*apipb.Notice]bool{eviction("me"): c.evicted, checkBack("me"): c.asked, eviction("you"): false, checkBack("you"): false} {
					node.expectNotify(notice, want)
					if got := stream.read(); (got != nil) != want {
						t.Errorf("sending %v wrote %v", notice, got)
					}
				}
				stream.drop()
				node.expectNotify(eviction("me"), false)
				node.expectNotify(checkBack("me"), false)
			})
		})
	}
}

// The Python client reopens a stream long before it repeats its Settings.
func TestAStreamWithNoSettingsIsKnownByItsClientsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		node.open("p")
		node.open("c")
		node.expectNotify(checkBack("p"), false)
		node.expectNotify(eviction("c"), false)
		node.send("p", "orders")
		_, err := node.handler.Heartbeat(incoming(t, "c"), &rmqpb.HeartbeatRequest{Group: resource("web"), ClientType: rmqpb.ClientType_LITE_PUSH_CONSUMER})
		check(t, err)
		node.expectNotify(checkBack("p"), true)
		node.expectNotify(eviction("c"), true)
	})
}

func TestANoticeTakesTheNewestStreamThatFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		older, newer := node.start("me", producer()), node.start("me", producer())
		// A Rust client's id can pass to a client of another kind.
		consumer := node.start("me", consumerSettings(rmqpb.ClientType_PUSH_CONSUMER, "web"))
		node.send("me", "orders")
		node.expectNotify(checkBack("me"), true)
		if older.read() != nil || newer.read() == nil || consumer.read() != nil {
			t.Error("the check did not go to the newer producer alone")
		}
	})
}

func TestAStuckStreamHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		stuck := node.start("stuck", producer())
		node.start("other", producer())
		node.expectNotify(checkBack("stuck"), true) // This fills the pipe.
		// One notice is taken and never written, and the next is never taken.
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), stuckAfter/2)
			deadline, _ := ctx.Deadline()
			if node.Notify(ctx, checkBack("stuck")).Sent || time.Now().After(deadline) {
				t.Error("a notice that was not written counted as sent, or outstayed its context")
			}
			cancel()
		}
		before := time.Now()
		node.expectNotify(checkBack("stuck"), false)
		node.expectNotify(checkBack("other"), true)
		if waited := time.Since(before); waited > 0 {
			t.Errorf("notices waited %v for a stream that is stuck", waited)
		}
		node.expectProducers(&apipb.ProducerQuery{Topics: []string{"orders"}, ClientIds: []string{"stuck"}}, "other [orders]")

		if first, second, third := stuck.read(), stuck.read(), stuck.read(); first == nil || second == nil || third != nil {
			t.Error("the stream should have kept the notice that it was writing, and no later one")
		}
		node.expectNotify(checkBack("stuck"), true)
	})
}

func TestANoticeIsNeverWrittenTwiceNorLostToOneBadStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		working := node.start("me", producer())
		node.start("me", producer())
		node.expectNotify(checkBack("me"), true) // This fills the newer pipe.
		node.expectNotify(checkBack("me"), false)
		if working.read() != nil {
			t.Error("a notice that one stream was still writing went on another too")
		}
		node.expectNotify(checkBack("me"), true)
		if working.read() == nil {
			t.Error("a stuck stream was not passed over")
		}

		breaking := node.start("me", producer())
		node.expectNotify(checkBack("me"), true)
		time.AfterFunc(time.Millisecond, breaking.cancel)
		node.expectNotify(checkBack("me"), true)
		if working.read() == nil {
			t.Error("a failed write counted as sent")
		}
	})
}

func (n *fakeNode) expectProducers(query *apipb.ProducerQuery, want ...string) {
	n.t.Helper()
	var got []string
	for _, found := range n.Producers(query).Producers {
		got = append(got, fmt.Sprint(found.ClientId, " ", found.Topics))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		n.t.Errorf("%v gave %q, want %q", query, got, want)
	}
}

func TestProducers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		for i := range topicProducers + 3 {
			node.start(fmt.Sprintf("p%02d", i), producer())
			node.start(fmt.Sprintf("p%02d", i), producer())
		}
		node.start("consumer", consumerSettings(rmqpb.ClientType_PUSH_CONSUMER, "web"))
		node.send("p18", "refunds")
		node.send("no stream", "refunds")
		node.broker.err = fault.New(apipb.Code_TOPIC_NOT_FOUND, "no")
		node.send("p00", "refunds")
		node.broker.err = nil

		node.transact("p17")
		seen := make(map[string]bool)
		for range 200 {
			list := node.Producers(&apipb.ProducerQuery{Topics: []string{"orders", "orders"}, ClientIds: []string{"p00"}}).Producers
			var sure []string
			for _, found := range list {
				if seen[found.ClientId] = true; !found.Unproven {
					sure = append(sure, fmt.Sprint(found.ClientId, found.Topics))
				}
			}
			if len(list) != topicProducers+2 || fmt.Sprint(sure) != "[p00[orders] p17[orders]]" {
				t.Fatalf("want the one named, the one that uses transactions and %d others, got %v", topicProducers, list)
			}
		}
		if len(seen) != topicProducers+3 {
			t.Errorf("only %d producers ever had a turn", len(seen))
		}
		node.expectProducers(&apipb.ProducerQuery{Topics: []string{"refunds"}, ClientIds: []string{"p01", "consumer", "no stream"}}, "p01 []", "p18 [refunds]")

		_, err := node.handler.NotifyClientTermination(incoming(t, "p18"), &rmqpb.NotifyClientTerminationRequest{})
		check(t, err)
		node.expectProducers(&apipb.ProducerQuery{Topics: []string{"refunds"}, ClientIds: []string{"p18"}})
	})
}

func TestTheRegistryIsBoundedAndEmptiesAgain(t *testing.T) {
	r, producing := NewStreams(), role{clientType: rmqpb.ClientType_PRODUCER}
	topics := make([]*rmqpb.Resource, streamTopics)
	for i := range topics {
		topics[i] = resource(fmt.Sprint("t", i))
	}
	var all []*clientStream
	open := func(clientID string) {
		all = append(all, newClientStream(sender{clientID: clientID}))
		r.open(all[len(all)-1])
	}
	for range clientStreams + 1 {
		open("me")
	}
	r.infer(sender{clientID: "me"}, producing, "")
	if kept := r.find("me", role.produces); len(kept) != clientStreams || kept[0] != all[clientStreams] {
		t.Errorf("one client has %d streams listed, want its newest %d", len(kept), clientStreams)
	}
	r.declare(all[1], producing, topics)
	if r.infer(sender{clientID: "me"}, producing, "extra"); len(all[1].topics) != streamTopics || len(all[2].topics) != 1 {
		t.Errorf("two streams have %d and %d topics", len(all[1].topics), len(all[2].topics))
	}
	for i := range maxStreams {
		open(fmt.Sprint(i))
		if i <= maxTopics/streamTopics {
			r.declare(all[len(all)-1], producing, topics)
		}
	}
	if r.streams != maxStreams || r.topics != maxTopics {
		t.Errorf("it holds %d streams and %d topics", r.streams, r.topics)
	}
	for _, o := range all {
		r.close(o)
	}
	if r.streams != 0 || r.topics != 0 || len(r.byClient) != 0 || len(r.byTopic) != 0 {
		t.Errorf("it still has %d streams of %d clients, and %d entries for %d topics", r.streams, len(r.byClient), r.topics, len(r.byTopic))
	}
}
