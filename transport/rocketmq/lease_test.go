package rocketmq

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestAck(t *testing.T) {
	const ok, invalid = rmqpb.Code_OK, rmqpb.Code_INVALID_RECEIPT_HANDLE
	const down, internal = rmqpb.Code_HA_NOT_AVAILABLE, rmqpb.Code_INTERNAL_SERVER_ERROR
	acked, stale := &apipb.Fault{}, &apipb.Fault{Code: apipb.Code_INVALID_HANDLE, Message: "stale"}
	for _, c := range []struct {
		name    string
		broker  *fakeBroker
		top     rmqpb.Code
		entries [2]rmqpb.Code
	}{
		{"all acked", &fakeBroker{results: []*apipb.Fault{acked, acked}}, ok, [2]rmqpb.Code{ok, ok}},
		{"all stale", &fakeBroker{results: []*apipb.Fault{stale, stale}}, invalid, [2]rmqpb.Code{invalid, invalid}},
		{"mixed", &fakeBroker{results: []*apipb.Fault{acked, stale}}, rmqpb.Code_MULTIPLE_RESULTS, [2]rmqpb.Code{ok, invalid}},
		{"no leader", &fakeBroker{err: fault.New(apipb.Code_UNAVAILABLE, "none")}, down, [2]rmqpb.Code{down, down}},
		{"deleted topic ends retries", &fakeBroker{err: fault.New(apipb.Code_TOPIC_NOT_FOUND, "gone")}, invalid, [2]rmqpb.Code{invalid, invalid}},
		{"a missing result is no success", &fakeBroker{results: []*apipb.Fault{acked}}, internal, [2]rmqpb.Code{internal, internal}},
	} {
		t.Run(c.name, func(t *testing.T) {
			entries := []*rmqpb.AckMessageEntry{{MessageId: "a", ReceiptHandle: "ha"}, {MessageId: "b", ReceiptHandle: "hb"}}
			response, err := serve(t, c.broker).AckMessage(callContext(t),
				&rmqpb.AckMessageRequest{Topic: resource("orders"), Group: resource("billing"), Entries: entries})
			check(t, err)
			c.broker.expect(t, &apipb.AckRequest{Topic: "orders", Group: "billing", Handles: []string{"ha", "hb"}})
			expectCode(t, response.Status, c.top)
			if len(response.Entries) != 2 {
				t.Fatalf("got entries %v, want 2", response.Entries)
			}
			for i, entry := range response.Entries {
				expectCode(t, entry.Status, c.entries[i])
				if entry.MessageId != entries[i].MessageId || entry.ReceiptHandle != entries[i].ReceiptHandle {
					t.Errorf("result %v is not for %v", entry, entries[i])
				}
			}
		})
	}
}

func TestAckOfNothing(t *testing.T) {
	response, err := serve(t, &fakeBroker{}).AckMessage(callContext(t), &rmqpb.AckMessageRequest{})
	check(t, err)
	expectCode(t, response.Status, rmqpb.Code_BAD_REQUEST)
}

func TestChangeInvisibleAlwaysReturnsTheHandle(t *testing.T) {
	minute := durationpb.New(time.Minute + 1)
	for _, c := range []struct {
		name      string
		invisible *durationpb.Duration
		suspend   bool
		err       error
		want      rmqpb.Code
	}{
		{name: "changed", invisible: minute, want: rmqpb.Code_OK},
		{name: "malformed", invisible: &durationpb.Duration{Seconds: 1, Nanos: -1}, want: rmqpb.Code_ILLEGAL_INVISIBLE_TIME},
		{name: "suspend", invisible: minute, suspend: true, want: rmqpb.Code_OK},
		{name: "deleted group", invisible: minute, err: fault.New(apipb.Code_GROUP_NOT_FOUND, "gone"), want: rmqpb.Code_INVALID_RECEIPT_HANDLE},
	} {
		t.Run(c.name, func(t *testing.T) {
			broker := &fakeBroker{err: c.err}
			response, err := serve(t, broker).ChangeInvisibleDuration(callContext(t), &rmqpb.ChangeInvisibleDurationRequest{
				Topic: resource("orders"), Group: resource("billing"), ReceiptHandle: "h", InvisibleDuration: c.invisible, Suspend: &c.suspend,
			})
			check(t, err)
			expectCode(t, response.Status, c.want)
			if response.ReceiptHandle != "h" {
				t.Errorf("got handle %q, want the request's", response.ReceiptHandle)
			}
			if c.want == rmqpb.Code_OK || c.err != nil {
				broker.expect(t, &apipb.ChangeInvisibleRequest{Topic: "orders", Group: "billing", Handle: "h", InvisibleMs: 60_001, Suspend: c.suspend})
			} else {
				broker.expect(t)
			}
		})
	}
}

func TestForwardFailsOnlyIfARepeatCanHelp(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want rmqpb.Code
	}{
		"moved":         {nil, rmqpb.Code_OK},
		"forged":        {fault.New(apipb.Code_INVALID_HANDLE, "no"), rmqpb.Code_OK},
		"deleted topic": {fault.New(apipb.Code_TOPIC_NOT_FOUND, "no"), rmqpb.Code_OK},
		"deleted group": {fault.New(apipb.Code_GROUP_NOT_FOUND, "no"), rmqpb.Code_OK},
		"no leader":     {fault.New(apipb.Code_UNAVAILABLE, "no"), rmqpb.Code_HA_NOT_AVAILABLE},
	} {
		t.Run(name, func(t *testing.T) {
			broker := &fakeBroker{err: c.err}
			response, err := serve(t, broker).ForwardMessageToDeadLetterQueue(callContext(t),
				&rmqpb.ForwardMessageToDeadLetterQueueRequest{Topic: resource("orders"), Group: resource("billing"), ReceiptHandle: "h"})
			check(t, err)
			expectCode(t, response.Status, c.want)
			broker.expect(t, &apipb.DeadLetterRequest{Topic: "orders", Group: "billing", Handle: "h"})
		})
	}
}
