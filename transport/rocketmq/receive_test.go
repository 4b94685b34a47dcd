package rocketmq

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestReceiveRequest(t *testing.T) {
	type request = rmqpb.ReceiveMessageRequest
	for _, c := range []struct {
		name      string
		change    func(*request)
		anonymous bool
		want      func(*apipb.ReceiveRequest)
		refused   rmqpb.Code
	}{
		{name: "simple", change: func(*request) {}, want: func(*apipb.ReceiveRequest) {}},
		{name: "simple needs no client id", change: func(*request) {}, anonymous: true, want: func(r *apipb.ReceiveRequest) { r.ClientId = "" }},
		{
			name: "durations round up",
			change: func(r *request) {
				r.InvisibleDuration, r.LongPollingTimeout = durationpb.New(time.Second+1), durationpb.New(1)
			},
			want: func(r *apipb.ReceiveRequest) { r.InvisibleMs, r.WaitMs = 1001, 1 },
		},
		{name: "a zero poll stays zero", change: func(r *request) { r.LongPollingTimeout = durationpb.New(0) }, want: func(r *apipb.ReceiveRequest) { r.WaitMs = 0 }},
		{name: "a poll of 90 s is cut", change: func(r *request) { r.LongPollingTimeout.Seconds = 90 }, want: func(r *apipb.ReceiveRequest) { r.WaitMs = 60_000 }},
		{name: "a negative poll is zero", change: func(r *request) { r.LongPollingTimeout.Seconds = -1 }, want: func(r *apipb.ReceiveRequest) { r.WaitMs = 0 }},
		{
			name:   "push",
			change: func(r *request) { r.AutoRenew, r.InvisibleDuration = true, nil },
			want:   func(r *apipb.ReceiveRequest) { r.Push, r.FifoPush, r.InvisibleMs = true, true, 0 },
		},
		{
			name: "tags",
			change: func(r *request) {
				r.FilterExpression = &rmqpb.FilterExpression{Type: rmqpb.FilterType_TAG, Expression: "a || b"}
			},
			want: func(r *apipb.ReceiveRequest) { r.TagFilter = "a || b" },
		},
		{
			name: "SQL",
			change: func(r *request) {
				r.FilterExpression = &rmqpb.FilterExpression{Type: rmqpb.FilterType_SQL, Expression: "a > 1"}
			},
			want: func(r *apipb.ReceiveRequest) { r.SqlFilter = new("a > 1") },
		},
		{
			name:   "empty SQL is not the empty tag filter",
			change: func(r *request) { r.FilterExpression = &rmqpb.FilterExpression{Type: rmqpb.FilterType_SQL} },
			want:   func(r *apipb.ReceiveRequest) { r.SqlFilter = new("") },
		},
		{name: "attempt id", change: func(r *request) { r.AttemptId = new("try") }, want: func(r *apipb.ReceiveRequest) { r.AttemptId = "try" }},
		{name: "unknown filter", change: func(r *request) { r.FilterExpression = &rmqpb.FilterExpression{Type: 9} }, refused: rmqpb.Code_ILLEGAL_FILTER_EXPRESSION},
		{name: "push with no client id", change: func(r *request) { r.AutoRenew = true }, anonymous: true, refused: rmqpb.Code_CLIENT_ID_REQUIRED},
		{name: "negative batch", change: func(r *request) { r.BatchSize = -1 }, refused: rmqpb.Code_BAD_REQUEST},
		{name: "endless invisible time", change: func(r *request) { r.InvisibleDuration.Seconds = math.MaxInt64 }, refused: rmqpb.Code_ILLEGAL_INVISIBLE_TIME},
	} {
		t.Run(c.name, func(t *testing.T) {
			broker, ctx := &fakeBroker{}, callContext(t, clientIDHeader, "me")
			if c.anonymous {
				ctx = callContext(t)
			}
			poll := simplePoll("orders", "billing", 5*time.Second)
			c.change(poll)
			frames, err := receiveFrames(ctx, serve(t, broker), poll)
			check(t, err)
			if len(frames) != 1 {
				t.Errorf("got %v, want a status alone", frames)
			}
			if c.want == nil {
				expectCode(t, frames[0].GetStatus(), c.refused)
				broker.expect(t)
				return
			}
			expectCode(t, frames[0].GetStatus(), rmqpb.Code_OK)
			want := &apipb.ReceiveRequest{Topic: "orders", Group: "billing", MaxMessages: 32, InvisibleMs: 3_600_000, WaitMs: 5000, ClientId: "me", MaxMessageBytes: limits.SmallFrameBytes}
			c.want(want)
			broker.expect(t, want)
		})
	}
}

