package limits

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func send(change func(*apipb.Message)) error {
	message := &apipb.Message{Id: "id", Body: []byte("x")}
	change(message)
	return CheckSend(&apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{message}})
}

func batch(count, bodyBytes int) error {
	message := &apipb.Message{Id: "id", Body: make([]byte, bodyBytes)}
	return CheckSend(&apipb.SendRequest{Topic: "t", Messages: slices.Repeat([]*apipb.Message{message}, count)})
}

// sendOfSize checks a request of exactly so many bytes.
func sendOfSize(bytes int) error {
	full, last := &apipb.Message{Id: "id", Body: make([]byte, BodyBytes-64<<10)}, &apipb.Message{Id: "id", Body: make([]byte, 100<<10)}
	request := &apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{full, full, last}}
	last.Body = make([]byte, len(last.Body)+bytes-request.SizeVT())
	return CheckSend(request)
}

func properties(count int) error {
	return send(func(m *apipb.Message) {
		m.Properties = make(map[string]string)
		for i := range count {
			m.Properties[fmt.Sprint(i)] = ""
		}
	})
}

func text(bytes int) string { return strings.Repeat("x", bytes) }

func TestEachLimitPassesAndOneMoreFails(t *testing.T) {
	for _, test := range []struct {
		limit int
		check func(int) error
		code  apipb.Code
	}{
		{BodyBytes, func(n int) error { return batch(1, n) }, apipb.Code_BODY_TOO_LARGE},
		{ClientBatch, func(n int) error { return batch(n, 1) }, apipb.Code_REQUEST_TOO_LARGE},
		{Properties, properties, apipb.Code_PROPERTIES_TOO_LARGE},
		{PropertyBytes, func(n int) error { return send(func(m *apipb.Message) { m.Tag = text(n) }) }, apipb.Code_PROPERTIES_TOO_LARGE},
		{MessageIDBytes, func(n int) error { return send(func(m *apipb.Message) { m.Id = text(n) }) }, apipb.Code_ILLEGAL_MESSAGE_ID},
		{MessageGroupBytes, func(n int) error { return send(func(m *apipb.Message) { m.MessageGroup = text(n) }) }, apipb.Code_ILLEGAL_MESSAGE_GROUP},
		{LiteTopicBytes, func(n int) error { return CheckLiteTopic(text(n)) }, apipb.Code_ILLEGAL_LITE_TOPIC},
		{TopicNameBytes, func(n int) error { return CheckTopic(text(n)) }, apipb.Code_ILLEGAL_TOPIC},
		{GroupNameBytes, func(n int) error { return CheckGroup(text(n)) }, apipb.Code_ILLEGAL_GROUP},
		{ClientIDBytes, func(n int) error { return CheckClientID(text(n)) }, apipb.Code_BAD_REQUEST},
		{RequestBytes, sendOfSize, apipb.Code_REQUEST_TOO_LARGE},
		{TraceBytes, func(n int) error {
			return send(func(m *apipb.Message) { m.Tag, m.BornHost, m.TraceContext = text(PropertyBytes), "h", text(n-1) })
		}, apipb.Code_PROPERTIES_TOO_LARGE},
		{LiteQuota, func(n int) error { return CheckGroupConfig(&apipb.GroupConfig{LiteQuota: new(uint32(n))}) }, apipb.Code_BAD_REQUEST},
		{Attempts, func(n int) error { return CheckGroupConfig(&apipb.GroupConfig{MaxAttempts: new(uint32(n))}) }, apipb.Code_BAD_REQUEST},
		{BackoffSteps, func(n int) error {
			return CheckGroupConfig(&apipb.GroupConfig{BackoffMs: slices.Repeat([]int64{1}, n)})
		}, apipb.Code_BAD_REQUEST},
	} {
		if err := test.check(test.limit); err != nil {
			t.Errorf("at the limit of %d: %v", test.limit, err)
		}
		err := test.check(test.limit + 1)
		if fault.CodeOf(err) != test.code || !strings.Contains(err.Error(), fmt.Sprint(test.limit)) || !strings.Contains(err.Error(), fmt.Sprint(test.limit+1)) {
			t.Errorf("past the limit of %d: %v; want %v, with both numbers", test.limit, err, test.code)
		}
	}
}

