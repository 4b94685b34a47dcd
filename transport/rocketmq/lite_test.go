package rocketmq

import (
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestSyncLite(t *testing.T) {
	type option = rmqpb.OffsetOption
	type start = apipb.LiteStart
	policy := func(p rmqpb.OffsetOption_Policy) *option {
		return &option{OffsetType: &rmqpb.OffsetOption_Policy_{Policy: p}}
	}
	offset := func(n int64) *option { return &option{OffsetType: &rmqpb.OffsetOption_Offset{Offset: n}} }
	tail := func(n int64) *option { return &option{OffsetType: &rmqpb.OffsetOption_TailN{TailN: n}} }
	at := func(ms int64) *option { return &option{OffsetType: &rmqpb.OffsetOption_Timestamp{Timestamp: ms}} }
	for name, c := range map[string]struct {
		action     rmqpb.LiteSubscriptionAction
		option     *option
		anonymous  bool
		wantAction apipb.LiteAction
		wantStart  *start
		refused    rmqpb.Code
	}{
		"add":             {},
		"remove":          {action: rmqpb.LiteSubscriptionAction_PARTIAL_REMOVE, wantAction: apipb.LiteAction_LITE_ACTION_REMOVE},
		"remove all":      {action: rmqpb.LiteSubscriptionAction_COMPLETE_REMOVE, wantAction: apipb.LiteAction_LITE_ACTION_REMOVE_ALL},
		"full sync stays": {action: rmqpb.LiteSubscriptionAction_COMPLETE_ADD, option: offset(3), wantAction: apipb.LiteAction_LITE_ACTION_REPLACE},
		"empty option":    {option: &option{}},
		"LAST":            {option: policy(rmqpb.OffsetOption_LAST)},
		"MIN":             {option: policy(rmqpb.OffsetOption_MIN), wantStart: &start{Place: &apipb.LiteStart_Offset{}}},
		"MAX":             {option: policy(rmqpb.OffsetOption_MAX), wantStart: &start{Place: &apipb.LiteStart_Tail{}}},
		"offset":          {option: offset(3), wantStart: &start{Place: &apipb.LiteStart_Offset{Offset: 3}}},
		"tail":            {option: tail(4), wantStart: &start{Place: &apipb.LiteStart_Tail{Tail: 4}}},
		"timestamp":       {option: at(5), wantStart: &start{Place: &apipb.LiteStart_TimeMs{TimeMs: 5}}},
		"negative offset": {option: offset(-1)},
		"negative tail":   {option: tail(-1)},
		"negative time":   {option: at(-1)},
		"unknown policy":  {option: policy(9), refused: rmqpb.Code_ILLEGAL_OFFSET},
		"unknown action":  {action: 9, refused: rmqpb.Code_BAD_REQUEST},
		"no client id":    {anonymous: true, refused: rmqpb.Code_CLIENT_ID_REQUIRED},
	} {
		t.Run(name, func(t *testing.T) {
			broker, ctx := &fakeBroker{}, callContext(t, clientIDHeader, "me")
			if c.anonymous {
				ctx = callContext(t)
			}
			response, err := serve(t, broker).SyncLiteSubscription(ctx, &rmqpb.SyncLiteSubscriptionRequest{
				Action: c.action, Topic: resource("chats"), Group: resource("web"), LiteTopicSet: []string{"a", "b"}, OffsetOption: c.option,
			})
			check(t, err)
			if c.refused != rmqpb.Code_CODE_UNSPECIFIED {
				expectCode(t, response.Status, c.refused)
				broker.expect(t)
				return
			}
			expectCode(t, response.Status, rmqpb.Code_OK)
			broker.expect(t, &apipb.SyncLiteRequest{
				Topic: "chats", Group: "web", ClientId: "me", Action: c.wantAction, LiteTopics: []string{"a", "b"}, Start: c.wantStart,
			})
		})
	}
}

func TestThePythonClientsSpelledOutNameIsJoined(t *testing.T) {
	for _, c := range []struct {
		language    string
		action      rmqpb.LiteSubscriptionAction
		given, want string
	}{
		{"PYTHON", rmqpb.LiteSubscriptionAction_PARTIAL_ADD, "b o b", "bob"},
		{"PYTHON", rmqpb.LiteSubscriptionAction_PARTIAL_ADD, "a bob", "a bob"},
		{"PYTHON", rmqpb.LiteSubscriptionAction_COMPLETE_ADD, "a b", "a b"},
		{"JAVA", rmqpb.LiteSubscriptionAction_PARTIAL_ADD, "a b", "a b"},
	} {
		node := newFakeNode(t, &fakeBroker{})
		check(t, node.handler.syncLite(incoming(t, "me", languageHeader, c.language), &rmqpb.SyncLiteSubscriptionRequest{
			Action: c.action, Topic: resource("chats"), Group: resource("web"), LiteTopicSet: strings.Fields(c.given),
		}))
		node.broker.expect(t, &apipb.SyncLiteRequest{Topic: "chats", Group: "web", ClientId: "me", Action: liteActions[c.action], LiteTopics: strings.Fields(c.want)})
	}
}

func subscribed(clientType rmqpb.ClientType, group string, topics ...string) *rmqpb.Settings {
	settings := consumerSettings(clientType, group)
	for _, topic := range topics {
		settings.GetSubscription().Subscriptions = append(settings.GetSubscription().Subscriptions, &rmqpb.SubscriptionEntry{Topic: resource(topic)})
	}
	return settings
}

func TestALiteConsumersGroupIsBoundBeforeItIsAnswered(t *testing.T) {
	bind, heard := &apipb.SyncLiteRequest{Topic: "chats", Group: "web", ClientId: "me"}, &apipb.Presence{ClientId: "me", Group: "web"}
	const push, simple = rmqpb.ClientType_LITE_PUSH_CONSUMER, rmqpb.ClientType_LITE_SIMPLE_CONSUMER
	for name, c := range map[string]struct {
		settings *rmqpb.Settings
		err      error
		want     rmqpb.Code
		requests []proto.Message
	}{
		"push":        {subscribed(push, "web", "chats"), nil, rmqpb.Code_OK, []proto.Message{bind, heard}},
		"simple":      {subscribed(simple, "web", "chats"), nil, rmqpb.Code_OK, []proto.Message{bind, heard}},
		"not lite":    {subscribed(rmqpb.ClientType_PUSH_CONSUMER, "web", "chats"), nil, rmqpb.Code_OK, []proto.Message{heard}},
		"an election": {subscribed(push, "web", "chats"), fault.New(apipb.Code_UNAVAILABLE, "no"), rmqpb.Code_OK, []proto.Message{bind, bind, heard}},
		"refused":     {subscribed(push, "web", "chats"), fault.New(apipb.Code_FAILED_PRECONDITION, "no"), rmqpb.Code_PRECONDITION_FAILED, []proto.Message{bind}},
		"two parents": {subscribed(push, "web", "chats", "other"), nil, rmqpb.Code_BAD_REQUEST, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode(t, &fakeBroker{syncErrs: []error{c.err}})
				expectCode(t, node.open("me").settle(c.settings).Status, c.want)
				node.broker.expect(t, c.requests...)
			})
		})
	}
}
