package broker_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type (
	message = apipb.Message
	poll    = apipb.ReceiveRequest
)

func TestBadInputGetsItsCodeAndReachesNoLog(t *testing.T) {
	c, n := alone(t)
	b, ctx, before := brokerOf(n), c.Context(), applied(n)
	sendTo := func(topic string, messages ...*message) error {
		return errorOf(b.Send(ctx, &apipb.SendRequest{Topic: topic, Messages: messages}))
	}
	// The bad message follows a valid one, which must not be stored either.
	send := func(spoil func(*message)) error {
		messages := nodetest.Messages("m", 2)
		spoil(messages[1])
		return sendTo("t", messages...)
	}
	receive := func(spoil func(*poll)) error {
		request := pollOf("", 0)
		spoil(request)
		return errorOf(b.Receive(ctx, request))
	}
	sync := func(spoil func(*apipb.SyncLiteRequest)) error {
		request := &apipb.SyncLiteRequest{Topic: "t", Group: "g", ClientId: "c", LiteTopics: []string{"a"}}
		spoil(request)
		return errorOf(b.SyncLite(ctx, request))
	}
	valid, big := nodetest.Messages("m", 1)[0], &message{Id: "big", Body: make([]byte, 3<<20)}

	for code, errs := range map[apipb.Code][]error{
		apipb.Code_BODY_EMPTY:     {send(func(m *message) { m.Body = nil }), sendTo("t", nil, valid)},
		apipb.Code_BODY_TOO_LARGE: {send(func(m *message) { m.Body = make([]byte, limits.BodyBytes+1) })},
		apipb.Code_REQUEST_TOO_LARGE: {
			sendTo("t", big, big, big), sendTo("t", nodetest.Messages("m", limits.ClientBatch+1)...),
			errorOf(b.Ack(ctx, &apipb.AckRequest{Topic: "t", Group: "g", Handles: make([]string, limits.Batch+1)})),
			errorOf(b.PurgeDeadLetters(ctx, &apipb.DeadLetterSelection{Group: "g", MessageIds: make([]string, limits.Batch+1)})),
			sync(func(s *apipb.SyncLiteRequest) {
				s.LiteTopics, s.Start = slices.Repeat(s.LiteTopics, limits.Batch+1), &apipb.LiteStart{Place: &apipb.LiteStart_Tail{}}
			}),
		},
		apipb.Code_INVALID_TRANSACTION: {
			errorOf(b.EndTransaction(ctx, &apipb.EndTransactionRequest{})), errorOf(b.EndTransaction(ctx, &apipb.EndTransactionRequest{TransactionId: "x1AAAA"})),
		},
		apipb.Code_PROPERTIES_TOO_LARGE: {send(func(m *message) { m.Properties = map[string]string{"a": strings.Repeat("x", limits.PropertyBytes)} })},
		apipb.Code_ILLEGAL_PROPERTY:     {send(func(m *message) { m.Properties = map[string]string{"TAGS": "a"} })},
		apipb.Code_ILLEGAL_MESSAGE_ID: {
			send(func(m *message) { m.Id = "" }), errorOf(b.FindMessages(ctx, &apipb.FindRequest{})),
			errorOf(b.EndTransaction(ctx, &apipb.EndTransactionRequest{MessageId: "a\x00"})),
			errorOf(b.RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: "g", MessageIds: []string{"a\x00"}})),
			errorOf(b.SkipMessage(ctx, &apipb.SkipRequest{Topic: "t", Group: "g"})),
		},
		apipb.Code_ILLEGAL_TAG:           {send(func(m *message) { m.Tag = "a|b" })},
		apipb.Code_ILLEGAL_KEY:           {send(func(m *message) { m.Keys = []string{"\xff"} })},
		apipb.Code_ILLEGAL_MESSAGE_GROUP: {send(func(m *message) { m.MessageGroup = " " })},
		apipb.Code_ILLEGAL_LITE_TOPIC: {
			send(func(m *message) { m.LiteTopic = "a/b" }), sync(func(s *apipb.SyncLiteRequest) { s.LiteTopics = []string{"a", "b\x00"} }),
			errorOf(b.DeleteLiteTopic(ctx, &apipb.LiteTopicName{Topic: "t"})),
		},
		apipb.Code_TYPE_CONFLICT: {send(func(m *message) { m.MessageGroup, m.DelayMs = "order", new(int64(1)) })},
		apipb.Code_UNSUPPORTED:   {errorOf(b.Serve(ctx, "unheard-of", make([]byte, 16)))},
		apipb.Code_ILLEGAL_DELIVERY_TIME: {
			send(func(m *message) { m.DelayMs = new(int64(math.MaxInt64)) }), send(func(m *message) { m.DueMs = new(int64(math.MaxInt64)) }),
			send(func(m *message) { m.DueMs = new(c.Now().AddDate(11, 0, 0).UnixMilli()) }),
		},
		apipb.Code_ILLEGAL_TOPIC: {
			sendTo("", valid), sendTo("../t", valid), sendTo("%DLQ%", valid), receive(func(p *poll) { p.Topic = "a b" }),
			errorOf(b.CreateTopic(ctx, &apipb.TopicRequest{Name: "%DLQ%g"})), errorOf(b.UpdateTopic(ctx, &apipb.TopicRequest{})),
			errorOf(b.DeleteTopic(ctx, &apipb.Name{})), errorOf(b.DescribeTopic(ctx, &apipb.Name{})), errorOf(b.TopicType(ctx, "")),
			errorOf(b.Ack(ctx, &apipb.AckRequest{})), errorOf(b.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{})),
		},
		apipb.Code_ILLEGAL_GROUP: {
			receive(func(p *poll) { p.Group = "" }), errorOf(b.CreateGroup(ctx, &apipb.GroupRequest{Name: "a\x00"})),
			errorOf(b.UpdateGroup(ctx, &apipb.GroupRequest{})), errorOf(b.DeleteGroup(ctx, &apipb.Name{})),
			errorOf(b.DescribeGroup(ctx, &apipb.Name{})), errorOf(b.GroupConfig(ctx, "")),
			errorOf(b.ListDeadLetters(ctx, &apipb.DeadLettersRequest{})), errorOf(b.Presence(ctx, &apipb.Presence{})),
		},
		apipb.Code_ILLEGAL_FILTER: {
			receive(func(p *poll) { p.TagFilter = "a|b" }), receive(func(p *poll) { p.TagFilter = "||" }),
			receive(func(p *poll) { p.SqlFilter = new("") }), receive(func(p *poll) { p.TagFilter, p.SqlFilter = "a", new("TRUE") }),
		},
		apipb.Code_ILLEGAL_INVISIBLE_TIME: {
			receive(func(p *poll) { p.InvisibleMs = 0 }), receive(func(p *poll) { p.InvisibleMs = math.MaxInt64 }),
			errorOf(b.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{Topic: "t", Group: "g", InvisibleMs: -1})),
		},
		apipb.Code_ILLEGAL_POLLING_TIME: {receive(func(p *poll) { p.WaitMs = -1 }), receive(func(p *poll) { p.WaitMs = math.MaxInt64 })},
		apipb.Code_BAD_REQUEST: {
			sendTo("t"), receive(func(p *poll) { p.MaxMessages = 0 }), receive(func(p *poll) { p.ClientId = "\n" }),
			errorOf(b.Ack(ctx, &apipb.AckRequest{Topic: "t", Group: "g"})),
			errorOf(b.CreateTopic(ctx, &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Type: apipb.TopicType(99).Enum()}})),
			errorOf(b.UpdateGroup(ctx, &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32)}})),
			errorOf(b.SetSettings(ctx, &apipb.Settings{DedupWindowMs: new(int64(-1))})),
			send(func(m *message) { m.Priority = new(int32(-1)) }), send(func(m *message) { m.CheckAfterMs = new(int64(-1)) }),
			sync(func(s *apipb.SyncLiteRequest) { s.ClientId = "" }), sync(func(s *apipb.SyncLiteRequest) { s.Action = 99 }),
			errorOf(b.ListLiteTopics(ctx, &apipb.LiteTopicsRequest{Topic: "t", Page: "\x00"})),
			errorOf(b.RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: "g", Page: "next"})),
			errorOf(b.FindMessages(ctx, &apipb.FindRequest{Topic: "t", Key: "k", MessageId: "m"})),
			errorOf(b.JoinCluster(ctx, &apipb.Member{})),
			errorOf(b.Serve(ctx, "send", nil)), errorOf(b.Serve(ctx, "send", slices.Repeat([]byte{0xff}, 32))),
		},
	} {
		for i, err := range errs {
			if fault.CodeOf(err) != code {
				t.Errorf("case %d of %v gave %v: %v", i, code, fault.CodeOf(err), err)
			}
		}
	}
	expectEqual(t, "the applied index", applied(n), before)
}

