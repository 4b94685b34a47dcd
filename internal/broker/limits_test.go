package broker_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/timer"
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

func TestWhatAnOlderNodeCannotTakeWaitsForTheUpgrade(t *testing.T) {
	t.Parallel()
	level := uint32(2)
	c := nodetest.Start(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.FeatureLevel = level })
	n := c.Nodes[0]
	send := func(id string, sent *message) error {
		sent.Id, sent.Body = id, append(sent.Body, 'x')
		return errorOf(n.Admin().Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: []*message{sent}}))
	}
	receive := func(sql string) error {
		request := pollOf("", 0)
		request.SqlFilter = &sql
		return errorOf(n.Admin().Receive(c.Context(), request))
	}
	calls := map[apipb.Code]func() error{
		apipb.Code_BODY_TOO_LARGE: func() error { return send("large", &message{Body: make([]byte, limits.BodyBytes-1)}) },
		apipb.Code_ILLEGAL_KEY: func() error {
			return send("keys", &message{DelayMs: new(int64(1)), Keys: slices.Repeat([]string{"k"}, timer.UsualKeys+1)})
		},
		apipb.Code_ILLEGAL_FILTER: func() error { return receive("a = 1 = TRUE") },
	}
	for code, call := range calls {
		expectCode(t, "before the upgrade, a call", call(), code)
	}
	if err := cmp.Or(send("largest of level 2", &message{Body: make([]byte, 4<<20-64<<10-1), Tag: strings.Repeat("t", limits.PropertyBytes)}), receive("a = 1")); err != nil {
		t.Fatal(err)
	}
	n.Send("ranked", &message{Id: "early", Body: []byte("x"), Priority: new(int32(300))})

	n.Stop()
	level = 0
	n.Start()
	for _, call := range calls {
		c.Eventually(call)
	}
	n.Send("ranked", &message{Id: "nine", Body: []byte("x"), Priority: new(int32(9))}, &message{Id: "late", Body: []byte("x"), Priority: new(int32(300))})
	var got []int32
	for _, delivery := range n.Take("ranked", "g", 3, time.Hour) {
		got = append(got, delivery.Message.GetPriority())
	}
	expectEqual(t, "the priorities, all of one level", fmt.Sprint(got), "[9 9 300]")
}

func TestLongCancellingTimersWithVeryManyKeysTakesSeveralCommands(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	for _, byKey := range []bool{false, true} {
		var handles []string
		for _, sent := range nodetest.Messages(fmt.Sprint(byKey), 70) {
			sent.DelayMs = new(time.Hour.Milliseconds())
			for i := range 4000 {
				sent.Keys = append(sent.Keys, fmt.Sprint(i))
			}
			handles = append(handles, n.Send("t", sent)[0].Handle)
		}
		if byKey {
			handles = []string{"key:3999"}
		}
		before, count := applied(n), uint64(0)
		for _, result := range must(n.Admin().CancelTimers(c.Context(), &apipb.CancelRequest{Topic: "t", Handles: handles}))(t).Results {
			count += result.Count
		}
		if steps := applied(n) - before; count != 70 || steps < 2 {
			t.Errorf("%d handles cancelled %d timers in %d steps, want 70 in several", len(handles), count, steps)
		}
	}
}
