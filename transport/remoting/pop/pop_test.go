package pop_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// consumer pops the topic orders.
type consumer struct {
	*remotingtest.Client
	group string
	// fields go with every call.
	fields []string
}

func (c consumer) with(more ...string) []string {
	return slices.Concat([]string{"topic", "orders", "consumerGroup", c.group}, c.fields, more)
}

func (c consumer) popFields(more ...string) []string {
	fields := remoting.NewFields(c.with("queueId", "-1", "maxMsgNums", "32", "invisibleTime", "60000", "pollTime", "0", "initMode", "1")...)
	for pair := range slices.Chunk(more, 2) {
		fields.Set(pair[0], pair[1])
	}
	var pairs []string
	for _, field := range fields {
		pairs = append(pairs, field.Name, field.Value)
	}
	return pairs
}

func (c consumer) pop(more ...string) []remoting.Message {
	return c.Messages(c.Must(remoting.PopMessage, nil, c.popFields(more...)...))
}

func (c consumer) popNothing() {
	c.Expect(remoting.PollingTimeout, remoting.PopMessage, nil, c.popFields()...)
}

func (c consumer) ack(message remoting.Message) {
	c.Must(remoting.AckMessage, nil, c.with("extraInfo", receiptOf(message))...)
}

func (c consumer) fail(message remoting.Message, millis string) {
	c.Must(remoting.ChangeInvisibleTime, nil, c.with("extraInfo", receiptOf(message), "invisibleTime", millis)...)
}

func (c consumer) heartbeat(from string) {
	c.Must(remoting.Heartbeat, fmt.Sprintf(`{"clientID":"host@1","consumerDataSet":[{"groupName":%q,"consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",
		"consumeFromWhere":%q,"subscriptionDataSet":[{"topic":"orders","subString":"*","expressionType":"TAG"}]}]}`, c.group, from), c.fields...)
}

func receiptOf(message remoting.Message) string {
	return message.Properties.Get(remoting.PropertyPopHandle)
}

