package members_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// goHeartbeat is in the Go client's spelling, with its null sets and its empty expression type.
const goHeartbeat = `{"clientID":"10.0.0.1@7","producerDataSet":[],"consumerDataSet":[{"groupName":"go","consumeType":"CONSUME_PASSIVELY",` +
	`"messageModel":"CLUSTERING","consumeFromWhere":"CONSUME_FROM_TIMESTAMP","unitMode":false,"subscriptionDataSet":[` +
	`{"classFilterMode":false,"topic":"u","subString":"a || b","tagsSet":["a","b"],"codeSet":["97","98"],"subVersion":%d,"expressionType":""},` +
	`{"classFilterMode":false,"topic":"%%RETRY%%go","subString":"*","tagsSet":null,"codeSet":null,"subVersion":1,"expressionType":"TAG"},` +
	`{"classFilterMode":false,"topic":"t","subString":"n > 1","tagsSet":[],"codeSet":[],"subVersion":1,"expressionType":"SQL92"}]}]}`

func TestHeartbeats(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()

	t.Run("only a change is written", func(t *testing.T) {
		conn := remotingtest.Dial(t, n)
		reply := conn.Must(remoting.Heartbeat, fmt.Sprintf(goHeartbeat, 1))
		want(t, "the version, and the offer of short heartbeats", fmt.Sprint(reply.Version, reply.Fields), "475 []")
		conn.Await(remoting.ConsumersChanged)
		before := n.Metric("ferry_applied_index")
		conn.Must(remoting.Heartbeat, fmt.Sprintf(goHeartbeat, 2))
		remotingtest.Dial(t, n).Must(remoting.Heartbeat, heartbeat("producer"))
		short := conn.Must(remoting.Heartbeat, with(heartbeat("10.0.0.1@7", pushing("go")), "withoutSub", true))
		want(t, "the reply to a short heartbeat", short.Fields.Get("IS_SUB_CHANGE"), true)
		want(t, "the peers", peers(conn, "go"), "10.0.0.1@7")
		want(t, "entries written", n.Metric("ferry_applied_index")-before, 0)

		group := n.Group("go")
		member := group.Classic.Consumers[0]
		want(t, "client ids", group.ClientIds, "[10.0.0.1@7]")
		want(t, "topics", len(group.Topics), 2)
		want(t, "the member", []any{member.Kind, member.Start, member.Language, strings.HasPrefix(member.Address, "127.")}, "[CLASSIC_KIND_PUSH CONSUME_FROM_TIMESTAMP GO true]")
		want(t, "its filters", []any{len(member.Subscriptions), member.Subscriptions[0].Sql, member.Subscriptions[1].Tags}, "[2 n > 1 a || b]")
		want(t, "the gauge", n.Metric("ferry_classic_consumers"), 1)
	})

	t.Run("bad input", func(t *testing.T) {
		conn := remotingtest.Dial(t, n)
		filtered := func(name string, value any, expression string) object {
			return with(pushing("bad"), "subscriptionDataSet", []object{{"topic": "t", "subString": expression, name: value}})
		}
		var manyTopics []string
		for i := range 1001 {
			manyTopics = append(manyTopics, fmt.Sprint("t", i))
		}
		n.CreateGroup("lite", &apipb.GroupConfig{LiteParent: new("parent")})
		for _, bad := range []struct {
			body   any
			code   int
			remark string
		}{
			{"{", remoting.MessageIllegal, ""},
			{heartbeat(""), remoting.MessageIllegal, "no clientID"},
			{heartbeat("a\x00"), remoting.MessageIllegal, "control character"},
			{heartbeat("a", pushing("no spaces", "t")), remoting.MessageIllegal, "group name"},
			{heartbeat("a", pushing("bad", "no spaces")), remoting.MessageIllegal, "topic name"},
			{heartbeat("a", pushing("bad", "t", "t")), remoting.MessageIllegal, "twice"},
			{heartbeat("a", pushing("bad", manyTopics...)), remoting.MessageIllegal, "1001 topics"},
			{heartbeat("a", filtered("expressionType", "SQL92", "n >")), remoting.BadFilter, `group "bad"`},
			{heartbeat("a", filtered("expressionType", "REGEX", "a")), remoting.BadFilter, "use TAG or SQL92"},
			{heartbeat("a", filtered("classFilterMode", true, "com.example.Filter")), remoting.BadFilter, "Java class"},
			{heartbeat("a", pushing("lite", "t")), remoting.SystemError, "lite topics"},
		} {
			wantRemark(t, conn.Expect(bad.code, remoting.Heartbeat, bad.body), bad.remark)
		}
		want(t, "the peers", peers(conn, "bad"), "")

		// One refused group does not fail the others, and is reported.
		conn.Must(remoting.Heartbeat, heartbeat("a", pushing("lite", "t"), pushing("good", "t")))
		want(t, "the peers", peers(conn, "good")+"/"+peers(conn, "lite"), "a/")

		check := func(sql string) object {
			return object{"group": "g", "subscriptionData": object{"topic": "t", "subString": sql, "expressionType": "SQL92"}}
		}
		conn.Must(remoting.CheckClientConfig, check("n > 1"))
		conn.Expect(remoting.BadFilter, remoting.CheckClientConfig, check("n >"))
	})

	t.Run("namespaces", func(t *testing.T) {
		conn, prod := remotingtest.Dial(t, n), []string{"ns", "prod", "nsd", "true"}
		conn.Must(remoting.Heartbeat, heartbeat("a", pushing("g", "t")), prod...)
		want(t, "the notice's group", conn.Await(remoting.ConsumersChanged).Fields.Get("consumerGroup"), "g")
		want(t, "the peers inside and outside", peers(conn, "g", prod...)+"/"+peers(remotingtest.Dial(t, n), "g"), "a/")
		want(t, "the topic", n.Group("prod%g").Topics[0].Topic, "prod%t")
		want(t, "locks", lock(t, c, conn, locking("a", "g", "t", 3), prod...), "[3]")
		want(t, "the retry queue's lock", lock(t, c, conn, locking("a", "g", "%RETRY%g", 0), prod...), "[0]")
		conn.Must(remoting.UnregisterClient, nil, append(prod, "clientID", "a", "consumerGroup", "g")...)
		want(t, "the peers", peers(conn, "g", prod...), "")
	})

	t.Run("a topic that comes later", func(t *testing.T) {
		n.CreateGroup("waits", nil)
		n.Set(&apipb.Settings{AutoCreate: new(false)})
		conn := remotingtest.Dial(t, n)
		conn.Expect(remoting.GroupNotFound, remoting.Heartbeat, heartbeat("a", pushing("missing", "t")))
		conn.Must(remoting.Heartbeat, heartbeat("a", with(pushing("waits", "later", "t"), "consumeFromWhere", "CONSUME_FROM_LAST_OFFSET")))
		want(t, "topics", len(n.Group("waits").Topics), 1)
		if _, err := n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "later"}); err != nil {
			t.Fatal(err)
		}
		n.Send("later", nodetest.Messages("m", 3)...)
		want(t, "the backlog", n.Group("waits").Backlog, 3)
	})
}

