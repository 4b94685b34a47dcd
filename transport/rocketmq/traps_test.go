package rocketmq_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// TestGoAndRustClients acts out, through a follower, what those two do unlike the
// others. TestLongCluster has their polls that end at the deadline with a bare OK.
func TestGoAndRustClients(t *testing.T) {
	cluster := nodetest.Start(t, 3)
	for name, run := range map[string]func(stage){
		"rust-starts-with-telemetry": rustStartsWithTelemetry,
		"rust-polls-four-times":      rustPollsFourTimes,
		"rust-sends-batches":         rustSendsBatches,
		"rust-repeats-its-id":        rustRepeatsItsID,
		"go-gives-no-poll-time":      goGivesNoPollTime,
		"go-gives-no-source":         goGivesNoSource,
		"go-holds-back-no-batch":     goHoldsBackNoBatch,
		"go-suspends-lite":           goSuspendsLite,
	} {
		t.Run(name, func(t *testing.T) { run(stage{cluster, t, name}) })
	}
}

func rustStartsWithTelemetry(s stage) {
	rust := s.client(s.Follower(), "RUST", "c")
	settings := rust.open().settle(s.consuming(rmqpb.ClientType_PUSH_CONSUMER))
	// With no list it never polls or panics, and it would poll for nothing with no size.
	if len(settings.GetBackoffPolicy().GetCustomizedBackoff().GetNext()) == 0 || settings.GetSubscription().GetReceiveBatchSize() < 1 {
		s.t.Errorf("before any route, got %v", settings)
	}
	route, err := rust.QueryRoute(rust.ctx, &rmqpb.QueryRouteRequest{Topic: named(s.topic)})
	rust.expect("route", route.GetStatus(), err, ok)
	assigned, err := rust.QueryAssignment(rust.ctx, &rmqpb.QueryAssignmentRequest{Topic: named(s.topic), Group: named(s.topic)})
	rust.expect("assignment", assigned.GetStatus(), err, ok)
	if len(route.MessageQueues) != 1 || len(assigned.Assignments) != 1 {
		s.t.Errorf("got %v and %v, want one queue", route, assigned)
	}
}

// Its polls have no attempt id, so none may pass for a repeat of another.
func rustPollsFourTimes(s stage) {
	const wait = 40 * time.Second
	rust, request := s.client(s.Follower(), "RUST", "c").within(wait), s.push(wait)
	request.BatchSize = 1
	var polls []func() []*rmqpb.Message
	for range 4 {
		polls = append(polls, rust.startReceive(ok, request))
	}
	rust.send(ok, message(s.topic, "a"), message(s.topic, "b"), message(s.topic, "c"), message(s.topic, "d"))
	var all []*rmqpb.Message
	for _, waiting := range polls {
		all = append(all, waiting()...)
	}
	slices.SortFunc(all, func(a, b *rmqpb.Message) int {
		return int(a.SystemProperties.GetQueueOffset() - b.SystemProperties.GetQueueOffset())
	})
	expectIDs(s.t, all, "a", "b", "c", "d")
	rust.receive(s.push(0))
}

func rustSendsBatches(s stage) {
	rust := s.client(s.Follower(), "RUST", "p")
	entries := rust.send(ok, s.inGroup("a", "1"), s.inGroup("b", "2"), message(s.topic, "c"))
	received := rust.receive(s.push(0), "a", "b", "c")
	ack := &rmqpb.AckMessageRequest{Topic: named(s.topic), Group: named(s.topic)}
	for i, one := range received {
		if entry := entries[i]; entry.Status.GetCode() != ok || entry.MessageId != one.SystemProperties.MessageId || entry.Offset != int64(i) {
			s.t.Errorf("entry %d is %v", i, entry)
		}
		if one.SystemProperties.BodyEncoding != rmqpb.Encoding_IDENTITY {
			s.t.Errorf("it cannot read %v", one)
		}
		ack.Entries = append(ack.Entries, &rmqpb.AckMessageEntry{ReceiptHandle: handleOf(one)})
	}
	// It repeats an ack after any refusal, and panics on an answer with no entries.
	for range 2 {
		response, err := rust.AckMessage(rust.ctx, ack)
		if rust.expect("ack", response.GetStatus(), err, ok); len(response.Entries) != len(received) {
			s.t.Errorf("got %v, want an entry for each message", response)
		}
	}
}

