package members_test

import (
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func startWithOneQueue(t *testing.T) (*nodetest.Cluster, *nodetest.Node) {
	t.Helper()
	c := nodetest.Start(t, 1)
	if _, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Queues: new(uint32(1))}}); err != nil {
		t.Fatal(err)
	}
	return c, c.Leader()
}

func pulling(group string, from, flags int, more ...string) []string {
	return append([]string{
		"consumerGroup", group, "topic", "t", "queueId", "0", "queueOffset", strconv.Itoa(from), "maxMsgNums", "32",
		"sysFlag", strconv.Itoa(flags), "suspendTimeoutMillis", "20000",
	}, more...)
}

func sendTagged(n *nodetest.Node, tag string) {
	messages := nodetest.Messages(tag, 1)
	messages[0].Tag = tag
	n.Send("t", messages...)
}

func pulled(conn *remotingtest.Client, fields []string) int {
	return len(conn.Messages(conn.Must(remoting.PullMessage, nil, fields...)))
}

// A client drops the tags that it did not ask for, and moves past them.
func TestNoProcessReadsWithTheFilterOfAnotherThatHasItsID(t *testing.T) {
	t.Parallel()
	c, n := startWithOneQueue(t)
	sendTagged(n, "old")
	sendTagged(n, "new")
	for group, consumer := range map[string]func(string, ...string) object{"shared": pushing, "all": broadcasting} {
		old, updated := start(t, c.Nodes, "twin", consumer(group, "t:old")).conns[0], start(t, c.Nodes, "twin", consumer(group, "t:new")).conns[0]
		old.Expect(remoting.NoSubscription, remoting.PullMessage, nil, pulling(group, 0, 0)...)
		want(t, "messages for the later heartbeat", pulled(updated, pulling(group, 0, 0)), 1)
		old.Must(remoting.Heartbeat, heartbeat("twin", consumer(group, "t:old")))
		updated.Expect(remoting.NoSubscription, remoting.PullMessage, nil, pulling(group, 0, 0)...)
		if group == "all" {
			want(t, "messages for the first process in its turn", pulled(old, pulling(group, 0, 0)), 1)
		} else {
			old.Close()
		}
	}
	awaitConflict(t, c, "all", "client_id")
}

// Java filters a reply by the subscription that it had when it sent the pull.
func TestAHeldPullEndsWhenItsConsumerSubscribesAnew(t *testing.T) {
	t.Parallel()
	c, n := startWithOneQueue(t)
	conn := start(t, c.Nodes, "a", pushing("g", "t:old")).conns[0]
	sendTagged(n, "old")
	want(t, "the first pull", pulled(conn, pulling("g", 0, 0)), 1)
	held := make(chan *remoting.Frame, 1)
	go func() {
		fields := pulling("g", 1, remoting.PullWaits|remoting.PullCommits, "commitOffset", "1")
		reply, _ := conn.Conn.Call(t.Context(), remoting.NewFrame(remoting.PullMessage, nil, fields...))
		held <- reply
	}()
	c.Eventually(func() error { return wantZero(float64(n.Group("g").Backlog)) })

	conn.Must(remoting.Heartbeat, heartbeat("a", pushing("g", "t:old||new")))
	sendTagged(n, "new")
	if reply := <-held; reply == nil || len(reply.Body) > 0 {
		t.Fatal("a pull from before the new subscription failed, or got a message that its client would drop")
	}
	want(t, "the next pull", pulled(conn, pulling("g", 1, 0)), 1)
}

func TestEveryNodeCountsWhatIsReadWithoutLeases(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n := c.Follower()
	if _, err := n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Queues: new(uint32(1))}}); err != nil {
		t.Fatal(err)
	}
	for _, tag := range []string{"w", "x", "y"} {
		sendTagged(n, tag)
	}
	broadcaster, lite := start(t, c.Nodes, "a", broadcasting("all", "t")).conns[0], remotingtest.Dial(t, n)
	want(t, "the broadcaster's messages", pulled(broadcaster, pulling("all", 0, 0)), 3)
	bySQL := pulling("lite", 0, remoting.PullLite|remoting.PullFilters, "expressionType", "SQL92", "subscription", "TAGS = 'y'")
	want(t, "the lite pull consumer's messages", pulled(lite, bySQL), 1)
	for _, node := range c.Nodes {
		c.Eventually(func() error { return wantZero(node.Metric("ferry_messages_delivered_total") - 4) })
	}
}

func TestABroadcasterDoesNotChooseWhereItsGroupStarts(t *testing.T) {
	t.Parallel()
	c, n := startWithOneQueue(t)
	n.Send("t", nodetest.Messages("m", 3)...)
	sharing := start(t, c.Nodes, "a", with(pushing("g", "t"), "consumeFromWhere", "CONSUME_FROM_TIMESTAMP")).conns[0]
	broadcaster := start(t, c.Nodes, "b", broadcasting("g", "t")).conns[0]
	want(t, "the broadcaster's messages", pulled(broadcaster, pulling("g", 2, 0)), 1)
	want(t, "the backlog", n.Group("g").Backlog, 3)
	want(t, "the clustering consumer's messages", pulled(sharing, pulling("g", 0, 0)), 3)
}
