package convert

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

type properties = map[string]string

func TestSentMapsProperties(t *testing.T) {
	for name, test := range map[string]struct {
		sent properties
		want *apipb.Message
	}{
		"fields": {
			properties{"UNIQ_KEY": "id", "TAGS": "a|b", "KEYS": "k  l ", "__SHARDINGKEY": "s", "TRACE_CONTEXT": "c", "WAIT": "true", "own": "x\ny"},
			&apipb.Message{Id: "id", Tag: "a|b", Keys: []string{"k", "l"}, MessageGroup: "s", TraceContext: "c", Properties: properties{"own": "x\ny"}},
		},
		"a consumed message": {
			properties{
				"RETRY_TOPIC": "t", "REAL_TOPIC": "t", "REAL_QID": "1", "MIN_OFFSET": "0", "MAX_OFFSET": "9", "POP_CK": "0 1", "__FERRY_OFFSET": "3", "CLUSTER": "c",
				"CONSUME_START_TIME": "1", "__transactionId__": "x", "PGROUP": "g", "__RMQ.TRANSIENT.TOPIC_SYS_FLAG": "0", "ORIGIN_MESSAGE_ID": "o",
			},
			&apipb.Message{Properties: properties{"ORIGIN_MESSAGE_ID": "o"}},
		},
		"not UTF-8":              {properties{"p": "a\xffb"}, &apipb.Message{Properties: properties{"p": "a\uFFFDb"}}},
		"a level comes first":    {properties{"DELAY": "3", "TIMER_DELAY_SEC": "1"}, &apipb.Message{DelayMs: new(int64(10_000))}},
		"past the last level":    {properties{"DELAY": "4294967297"}, &apipb.Message{DelayMs: new(int64(7_200_000))}},
		"then seconds":           {properties{"DELAY": "0", "TIMER_DELAY_SEC": "2", "TIMER_DELAY_MS": "1"}, &apipb.Message{DelayMs: new(int64(2000))}},
		"then milliseconds":      {properties{"TIMER_DELAY_MS": "7", "TIMER_DELIVER_MS": "1"}, &apipb.Message{DelayMs: new(int64(7))}},
		"then a time":            {properties{"TIMER_DELIVER_MS": "99"}, &apipb.Message{DueMs: new(int64(99))}},
		"a negative delay":       {properties{"TIMER_DELAY_SEC": "-5"}, &apipb.Message{}},
		"a delay that overflows": {properties{"TIMER_DELAY_SEC": "9223372036854775807"}, &apipb.Message{DelayMs: new(limits.LongestDuration.Milliseconds() + 1000)}},
		"a timer that has fired": {properties{"TIMER_DELAY_SEC": "5", "TIMER_OUT_MS": "1"}, &apipb.Message{}},
		"a key and a delay": {
			properties{"__SHARDINGKEY": "s", "DELAY": "1", "_SYS_MSG_PRIORITY_": "3"},
			&apipb.Message{DelayMs: new(int64(1000)), Properties: properties{"__SHARDINGKEY": "s"}},
		},
		"a transaction": {
			properties{"TRAN_MSG": "true", "CHECK_IMMUNITY_TIME_IN_SECONDS": "30"},
			&apipb.Message{Transactional: true, CheckAfterMs: new(int64(30_000)), Properties: properties{"CHECK_IMMUNITY_TIME_IN_SECONDS": "30"}},
		},
		"a consumed timer in a transaction": {properties{"TRAN_MSG": "true", "TIMER_DELIVER_MS": "99"}, &apipb.Message{Transactional: true}},
		"a priority":                        {properties{"_SYS_MSG_PRIORITY_": "3"}, &apipb.Message{Priority: new(int32(3))}},
		"a replace":                         {properties{"DELAY": "1", "__FERRY_REPLACE": "TRUE"}, &apipb.Message{DelayMs: new(int64(1000)), Replace: true}},
		"a replace that is late":            {properties{"TIMER_DELAY_MS": "-5", "__FERRY_REPLACE_KEY": "k"}, &apipb.Message{DelayMs: new(int64(0)), Properties: map[string]string{"__FERRY_REPLACE_KEY": "k"}}},
		"lite":                              {properties{"__LITE_TOPIC": "l"}, &apipb.Message{LiteTopic: "l"}},
	} {
		if got, _, err := Sent(remoting.PropertiesOf(test.sent), nil); err != nil || !proto.Equal(got, test.want) {
			t.Errorf("%s: got %v (%v), want %v", name, got, err, test.want)
		}
	}
}

func TestSentRefusesWhatWouldArriveEarly(t *testing.T) {
	for sent, want := range map[remoting.Properties]apipb.Code{
		remoting.NewProperties("DELAY", "soon"):                                        apipb.Code_ILLEGAL_DELIVERY_TIME,
		remoting.NewProperties("TIMER_DELIVER_MS", "1e12"):                             apipb.Code_ILLEGAL_DELIVERY_TIME,
		remoting.NewProperties("TRAN_MSG", "true", "DELAY", "2"):                       apipb.Code_TYPE_CONFLICT,
		remoting.NewProperties("__FERRY_REPLACE", "order-42"):                          apipb.Code_ILLEGAL_PROPERTY,
		remoting.NewProperties("__FERRY_REPLACE", "false", "__FERRY_REPLACE_KEY", "k"): apipb.Code_ILLEGAL_PROPERTY,
		remoting.NewProperties("TIMER_DEL_UNIQKEY", "id"):                              apipb.Code_ILLEGAL_PROPERTY,
	} {
		if _, _, err := Sent(sent, nil); fault.CodeOf(err) != want {
			t.Errorf("%q gave %v, not %v", sent, err, want)
		}
	}
}

func TestContentIgnoresWhatHasAlreadyHappened(t *testing.T) {
	got := Content(remoting.NewProperties("DELAY", "3", "TRAN_MSG", "true", "__SHARDINGKEY", "s", "__FERRY_REPLACE", "true", "__FERRY_REPLACE_KEY", "k"), nil)
	if !proto.Equal(got, &apipb.Message{MessageGroup: "s"}) {
		t.Fatalf("got %v", got)
	}
	if Schedule(got, 5); !proto.Equal(got, &apipb.Message{DueMs: new(int64(5)), Properties: properties{"__SHARDINGKEY": "s"}}) {
		t.Fatalf("as a timer it is %v", got)
	}
}

// Whatever the properties, only their size, the id, a lite topic or a replace makes the broker refuse them.
func FuzzSent(f *testing.F) {
	f.Add("UNIQ_KEY\x01id\x02TAGS\x01a\x01|\x02KEYS\x01 \t \x02__SHARDINGKEY\x01 \x02DELAY\x011\x02\xff\x01\x00")
	f.Add("TRAN_MSG\x01TRUE\x02PGROUP\x01g\x02_SYS_MSG_PRIORITY_\x0112\x02MAX_OFFSET\x011")
	f.Fuzz(func(t *testing.T, sent string) {
		message, _, err := Sent(remoting.Properties(sent), []byte("b"))
		if err != nil || len(sent) > limits.ClassicPropertyBytes/4 || message.GetCheckAfterMs() > limits.LongestDuration.Milliseconds() {
			return
		}
		message.Id, message.SendId, message.LiteTopic = "id", 1, ""
		message.Replace = false
		limits.DropReplace(message)
		if err := limits.CheckMessage(message); err != nil {
			t.Fatal(err)
		}
	})
}