func TestAMemberNeedsGrantsAndBelongsToOneUser(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	n := c.Leader()
	dial := func(user, topics string) *remotingtest.Client {
		return remotingtest.DialWith(t, n.Address, remotingtest.As(c, user, &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: topics, Groups: "g"}))
	}
	ann, bob := dial("ann", "t"), dial("bob", "*")
	ann.Expect(remoting.NoPermission, remoting.Heartbeat, heartbeat("a", pushing("g", "t", "secret")))
	ann.Expect(remoting.NoPermission, remoting.Heartbeat, heartbeat("a", pushing("other")))
	ann.Must(remoting.Heartbeat, heartbeat("a", pushing("g", "t")))
	ann.Await(remoting.ConsumersChanged)
	ann.Expect(remoting.NoPermission, remoting.GetConsumerList, nil, "consumerGroup", "other")
	ann.Expect(remoting.NoPermission, remoting.UnregisterClient, nil, "clientID", "a", "consumerGroup", "other")
	ann.Expect(remoting.NoPermission, remoting.LockQueues, locking("a", "g", "secret", 0))
	ann.Expect(remoting.NoPermission, remoting.CheckClientConfig, object{"group": "g", "subscriptionData": object{"topic": "secret"}})
	want(t, "ann's lock", lock(t, c, ann, locking("a", "g", "t", 0)), "[0]")

	wantRemark(t, bob.Expect(remoting.NoPermission, remoting.Heartbeat, heartbeat("a", pushing("g", "t"))), "another user")
	bob.Expect(remoting.NoPermission, remoting.UnlockQueues, locking("a", "g", "t", 0))
	bob.Must(remoting.UnregisterClient, nil, "clientID", "a", "consumerGroup", "g")
	member := n.Group("g").Classic.GetConsumers()
	want(t, "the members", len(member), 1)
	want(t, "its user and locks", []any{member[0].User, member[0].Locks}, "[ann 1]")
}