func TestEachLimitOnTimePassesAndAMillisecondMoreFails(t *testing.T) {
	for limit, check := range map[time.Duration]func(*int64) error{
		LongestCheckAfter: func(ms *int64) error {
			return send(func(m *apipb.Message) { m.Transactional, m.CheckAfterMs = true, ms })
		},
		LongestDuration: func(ms *int64) error { return CheckTopicConfig(&apipb.TopicConfig{RetentionMs: ms}) },
	} {
		if err := check(new(limit.Milliseconds())); err != nil {
			t.Errorf("at the limit of %v: %v", limit, err)
		}
		if err := check(new(limit.Milliseconds() + 1)); fault.CodeOf(err) != apipb.Code_BAD_REQUEST || !strings.Contains(err.Error(), Millis(limit.Milliseconds())) {
			t.Errorf("past the limit of %v: %v", limit, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	for code, errs := range map[apipb.Code][]error{
		apipb.Code_BODY_EMPTY:        {batch(1, 0), CheckSend(&apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{nil}})},
		apipb.Code_REQUEST_TOO_LARGE: {batch(3, 3<<20)},
		apipb.Code_ILLEGAL_TOPIC:     {CheckTopic(""), CheckTopic("a/b"), CheckTopic("a.b"), CheckTopic("a.b%c.d"), CheckTopic("é"), CheckTopic("a\x1b[2J"), CheckTopic("%DLQ%"), CheckOwnTopic("%DLQ%g")},
		apipb.Code_ILLEGAL_TAG:       {send(func(m *apipb.Message) { m.Tag = " " }), send(func(m *apipb.Message) { m.Tag = "a|b" })},
		apipb.Code_ILLEGAL_KEY:       {send(func(m *apipb.Message) { m.Keys = []string{"a", ""} }), send(func(m *apipb.Message) { m.Keys = []string{"\xff"} })},
		apipb.Code_ILLEGAL_PROPERTY: {
			send(func(m *apipb.Message) { m.Properties = map[string]string{"TAGS": "a"} }),
			send(func(m *apipb.Message) { m.Properties = map[string]string{"a": "\n"} }),
		},
		apipb.Code_TYPE_CONFLICT:         {send(func(m *apipb.Message) { m.MessageGroup, m.DueMs = "g", new(int64) })},
		apipb.Code_ILLEGAL_DELIVERY_TIME: {send(func(m *apipb.Message) { m.DelayMs, m.DueMs = new(int64), new(int64) })},
		apipb.Code_BAD_REQUEST: {
			batch(0, 1), send(func(m *apipb.Message) { m.Priority = new(int32(-1)) }), send(func(m *apipb.Message) { m.BornHost = "\xff" }),
			CheckClientID("a\x00b"), CheckSettings(&apipb.Settings{DedupWindowMs: new(int64)}),
			CheckSettings(&apipb.Settings{MaxDelayMs: new(int64(1 << 62))}), CheckTopicConfig(&apipb.TopicConfig{Type: apipb.TopicType(99).Enum()}),
			CheckGroupConfig(&apipb.GroupConfig{MaxAttempts: new(uint32)}), CheckGroupConfig(&apipb.GroupConfig{BackoffMs: []int64{-1}}),
		},
	} {
		for i, err := range errs {
			if fault.CodeOf(err) != code || strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Errorf("case %d of %v gave %q", i, code, err)
			}
		}
	}
}

func TestASendIsNamedOnlyByOneOfItsMessagesAndFromLevel3(t *testing.T) {
	request := &apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{{Id: "a", Body: []byte("x")}}, NamedBy: new(uint32(0))}
	if CheckSend(request) != nil || CheckSendLevel(request, 3) != nil || CheckSendLevel(request, 2) == nil {
		t.Error("a named send must pass at level 3, and not below")
	}
	if *request.NamedBy = 1; CheckSend(request) == nil {
		t.Error("an index past the last message was taken")
	}
}
