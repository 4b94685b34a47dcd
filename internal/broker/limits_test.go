package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestEachLimitOfACallPassesAndOneMoreFails(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	b, ctx := brokerOf(n), c.Context()
	// Each receive finds a message, so none waits.
	n.Send("t", nodetest.Messages("m", 10)...)
	receive := func(change func(*poll)) error {
		request := pollOf("", 0)
		request.MaxMessages = 1
		change(request)
		return errorOf(b.Receive(ctx, request))
	}
	subscribe := func(action apipb.LiteAction, count int, start *apipb.LiteStart) error {
		return errorOf(b.SyncLite(ctx, &apipb.SyncLiteRequest{
			Topic: "chats", Group: "agents", ClientId: "c", Action: action, LiteTopics: slices.Repeat([]string{"a"}, count), Start: start,
		}))
	}
	ms := func(duration time.Duration) int { return int(duration.Milliseconds()) }
	maxDelay := must(b.GetSettings(ctx, &apipb.Empty{}))(t).GetMaxDelayMs()

	for name, test := range map[string]struct {
		limit int
		code  apipb.Code
		call  func(int) error
	}{
		"attempt id": {limits.AttemptIDBytes, apipb.Code_BAD_REQUEST, func(n int) error {
			return receive(func(p *poll) { p.AttemptId = strings.Repeat("x", n) })
		}},
		"shortest invisible time": {-ms(limits.ShortestInvisible), apipb.Code_ILLEGAL_INVISIBLE_TIME, func(n int) error {
			return receive(func(p *poll) { p.InvisibleMs = int64(-n) })
		}},
		"longest invisible time": {ms(limits.LongestInvisible), apipb.Code_ILLEGAL_INVISIBLE_TIME, func(n int) error {
			return receive(func(p *poll) { p.InvisibleMs = int64(n) })
		}},
		"long poll": {ms(limits.LongestPoll), apipb.Code_ILLEGAL_POLLING_TIME, func(n int) error {
			return receive(func(p *poll) { p.WaitMs = int64(n) })
		}},
		"delay": {int(maxDelay), apipb.Code_ILLEGAL_DELIVERY_TIME, func(n int) error {
			return errorOf(b.Send(ctx, &apipb.SendRequest{Topic: "t", Messages: []*message{{Id: fmt.Sprint(n), Body: []byte("x"), DelayMs: new(int64(n))}}}))
		}},
		"ack": {limits.Batch, apipb.Code_REQUEST_TOO_LARGE, func(n int) error {
			return errorOf(b.Ack(ctx, &apipb.AckRequest{Topic: "t", Group: "g", Handles: make([]string, n)}))
		}},
		"cancel": {limits.Batch, apipb.Code_REQUEST_TOO_LARGE, func(n int) error {
			return errorOf(b.CancelTimers(ctx, &apipb.CancelRequest{Topic: "t", Handles: slices.Repeat([]string{"key:k"}, n)}))
		}},
		"redrive": {limits.Batch, apipb.Code_REQUEST_TOO_LARGE, func(count int) error {
			_, _ = b.CreateGroup(ctx, &apipb.GroupRequest{Name: "fragile"}) // The second time it exists.
			return errorOf(b.RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: "fragile", MessageIds: slices.Repeat([]string{"m"}, count)}))
		}},
		"subscribe with an offset": {limits.Batch, apipb.Code_REQUEST_TOO_LARGE, func(n int) error {
			return subscribe(apipb.LiteAction_LITE_ACTION_ADD, n, &apipb.LiteStart{Place: &apipb.LiteStart_Tail{}})
		}},
		"full sync": {limits.LiteQuota, apipb.Code_LITE_QUOTA_EXCEEDED, func(n int) error {
			return subscribe(apipb.LiteAction_LITE_ACTION_REPLACE, n, nil)
		}},
	} {
		if err := test.call(test.limit); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		expectCode(t, name+" past the limit", test.call(test.limit+1), test.code)
	}
}

func TestAReceiveEndsAtItsCountOrItsSize(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	take := func(topic string) int {
		request := pollOf("", 0)
		request.Topic, request.MaxMessages = topic, 2*limits.Batch
		return len(must(n.Admin().Receive(c.Context(), request))(t).Deliveries)
	}
	for batch := range slices.Chunk(nodetest.Messages("m", limits.Batch+1), limits.Batch) {
		n.Send("many", batch...)
	}
	expectEqual(t, "the first receive of many", take("many"), limits.Batch)
	expectEqual(t, "the second", take("many"), 1)

	const envelope = 1 << 10
	for i := range 5 {
		n.Send("large", &message{Id: fmt.Sprint(i), Body: make([]byte, limits.ReplyBytes/4-envelope)})
	}
	expectEqual(t, "the first receive of large ones", take("large"), 4)
	expectEqual(t, "the second", take("large"), 1)
}
