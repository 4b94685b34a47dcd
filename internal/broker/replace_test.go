package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var inAnHour = new(time.Hour.Milliseconds())

func replacing(id string, keys ...string) *message {
	return &message{Id: id, Body: []byte(id), Keys: keys, DelayMs: inAnHour, Replace: true}
}

func moveKey(key string) *apipb.RescheduleRequest {
	return &apipb.RescheduleRequest{Topic: "t", Handle: "key:" + key, DelayMs: new(int64(0))}
}

func TestAReplaceThatIsRefusedCancelsNothing(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	n.Send("t", replacing("kept", "k"))
	for _, test := range []struct {
		change func(*message)
		code   apipb.Code
		says   string
	}{
		{func(m *message) { m.Keys = nil }, apipb.Code_ILLEGAL_KEY, "has no key"},
		{func(m *message) { m.Keys = []string{"k", "l"} }, apipb.Code_ILLEGAL_KEY, "has 2 keys"},
		{func(m *message) { limits.NameReplaceKey(m, "l") }, apipb.Code_ILLEGAL_KEY, "not among its keys"},
		{func(m *message) { m.DelayMs = nil }, apipb.Code_ILLEGAL_DELIVERY_TIME, "no delay or due time"},
		{func(m *message) { m.DelayMs = new(int64(1) << 50) }, apipb.Code_ILLEGAL_DELIVERY_TIME, "max-delay"},
		{func(m *message) { m.DelayMs, m.Transactional = nil, true }, apipb.Code_TYPE_CONFLICT, "a transaction cannot replace"},
		{func(m *message) { m.Properties = map[string]string{limits.PropertyReplace: "true"} }, apipb.Code_ILLEGAL_PROPERTY, "use --replace"},
		{func(m *message) { m.Id = "kept" }, apipb.Code_ALREADY_EXISTS, "another message"},
	} {
		bad := replacing("bad", "k")
		test.change(bad)
		_, err := n.Admin().Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: []*message{replacing("good", "k"), bad}})
		if expectCode(t, test.says, err, test.code); !strings.Contains(fmt.Sprint(err), test.says) {
			t.Errorf("the refusal %q does not say %q", err, test.says)
		}
	}
	_, err := n.Admin().Import(c.Context(), &apipb.ImportRequest{
		Topic: "t", Stream: "s", Next: 1, Items: []*apipb.ImportItem{{Message: replacing("imported", "k")}},
	})
	if !strings.Contains(fmt.Sprint(err), "an import never does") {
		t.Errorf("an import gave %v", err)
	}
	moved := must(n.Admin().RescheduleTimer(c.Context(), moveKey("k")))(t)
	expectEqual(t, "what the key has", fmt.Sprint(moved.Moved, " ", moved.MessageId), "1 kept")
}

func TestAReplaceAndARescheduleByKeyThroughAFollower(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	via, long := c.Follower(), strings.Repeat("long", 20)
	first := via.Send("t", replacing("first", long, long))[0]
	named := replacing("named", "other", long)
	limits.NameReplaceKey(named, long)
	second := via.Send("t", named, &message{Id: "plain", Body: []byte("plain"), Keys: []string{long}, DelayMs: inAnHour})
	if first.Replaced == nil || *first.Replaced != 0 || second[0].GetReplaced() != 1 || second[1].Replaced != nil {
		t.Fatalf("the receipts are %v and %v", first, second)
	}
	if again := via.Send("t", replacing("first", long, long))[0]; !again.Duplicate {
		t.Fatalf("a retry gave %v", again)
	}
	moved := must(via.Admin().RescheduleTimer(c.Context(), moveKey(long)))(t)
	if moved.Moved != 2 || moved.Handle != second[0].Handle {
		t.Errorf("the reschedule gave %v", moved)
	}
	fired := via.Take("t", "g", 2, lease)
	if expectBodies(t, fired, "named", "plain"); limits.Replaces(fired[0].Message) || fired[0].Message.GetDueMs() != moved.DueMs {
		t.Errorf("a consumer gets %v", fired[0])
	}
	expectCode(t, "a reschedule of a key that has fired", errorOf(via.Admin().RescheduleTimer(c.Context(), moveKey(long))), apipb.Code_NOT_PENDING)
	expectCode(t, "a reschedule of an empty key", errorOf(via.Admin().RescheduleTimer(c.Context(), moveKey(""))), apipb.Code_ILLEGAL_KEY)
	c.Verify()
}

func TestLongKeysWithVeryManyTimersAreMovedAndReplacedInSteps(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	for key, count := range map[string]int{"many": 17_000, "few": 3} {
		messages := nodetest.Messages(key, count)
		for _, sent := range messages {
			sent.Keys, sent.DelayMs = []string{key}, inAnHour
		}
		n.Send("t", messages[:count/2]...)
		n.Send("t", messages[count/2:]...)
	}
	moved := must(n.Admin().RescheduleTimer(c.Context(), &apipb.RescheduleRequest{Topic: "t", Handle: "key:many", DelayMs: new(2 * *inAnHour)}))(t)
	expectEqual(t, "the timers moved", moved.Moved, 17_000)
	unmoved := must(n.Admin().ListTimers(c.Context(), &apipb.TimersRequest{Topic: "t", ToMs: new(moved.DueMs - 1)}))(t)
	expectEqual(t, "the timers that are due sooner", len(unmoved.Timers), 3)

	// The first message uses up the command's work, so the others' timers wait for later steps too.
	var replaced uint64
	for _, receipt := range n.Send("t", replacing("a", "many"), replacing("b", "few"), replacing("c", "many")) {
		replaced += receipt.GetReplaced()
	}
	expectEqual(t, "the timers replaced", replaced, 17_004)
	left := must(n.Admin().ListTimers(c.Context(), &apipb.TimersRequest{Topic: "t"}))(t).Timers
	if len(left) != 2 || left[0].MessageId != "b" || left[1].MessageId != "c" {
		t.Errorf("%d timers are left, the first of which are %v", len(left), left[:min(len(left), 3)])
	}
}

func TestAReplaceAndARescheduleByKeyWaitForTheUpgrade(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.FeatureLevel = 2 })
	admin := c.Leader().Admin()
	for _, err := range []error{
		errorOf(admin.Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: []*message{replacing("a", "k")}})),
		errorOf(admin.RescheduleTimer(c.Context(), moveKey("k"))),
	} {
		if expectCode(t, "a call", err, apipb.Code_FAILED_PRECONDITION); !strings.Contains(fmt.Sprint(err), "needs feature level 3, and the cluster is at 2") {
			t.Errorf("the refusal is %q", err)
		}
	}
}

// Only a classic client can send such a key, and a zero byte ends a key in the timers' rows.
func TestAKeyWithAZeroByteIsNotTakenForItsPrefix(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	odd := func(id string) *message {
		sent := replacing(id, "k\x00l")
		sent.SendId = 1
		return sent
	}
	n.Send("t", odd("first"), replacing("plain", "k"))
	moved := must(n.Admin().RescheduleTimer(c.Context(), moveKey("k")))(t)
	expectEqual(t, "what the key has", fmt.Sprint(moved.Moved, " ", moved.MessageId), "1 plain")
	expectEqual(t, "the timers replaced", n.Send("t", odd("second"))[0].GetReplaced(), 1)
}