func expectBodies(t *testing.T, messages []remoting.Message, want ...string) {
	t.Helper()
	var got []string
	for _, message := range messages {
		got = append(got, fmt.Sprintf("%s#%d", message.Body, message.ReconsumeTimes))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func expectLeft(t *testing.T, node *nodetest.Node, group string, backlog, deadLetters uint64) {
	t.Helper()
	if got := node.Group(group); got.Backlog != backlog || got.DeadLetters != deadLetters {
		t.Fatalf("%s has a backlog of %d and %d dead letters, want %d and %d", group, got.Backlog, got.DeadLetters, backlog, deadLetters)
	}
}

func TestPopsShareAGroupsLeases(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	node := c.Follower()
	popper := consumer{Client: remotingtest.Dial(t, node), group: "billing"}
	popper.popNothing()
	node.Send("orders", nodetest.Messages("m", 5)...)
	node.Ack("billing", node.Take("orders", "billing", 1, time.Minute)...)

	got := popper.pop()
	expectBodies(t, got, "m1#0", "m2#0", "m3#0", "m4#0")
	popper.popNothing()
	popper.ack(got[0])
	popper.fail(got[1], "30000")
	// Any node takes an answer. Java puts only the fifth word of a receipt in a batch.
	entry := func(message remoting.Message) map[string]string {
		return map[string]string{"c": "billing", "t": "orders", "r": strings.Fields(receiptOf(message))[4], "b": "AQ=="}
	}
	remotingtest.Dial(t, c.Leader()).Must(remoting.BatchAckMessage, map[string]any{"acks": []any{entry(got[2]), entry(got[3])}})
	expectLeft(t, node, "billing", 1, 0)

	c.Advance(20 * time.Second)
	popper.popNothing()
	c.Advance(11 * time.Second)
	again := popper.pop()
	expectBodies(t, again, "m2#1")
	popper.Expect(remoting.MessageIllegal, remoting.AckMessage, nil, popper.with("extraInfo", receiptOf(got[1]))...)
	popper.ack(again[0])
	expectLeft(t, node, "billing", 0, 0)
}

func TestPopFilters(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, 1).Nodes[0]
	messages := nodetest.Messages("m", 3)
	messages[1].Tag, messages[2].Properties = "paid", map[string]string{"total": "120"}
	node.Send("orders", messages...)
	client := remotingtest.Dial(t, node)
	expectBodies(t, consumer{Client: client, group: "tags"}.pop("expType", "TAG", "exp", "paid || refunded"), "m1#0")
	expectBodies(t, consumer{Client: client, group: "sql"}.pop("expType", "SQL92", "exp", "total > 100"), "m2#0")

	popper := consumer{Client: client, group: "bad"}
	for want, cases := range map[int][][]string{
		remoting.BadFilter:      {{"expType", "SQL92", "exp", "total >"}, {"expType", "CLASS"}},
		remoting.MessageIllegal: {{"maxMsgNums", "0"}, {"maxMsgNums", "-1"}, {"invisibleTime", "1"}, {"topic", "%RETRY%bad"}, {"consumerGroup", ""}},
	} {
		for _, fields := range cases {
			client.Expect(want, remoting.PopMessage, nil, popper.popFields(fields...)...)
		}
	}
	for _, receipt := range []string{"", "x", "0 1 2 0 0 ferry 0 0", "0 1 2 1 forged ferry 0 0"} {
		client.Expect(remoting.MessageIllegal, remoting.AckMessage, nil, popper.with("extraInfo", receipt)...)
	}
	client.Expect(remoting.MessageIllegal, remoting.BatchAckMessage, `{"acks":[]}`)
}

// dialJava connects a client that reports a maxReconsumeTimes as Java does, or fails to while that is empty.
func dialJava(t *testing.T, node *nodetest.Node, limit *atomic.Value) *remotingtest.Client {
	return remotingtest.DialWith(t, node.Address, remoting.Options{OnRequest: func(*remoting.Frame) *remoting.Frame {
		if limit.Load() == "" {
			return remoting.NewFrame(remoting.SystemError, nil)
		}
		return remoting.NewFrame(remoting.Success, fmt.Appendf(nil,
			`{"mqPopTable":{{"brokerName":"ferry","queueId":-1,"topic":"orders"}:{"droped":false}},"properties":{"maxReconsumeTimes":%q}}`, limit.Load()))
	}})
}

func TestNothingIsHandedOutThatJavaWouldAckAway(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, 1).Nodes[0]
	born := time.Now().Add(-5 * time.Hour).UnixMilli()
	node.Send("orders", &apipb.Message{Id: "old", Body: []byte("old"), BornMs: born})
	var limit atomic.Value
	client := dialJava(t, node, &limit)
	// next fails the test if Java would ack the message after a failure, or without showing it.
	next := func(popper consumer, want string, most int32) remoting.Message {
		t.Helper()
		got := popper.pop()
		expectBodies(t, got, want)
		if times := got[0].ReconsumeTimes; times > most || times == most && time.Since(time.UnixMilli(got[0].BornMs)) > 4*time.Hour {
			t.Fatalf("a client with the limit %d would drop %+v", most, got[0])
		} else if times < most && got[0].BornMs != born {
			t.Fatalf("the born time changed before the last attempt: %+v", got[0])
		}
		return got[0]
	}

	t.Log("a failure at the limit is dead-lettered at once")
	limit.Store("2")
	popper := consumer{Client: client, group: "fails"}
	popper.fail(next(popper, "old#0", 2), "0")
	popper.fail(next(popper, "old#1", 2), "0")
	popper.fail(next(popper, "old#2", 2), "7200000")
	expectLeft(t, node, "fails", 0, 1)

	t.Log("so is a message that is past the limit when it is popped")
	popper = consumer{Client: client, group: "lowered"}
	popper.fail(next(popper, "old#0", 2), "0")
	limit.Store("0")
	popper.popNothing()
	expectLeft(t, node, "lowered", 0, 1)

	t.Log("a client that does not say its limit is safe under any")
	limit.Store("")
	popper = consumer{Client: client, group: "silent"}
	popper.fail(next(popper, "old#0", 0), "0")
	popper.fail(next(popper, "old#0", 0), "0")
	expectLeft(t, node, "silent", 1, 0)

	t.Log("the default limit is 16, even where the group allows more")
	limit.Store("-1")
	node.CreateGroup("default", &apipb.GroupConfig{MaxAttempts: new(uint32(100))})
	popper = consumer{Client: client, group: "default"}
	for times := range 17 {
		popper.fail(next(popper, fmt.Sprint("old#", times), 16), "0")
	}
	expectLeft(t, node, "default", 0, 1)
}