func TestReceiveStream(t *testing.T) {
	broker := &fakeBroker{deliveries: []*apipb.Delivery{
		{Message: &apipb.Message{Id: "bare", Body: []byte("abc")}, StoredMs: 2000, Handle: "h0", Attempt: 1},
		{
			Message: &apipb.Message{
				Id: "full", Body: []byte("a"), Tag: "tag", Keys: []string{"key"}, Properties: map[string]string{"k": "v"},
				DueMs: new(int64(3001)), BornMs: 1000, BornHost: "host", TraceContext: "trace", Gzip: true,
			},
			Offset: 7, StoredMs: 2000, Handle: "h1", Attempt: 3, Origin: &apipb.Origin{Topic: "source"},
		},
	}}
	poll := simplePoll("orders", "billing", 0)
	topic := poll.MessageQueue.Topic
	topic.ResourceNamespace = "echoed"
	frames, err := receiveFrames(callContext(t), serve(t, broker), poll)
	check(t, err)
	if len(frames) != 4 || frames[3].GetDeliveryTimestamp() == nil {
		t.Fatalf("got %v, want a status, two messages and a time", frames)
	}
	expectCode(t, frames[0].GetStatus(), rmqpb.Code_OK)
	stored := &timestamppb.Timestamp{Seconds: 2}
	// The digests are test vectors of RFC 1321.
	expectEqual(t, frames[1].GetMessage(), &rmqpb.Message{Topic: topic, Body: []byte("abc"), SystemProperties: &rmqpb.SystemProperties{
		MessageId: "bare", MessageType: rmqpb.MessageType_NORMAL, BodyEncoding: rmqpb.Encoding_IDENTITY,
		BodyDigest:    &rmqpb.Digest{Type: rmqpb.DigestType_MD5, Checksum: "900150983CD24FB0D6963F7D28E17F72"},
		BornTimestamp: stored, StoreTimestamp: stored, InvisibleDuration: poll.InvisibleDuration,
		ReceiptHandle: new("h0"), QueueOffset: new(int64(0)), DeliveryAttempt: new(int32(1)),
	}})
	expectEqual(t, frames[2].GetMessage(), &rmqpb.Message{Topic: topic, Body: []byte("a"), UserProperties: map[string]string{"k": "v"}, SystemProperties: &rmqpb.SystemProperties{
		MessageId: "full", MessageType: rmqpb.MessageType_DELAY, BodyEncoding: rmqpb.Encoding_GZIP,
		BodyDigest: &rmqpb.Digest{Type: rmqpb.DigestType_MD5, Checksum: "0CC175B9C0F1B6A831C399E269772661"},
		Tag:        new("tag"), Keys: []string{"key"}, BornHost: "host", TraceContext: new("trace"),
		BornTimestamp: &timestamppb.Timestamp{Seconds: 1}, StoreTimestamp: stored, InvisibleDuration: poll.InvisibleDuration,
		DeliveryTimestamp: &timestamppb.Timestamp{Seconds: 3, Nanos: 1e6},
		ReceiptHandle:     new("h1"), QueueOffset: new(int64(7)), DeliveryAttempt: new(int32(3)),
		DeadLetterQueue: &rmqpb.DeadLetterQueue{Topic: "source", MessageId: "full"},
	}})
}

