package rocketmq

import (
	"math"
	"slices"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestPropertiesAskForAReplaceAndAreNotKept(t *testing.T) {
	decode := func(name, value string) (*apipb.Message, error) {
		return decodeMessage(&rmqpb.Message{SystemProperties: &rmqpb.SystemProperties{}, UserProperties: map[string]string{name: value}})
	}
	if got, err := decode(limits.PropertyReplace, "True"); err != nil || !got.Replace || len(got.Properties) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := decode(limits.PropertyReplaceKey, "k"); err != nil || limits.ReplacedKey(got) != "k" || len(limits.StoredProperties(got)) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
	for _, name := range []string{limits.PropertyReplace, limits.PropertyReplaceKey} {
		if _, err := decode(name, ""); fault.CodeOf(err) != apipb.Code_ILLEGAL_PROPERTY {
			t.Errorf("an empty %s gave %v", name, err)
		}
	}
}

func TestDecodeMessage(t *testing.T) {
	type system = rmqpb.SystemProperties
	at := func(seconds int64, nanos int32) *timestamppb.Timestamp {
		return &timestamppb.Timestamp{Seconds: seconds, Nanos: nanos}
	}
	for _, c := range []struct {
		name    string
		system  *system
		want    *apipb.Message
		refused rmqpb.Code
	}{
		{
			name: "sender's fields",
			system: &system{
				MessageId: "id", Tag: new("tag"), Keys: []string{"a", "b"}, BornHost: "host", BornTimestamp: at(7, 5e6),
				TraceContext: new("trace"), BodyEncoding: rmqpb.Encoding_GZIP, MessageType: rmqpb.MessageType_NORMAL, QueueId: 9,
			},
			want: &apipb.Message{Id: "id", Tag: "tag", Keys: []string{"a", "b"}, BornHost: "host", BornMs: 7005, TraceContext: "trace", Gzip: true},
		},
		{name: "due on a millisecond", system: &system{DeliveryTimestamp: at(10, 2e6)}, want: &apipb.Message{DueMs: new(int64(10_002))}},
		{name: "due a nanosecond later", system: &system{DeliveryTimestamp: at(10, 2e6+1)}, want: &apipb.Message{DueMs: new(int64(10_003))}},
		{name: "due just before a second", system: &system{DeliveryTimestamp: at(10, 1e9-1)}, want: &apipb.Message{DueMs: new(int64(11_000))}},
		{name: "due before 1970", system: &system{DeliveryTimestamp: at(-1, 1)}, want: &apipb.Message{DueMs: new(int64(-999))}},
		{name: "due would overflow", system: &system{DeliveryTimestamp: at(math.MaxInt64, 0)}, refused: rmqpb.Code_ILLEGAL_DELIVERY_TIME},
		{name: "due would wrap to a small time", system: &system{DeliveryTimestamp: at(1<<61, 0)}, refused: rmqpb.Code_ILLEGAL_DELIVERY_TIME},
		{name: "due has negative nanos", system: &system{DeliveryTimestamp: at(1, -1)}, refused: rmqpb.Code_ILLEGAL_DELIVERY_TIME},
		{name: "born is malformed", system: &system{BornTimestamp: at(1, 1e9)}, want: &apipb.Message{}},
		{name: "no system properties", refused: rmqpb.Code_ILLEGAL_MESSAGE_ID},
		{name: "unknown encoding", system: &system{BodyEncoding: 9}, want: &apipb.Message{}},
		{name: "empty keys", system: &system{Keys: []string{"", "a", ""}}, want: &apipb.Message{Keys: []string{"a"}}},

		{name: "FIFO", system: &system{MessageType: rmqpb.MessageType_FIFO, MessageGroup: new("g")}, want: &apipb.Message{MessageGroup: "g"}},
		{name: "lite", system: &system{MessageType: rmqpb.MessageType_LITE, LiteTopic: new("l")}, want: &apipb.Message{LiteTopic: "l"}},
		{name: "transaction", system: &system{MessageType: rmqpb.MessageType_TRANSACTION}, want: &apipb.Message{Transactional: true}},
		{name: "priority 0", system: &system{MessageType: rmqpb.MessageType_PRIORITY, Priority: new(int32(0))}, want: &apipb.Message{Priority: new(int32(0))}},
		{name: "Node's priority 0", system: &system{MessageType: rmqpb.MessageType_NORMAL, Priority: new(int32(0))}, want: &apipb.Message{Priority: new(int32(0))}},
		{
			name:   "lite with priority 0",
			system: &system{MessageType: rmqpb.MessageType_LITE, LiteTopic: new("l"), Priority: new(int32(0))},
			want:   &apipb.Message{LiteTopic: "l", Priority: new(int32(0))},
		},
		{
			name:   "transaction with priority 0 and its own wait",
			system: &system{MessageType: rmqpb.MessageType_TRANSACTION, Priority: new(int32(0)), OrphanedTransactionRecoveryDuration: durationOf(1500)},
			want:   &apipb.Message{Transactional: true, Priority: new(int32(0)), CheckAfterMs: new(int64(1500))},
		},
		{name: "a wait with no transaction", system: &system{OrphanedTransactionRecoveryDuration: durationOf(1500)}, want: &apipb.Message{}},
		{
			name:   "transaction with a negative wait",
			system: &system{MessageType: rmqpb.MessageType_TRANSACTION, OrphanedTransactionRecoveryDuration: durationOf(-1)},
			want:   &apipb.Message{Transactional: true, CheckAfterMs: new(int64(0))},
		},
		{name: "normal with empty fields", system: &system{MessageType: rmqpb.MessageType_NORMAL, MessageGroup: new(""), LiteTopic: new("")}, want: &apipb.Message{}},

		{name: "FIFO with no group", system: &system{MessageType: rmqpb.MessageType_FIFO}, want: &apipb.Message{}},
		{name: "normal with a time", system: &system{MessageType: rmqpb.MessageType_NORMAL, DeliveryTimestamp: at(1, 0)}, want: &apipb.Message{DueMs: new(int64(1000))}},
		{name: "normal with a priority", system: &system{MessageType: rmqpb.MessageType_NORMAL, Priority: new(int32(10))}, want: &apipb.Message{Priority: new(int32(10))}},
		{name: "a group outranks a priority", system: &system{MessageGroup: new("g"), Priority: new(int32(1))}, want: &apipb.Message{MessageGroup: "g"}},
		{name: "so does a transaction", system: &system{MessageType: rmqpb.MessageType_TRANSACTION, Priority: new(int32(1))}, want: &apipb.Message{Transactional: true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := decodeMessage(&rmqpb.Message{SystemProperties: c.system})
			if c.want != nil {
				check(t, err)
				expectEqual(t, got, c.want)
			} else if err == nil || statusCode(err) != c.refused {
				t.Errorf("got %v and error %v, want %v", got, err, c.refused)
			}
		})
	}
}

func TestSendGivesAnEntryForEachMessage(t *testing.T) {
	broker := &fakeBroker{receipts: []*apipb.Receipt{{Offset: new(uint64(41))}, {Handle: "timer"}, {TransactionId: "txn"}}}
	first, second, third := plainMessage("orders", "a"), plainMessage("orders", "b"), plainMessage("orders", "c")
	first.UserProperties = map[string]string{"k": "v"}
	response, err := serve(t, broker).SendMessage(callContext(t, clientIDHeader, "me"), &rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{first, second, third}})
	check(t, err)
	broker.expect(t, &apipb.SendRequest{Topic: "orders", ClientId: "me", Messages: []*apipb.Message{
		{Id: "a", Body: first.Body, Properties: first.UserProperties}, {Id: "b", Body: second.Body}, {Id: "c", Body: third.Body},
	}})
	expectEqual(t, response, &rmqpb.SendMessageResponse{Status: statusOK, Entries: []*rmqpb.SendResultEntry{
		{Status: statusOK, MessageId: "a", Offset: 41},
		{Status: statusOK, MessageId: "b", Offset: -1, RecallHandle: "timer"},
		{Status: statusOK, MessageId: "c", Offset: -1, TransactionId: "txn"},
	}})
}