func TestAssignments(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	node := c.Nodes[0]
	if _, err := node.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "orders", Config: &apipb.TopicConfig{Queues: new(uint32(2))}}); err != nil {
		t.Fatal(err)
	}
	popper := consumer{Client: remotingtest.Dial(t, node), group: "billing"}
	expect := func(topic, model, want string) {
		t.Helper()
		reply := popper.Must(remoting.QueryAssignment, map[string]string{"topic": topic, "consumerGroup": "billing", "clientId": "host@1", "messageModel": model})
		if want = `{"messageQueueAssignments":` + want + `}`; string(reply.Body) != want {
			t.Fatalf("got %s, want %s", reply.Body, want)
		}
	}
	one := func(id int, mode string) string {
		return fmt.Sprintf(`{"messageQueue":{"brokerName":"ferry","queueId":%d,"topic":"orders"},"mode":%q}`, id, mode)
	}
	expect("orders", "CLUSTERING", "null")
	popper.heartbeat("CONSUME_FROM_FIRST_OFFSET")
	expect("orders", "CLUSTERING", "["+one(-1, "POP")+"]")
	expect("%RETRY%billing", "CLUSTERING", "[]")
	expect("orders", "BROADCASTING", "["+one(0, "PULL")+","+one(1, "PULL")+"]")

	for mode, want := range map[string]int{"POP": remoting.Success, "PULL": remoting.Success, "PEEK": remoting.MessageIllegal} {
		popper.Expect(want, remoting.SetConsumeMode, map[string]string{"topic": "orders", "consumerGroup": "billing", "mode": mode})
	}
}

func TestANewGroupStartsWhereItsConsumerSays(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	node := c.Nodes[0]
	// Once a topic has lost a message to retention, its end and its start differ for a new group.
	config := &apipb.TopicConfig{RetentionMs: new(time.Hour.Milliseconds()), KeepUnacked: new(false)}
	if _, err := node.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "orders", Config: config}); err != nil {
		t.Fatal(err)
	}
	node.Send("orders", nodetest.Messages("expired", 1)...)
	c.Advance(2 * time.Hour)
	c.Eventually(func() error {
		if first := node.Topic("orders").FirstOffset; first == 0 {
			return fmt.Errorf("the topic starts at %d", first)
		}
		return nil
	})
	node.Send("orders", nodetest.Messages("before", 1)...)
	first, last := consumer{Client: remotingtest.Dial(t, node), group: "first"}, consumer{Client: remotingtest.Dial(t, node), group: "last"}
	first.heartbeat("CONSUME_FROM_FIRST_OFFSET")
	last.heartbeat("CONSUME_FROM_LAST_OFFSET")
	node.Send("orders", nodetest.Messages("after", 1)...)
	expectBodies(t, first.pop("initMode", "0"), "before0#0", "after0#0")
	expectBodies(t, last.pop(), "after0#0")
}