func TestABatchWithAMessageOfTheWrongTypeStoresNothing(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	must(n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Type: apipb.TopicType_TOPIC_TYPE_NORMAL.Enum()}}))(t)
	messages := nodetest.Messages("m", 2)
	messages[1].DelayMs = new(time.Hour.Milliseconds())
	expectCode(t, "the send", errorOf(n.Admin().Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: messages})), apipb.Code_TYPE_CONFLICT)
	if topic := n.Topic("t"); topic.NextOffset != 0 || topic.TimersPending != 0 {
		t.Errorf("the topic is %v", topic)
	}
	expectEqual(t, "whether the valid message counts as sent", n.Send("t", messages[0])[0].Duplicate, false)
}

func TestOnlyItsOwnHandleFinishesAMessage(t *testing.T) {
	t.Parallel()
	// Both clusters do the same, so their handles differ only by the key.
	deliver := func(n *nodetest.Node, topic, group string) *apipb.Delivery {
		n.Send(topic, nodetest.Messages("m", 1)...)
		return n.Take(topic, group, 1, lease)[0]
	}
	c, n := alone(t)
	_, abroad := alone(t)
	stale, foreign := deliver(n, "t", "g"), deliver(abroad, "t", "g")
	n.ChangeInvisible("g", stale, 0)
	abroad.ChangeInvisible("g", foreign, 0)
	own, foreign := n.Take("t", "g", 1, lease)[0], abroad.Take("t", "g", 1, lease)[0]
	altered := []byte(own.Handle)
	altered[len(altered)-5] ^= 'a' ^ 'b'

	for kind, handle := range map[string]string{
		"empty": "", "made-up": "r1AAAAAAAAAAAAAAAAAAAAAAAA", "altered": string(altered), "cut": own.Handle[:len(own.Handle)-1],
		"earlier attempt's": stale.Handle, "other cluster's": foreign.Handle,
		"other group's": deliver(n, "t", "h").Handle, "other topic's": deliver(n, "u", "g").Handle,
		"timer's": n.Send("t", &message{Id: "timer", Body: []byte("x"), DelayMs: new(time.Hour.Milliseconds())})[0].Handle,
	} {
		acked := must(n.Admin().Ack(c.Context(), &apipb.AckRequest{Topic: "t", Group: "g", Handles: []string{handle}}))(t)
		expectCode(t, "an ack with the "+kind+" handle", fault.Decode(acked.Results[0]), apipb.Code_INVALID_HANDLE)
		_, err := n.Admin().ChangeInvisible(c.Context(), &apipb.ChangeInvisibleRequest{Topic: "t", Group: "g", Handle: handle})
		expectCode(t, "a change with the "+kind+" handle", err, apipb.Code_INVALID_HANDLE)
	}
	expectEqual(t, "g's leases", n.Group("g").InFlight, 2)
	expectEqual(t, "h's leases", n.Group("h").InFlight, 1)

	mixed := must(n.Admin().Ack(c.Context(), &apipb.AckRequest{Topic: "t", Group: "g", Handles: []string{"forged", stale.Handle, own.Handle, "forged", own.Handle}}))(t)
	for i, ok := range []bool{false, false, true, false, true} {
		expectEqual(t, "whether an ack among others was taken", fault.Decode(mixed.Results[i]) == nil, ok)
	}

	must(n.Admin().DeleteTopic(c.Context(), &apipb.Name{Name: "t"}))(t)
	deliver(n, "t", "g")
	reborn := must(n.Admin().Ack(c.Context(), &apipb.AckRequest{Topic: "t", Group: "g", Handles: []string{stale.Handle}}))(t)
	expectCode(t, "an ack in a later topic of the same name", fault.Decode(reborn.Results[0]), apipb.Code_INVALID_HANDLE)
}

// A caller in the same process may share its request between goroutines.
func TestAnUnknownFieldIsDroppedFromACopyOfTheRequest(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	request := &apipb.GroupRequest{Name: "newer", Config: &apipb.GroupConfig{}}
	request.Config.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	before := request.CloneVT()
	group, err := n.Admin().CreateGroup(c.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	if kept := group.Config.ProtoReflect().GetUnknown(); len(kept) > 0 {
		t.Errorf("the group keeps an unknown field: %x", kept)
	}
	if !proto.Equal(request, before) {
		t.Errorf("the call changed its request from %v to %v", before, request)
	}
}