func TestRefusedSend(t *testing.T) {
	one := []*rmqpb.Message{plainMessage("orders", "a")}
	for _, c := range []struct {
		name     string
		messages []*rmqpb.Message
		err      error
		want     rmqpb.Code
		entries  int
	}{
		{name: "no message", want: rmqpb.Code_MESSAGE_CORRUPTED},
		{name: "two topics", messages: []*rmqpb.Message{one[0], plainMessage("other", "b")}, want: rmqpb.Code_MESSAGE_CORRUPTED, entries: 2},
		{name: "empty message", messages: []*rmqpb.Message{{}}, want: rmqpb.Code_ILLEGAL_MESSAGE_ID, entries: 1},
		{name: "too many", messages: slices.Repeat(one, limits.ClientBatch+1), want: rmqpb.Code_PAYLOAD_TOO_LARGE},
		{name: "by the broker", messages: one, err: fault.New(apipb.Code_OVERLOADED, "full"), want: rmqpb.Code_TOO_MANY_REQUESTS, entries: 1},
		{name: "no receipt", messages: one, want: rmqpb.Code_INTERNAL_SERVER_ERROR, entries: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			response, err := serve(t, &fakeBroker{err: c.err}).SendMessage(callContext(t), &rmqpb.SendMessageRequest{Messages: c.messages})
			check(t, err)
			expectCode(t, response.Status, c.want)
			if len(response.Entries) != c.entries {
				t.Errorf("got %d entries, want %d", len(response.Entries), c.entries)
			}
			for _, entry := range response.Entries {
				expectCode(t, entry.Status, c.want)
			}
		})
	}
}