func TestPopsKeepToGrantsAndNamespaces(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	node := c.Nodes[0]
	dial := func(tenant string) consumer {
		grant := &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: tenant + "%*", Groups: tenant + "%*"}
		return consumer{remotingtest.DialWith(t, node.Address, remotingtest.As(c, tenant, grant)), "billing", []string{"ns", tenant, "nsd", "true"}}
	}
	ann, bob := dial("ann"), dial("bob")
	node.Send("ann%orders", nodetest.Messages("ann", 1)...)
	node.Send("bob%orders", nodetest.Messages("bob", 1)...)
	got := ann.pop()
	if expectBodies(t, got, "ann0#0"); got[0].Topic != "orders" {
		t.Fatalf("the topic is shown as %s", got[0].Topic)
	}

	answer := []string{"extraInfo", receiptOf(got[0]), "invisibleTime", "0"}
	intruder := consumer{bob.Client, "billing", ann.fields}
	for _, code := range []int{remoting.AckMessage, remoting.ChangeInvisibleTime} {
		bob.Expect(remoting.MessageIllegal, code, nil, bob.with(answer...)...)
		bob.Expect(remoting.NoPermission, code, nil, intruder.with(answer...)...)
	}
	bob.Expect(remoting.NoPermission, remoting.PopMessage, nil, intruder.popFields()...)
	bob.Expect(remoting.NoPermission, remoting.BatchAckMessage, `{"acks":[{"c":"billing","t":"orders","r":"x"}]}`, ann.fields...)
	bob.Expect(remoting.NoPermission, remoting.QueryAssignment, `{"topic":"orders","consumerGroup":"billing"}`, ann.fields...)
	bob.Expect(remoting.NoPermission, remoting.SetConsumeMode, `{"topic":"orders","consumerGroup":"billing","mode":"POP"}`, bob.fields...)
	expectLeft(t, node, "ann%billing", 1, 0)
	ann.ack(got[0])
	expectLeft(t, node, "ann%billing", 0, 0)

	t.Log("a pop that waits while its grant is revoked gets nothing, and spends no attempt")
	replied := make(chan int, 1)
	ann.group = "waiting"
	if err := ann.Conn.Start(ann.Context(), remoting.NewFrame(remoting.PopMessage, nil, ann.popFields("pollTime", "60000", "exp", "late")...), func(reply *remoting.Frame, err error) {
		if err != nil {
			reply = &remoting.Frame{Code: -1}
		}
		replied <- reply.Code
	}); err != nil {
		t.Fatal(err)
	}
	c.Eventually(func() error {
		_, err := node.Admin().DescribeGroup(c.Context(), &apipb.Name{Name: "ann%waiting"})
		return err
	})
	revoke := &apipb.GrantRequest{Name: "ann", Revoke: true, Grant: &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: "ann%*"}}
	if _, err := node.Admin().ChangeGrant(c.Context(), revoke); err != nil {
		t.Fatal(err)
	}
	node.Send("ann%orders", &apipb.Message{Id: "late", Tag: "late", Body: []byte("late")})
	if code := <-replied; code != remoting.NoPermission {
		t.Fatalf("the pop got code %d", code)
	}
	if late := node.Take("ann%orders", "ann%waiting", 1, time.Minute)[0]; late.Message.Id != "late" || late.Attempt != 1 {
		t.Fatalf("got %v", late)
	}
}

// With a namespace of the old kind, Java answers with the group's whole name and the topic's short one.
func TestAnAnswerMayLeaveOutItsTopicsNamespace(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, 1).Nodes[0]
	client := remotingtest.Dial(t, node)
	for _, c := range []struct{ group, popped, answered string }{
		{"prod%a", "prod%orders", "orders"}, {"prod%b", "%DLQ%prod%a", "%DLQ%a"}, {"test%a", "test%orders", "test%orders"}, {"prod%c", "orders", "orders"},
	} {
		node.Send(c.popped, nodetest.Messages("m", 2)...)
		popper := consumer{Client: client, group: c.group}
		got := popper.pop("topic", c.popped)
		expectBodies(t, got, "m0#0", "m1#0")
		client.Must(remoting.AckMessage, nil, "topic", c.answered, "consumerGroup", c.group, "extraInfo", receiptOf(got[0]))
		client.Must(remoting.ChangeInvisibleTime, nil, "topic", c.answered, "consumerGroup", c.group, "extraInfo", receiptOf(got[1]), "invisibleTime", "100")
		expectBodies(t, popper.pop("topic", c.popped, "pollTime", "30000"), "m1#1")
	}
}