// C++ takes a reply with neither a message nor an error for a bad gateway, and Go takes any
// code but OK for an error. C# takes both, and PHP reads neither.
func TestAnEmptyPollGetsTheStatusThatItsLibraryExpects(t *testing.T) {
	empty, stocked := serve(t, &fakeBroker{}), serve(t, &fakeBroker{deliveries: []*apipb.Delivery{{Handle: "h"}}})
	for language, want := range map[string]rmqpb.Code{
		"CPP": rmqpb.Code_MESSAGE_NOT_FOUND, "GO": rmqpb.Code_OK, "DOTNET": rmqpb.Code_OK, "PHP": rmqpb.Code_OK, "": rmqpb.Code_OK,
	} {
		for _, push := range []bool{false, true} {
			ctx, poll := callContext(t, clientIDHeader, "me", languageHeader, language, versionHeader, "5.0.0"), simplePoll("orders", "billing", 0)
			poll.AutoRenew = push
			frames, err := receiveFrames(ctx, empty, poll)
			check(t, err)
			expectCode(t, frames[0].GetStatus(), want)
			frames, err = receiveFrames(ctx, stocked, poll)
			check(t, err)
			expectCode(t, frames[0].GetStatus(), rmqpb.Code_OK)
		}
	}
}

func TestAMessageThatIsTooLargeDoesNotFailThoseBesideIt(t *testing.T) {
	broker := &fakeBroker{deliveries: []*apipb.Delivery{{Handle: "h"}}, tooLarge: []*apipb.TooLarge{{MessageId: "large"}}}
	frames, err := receiveFrames(callContext(t), serve(t, broker), simplePoll("orders", "billing", 0))
	check(t, err)
	if expectCode(t, frames[0].GetStatus(), rmqpb.Code_OK); frames[1].GetMessage() == nil {
		t.Errorf("got %v, want the other message", frames)
	}
}

// The broker judges by the stored record, which holds at least the message.
func TestWhatADeliveryAddsFitsBesideTheLargestMessageForASmallFrame(t *testing.T) {
	text := func(bytes int) string { return strings.Repeat("x", bytes) }
	const longestHandle, latest = 256, 253402300799999
	stored := &apipb.Message{Id: text(limits.MessageIDBytes), Body: make([]byte, limits.BodyBytes/2), Tag: text(limits.PropertyBytes), Transactional: true}
	delivery := &apipb.Delivery{
		Message: stored.CloneVT(), Offset: math.MaxInt64, StoredMs: latest, Handle: text(longestHandle), Attempt: limits.Attempts,
		Origin: &apipb.Origin{Topic: text(limits.TopicNameBytes)},
	}
	delivery.Message.DueMs = new(int64(latest))
	sent := encodeDelivery(delivery, "", &rmqpb.Resource{ResourceNamespace: text(limits.NamespaceBytes), Name: text(limits.TopicNameBytes)})
	sent.SystemProperties.InvisibleDuration = durationpb.New(limits.LongestInvisible - 1)
	frame := &rmqpb.ReceiveMessageResponse{Content: &rmqpb.ReceiveMessageResponse_Message{Message: sent}}
	if added, room := frame.SizeVT()-stored.SizeVT(), 4<<20-limits.SmallFrameBytes; added > room {
		t.Errorf("a delivery adds %d bytes, and there is room for %d", added, room)
	}
}

func TestARefusedPushConsumerCannotSpin(t *testing.T) {
	client := serve(t, &fakeBroker{err: fault.New(apipb.Code_TOPIC_NOT_FOUND, "gone")})
	poll := simplePoll("orders", "billing", 0)
	poll.AutoRenew = true
	started := time.Now()
	frames, err := receiveFrames(callContext(t, clientIDHeader, "me"), client, poll)
	check(t, err)
	expectCode(t, frames[0].GetStatus(), rmqpb.Code_TOPIC_NOT_FOUND)
	if took := time.Since(started); took < refusalPause {
		t.Errorf("refused after %v, want at least %v", took, refusalPause)
	}
}

func TestARefusalStillBeatsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), refusalPause/2)
		defer cancel()
		newHandler(t.Context(), Config{}).pauseRefusal(ctx)
		synctest.Wait()
		check(t, ctx.Err())
	})
}

func TestAPollThatAStopEndsHasFoundNothing(t *testing.T) {
	client := serve(t, &fakeBroker{err: fault.New(apipb.Code_UNAVAILABLE, "stopping")})
	for _, want := range []rmqpb.Code{rmqpb.Code_HA_NOT_AVAILABLE, rmqpb.Code_OK} {
		frames, err := receiveFrames(callContext(t), client, simplePoll("orders", "billing", time.Minute))
		check(t, err)
		expectCode(t, frames[0].GetStatus(), want)
		client.service.Close()
	}
}