// A restarted client has its last process's id, and sends no request id.
func rustRepeatsItsID(s stage) {
	before := s.client(s.Follower(), "RUST", "c")
	before.start(s.consuming(rmqpb.ClientType_PUSH_CONSUMER))
	before.send(ok, message(s.topic, "a"))
	before.receive(s.push(0), "a")
	s.awaitRenewal(before, "a")
	before.unregister(s.topic)

	// Its old stream is still open, and its unregistration must not count against it now.
	after := s.client(s.Follower(), "RUST", "c")
	after.start(s.consuming(rmqpb.ClientType_PUSH_CONSUMER))
	again := after.receive(s.push(longPoll), "a")[0]
	s.awaitRenewal(after, "a")
	after.ack(ok, s.topic, s.topic, handleOf(again))
}

func goGivesNoPollTime(s stage) {
	golang, request := s.client(s.Follower(), "GOLANG", "c").within(longPoll), poll(s.topic, 0)
	request.LongPollingTimeout = nil
	waiting := golang.startReceive(ok, request)
	golang.receive(poll(s.topic, 200*time.Millisecond)) // Lets the other poll start to wait.
	golang.send(ok, message(s.topic, "a"))
	expectIDs(s.t, waiting(), "a")
}

func goGivesNoSource(s stage) {
	const commit, rollback = rmqpb.TransactionResolution_COMMIT, rmqpb.TransactionResolution_ROLLBACK
	golang := s.client(s.Follower(), "GOLANG", "p")
	kept, dropped := golang.send(ok, s.half("kept", time.Hour))[0].TransactionId, golang.send(ok, s.half("dropped", time.Hour))[0].TransactionId
	golang.end(ok, s.topic, kept, rmqpb.TransactionResolution_TRANSACTION_RESOLUTION_UNSPECIFIED)
	golang.end(rmqpb.Code_INVALID_TRANSACTION_ID, s.topic, kept[:len(kept)-1], commit)
	golang.receive(poll(s.topic, 0))
	for range 2 {
		golang.end(ok, s.topic, dropped, rollback)
		golang.end(ok, s.topic, kept, commit)
	}
	golang.end(rmqpb.Code_PRECONDITION_FAILED, s.topic, dropped, commit)
	golang.receive(poll(s.topic, 0), "kept")
}

// While it retries one message of a batch it goes on with the next, so a batch
// must not hold two of one message group.
func goHoldsBackNoBatch(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{Fifo: new(true)})
	golang := s.client(s.Follower(), "GOLANG", "c")
	for i := range 2 {
		golang.send(ok, s.inGroup(fmt.Sprint("a", i), "a"))
		golang.send(ok, s.inGroup(fmt.Sprint("b", i), "b"))
	}
	first := golang.receive(s.push(0), "a0", "b0")
	golang.receive(s.push(0))
	golang.ack(ok, s.topic, s.topic, handleOf(first[1]))
	golang.receive(s.push(0), "b1")
}

func goSuspendsLite(s stage) {
	s.create(apipb.TopicType_TOPIC_TYPE_LITE)
	golang := s.client(s.Follower(), "GOLANG", "c")
	golang.send(ok, s.inLite("a0", "a"), s.inLite("a1", "a"), s.inLite("b0", "b"))
	if !golang.open().settle(s.consuming(rmqpb.ClientType_LITE_PUSH_CONSUMER)).GetSubscription().GetFifo() {
		s.t.Error("without fifo, it acks what it should suspend")
	}
	golang.receive(s.push(0)) // It polls before it has subscribed to anything.
	golang.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "a")
	golang.suspend(s.topic, handleOf(golang.receive(s.push(0), "a0")[0]), time.Minute)

	golang.sync(s.topic, rmqpb.LiteSubscriptionAction_PARTIAL_ADD, nil, "b")
	golang.ack(ok, s.topic, s.topic, handleOf(golang.receive(s.push(0), "b0")[0]))
	s.Advance(time.Minute)
	again := golang.receive(s.push(longPoll), "a0")[0]
	s.expectAttempt(again, 1)
	// Its acks need not name the lite topic.
	golang.ack(ok, s.topic, s.topic, handleOf(again))
	golang.receive(s.push(0), "a1")
}
