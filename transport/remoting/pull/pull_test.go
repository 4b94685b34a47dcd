package pull_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

const retryTopic = remoting.RetryPrefix + "g"

// consumer is a member of group g, on a topic t that has one queue.
type consumer struct {
	*remotingtest.Client
	t *testing.T
}

func start(t *testing.T, nodes int) *nodetest.Cluster {
	t.Parallel()
	c := nodetest.Start(t, nodes)
	createTopic(t, c, "t")
	return c
}

func createTopic(t *testing.T, c *nodetest.Cluster, name string) {
	if _, err := c.Nodes[0].Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{Queues: new(uint32(1))}}); err != nil {
		t.Fatal(err)
	}
}

func dial(t *testing.T, node *nodetest.Node) consumer { return consumer{remotingtest.Dial(t, node), t} }

func (c consumer) join(expressionType, expression string) consumer {
	c.Must(remoting.Heartbeat, fmt.Sprintf(`{"clientID":"one","consumerDataSet":[{"groupName":"g","consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",
		"consumeFromWhere":"CONSUME_FROM_LAST_OFFSET","subscriptionDataSet":[{"topic":"t","expressionType":%q,"subString":%q}]}]}`, expressionType, expression))
	return c
}

func pullFields(topic string, from, flags int, more ...string) []string {
	return append([]string{
		"consumerGroup", "g", "topic", topic, "queueId", "0", "queueOffset", strconv.Itoa(from), "maxMsgNums", "32",
		"sysFlag", strconv.Itoa(flags), "suspendTimeoutMillis", "20000",
	}, more...)
}

func (c consumer) wantPull(code int, next string, fields []string, bodies ...string) []remoting.Message {
	c.t.Helper()
	reply := c.Expect(code, remoting.PullMessage, nil, fields...)
	messages := c.Messages(reply)
	var got []string
	for _, message := range messages {
		got = append(got, string(message.Body))
	}
	if at := reply.Fields.Get("nextBeginOffset"); at != next || !slices.Equal(got, bodies) {
		c.t.Fatalf("the pull got %q and ends at %s, not %q and %s", got, at, bodies, next)
	}
	return messages
}

func (c consumer) wantOffset(code int, want string, more ...string) {
	c.t.Helper()
	if got := c.Must(code, nil, append([]string{"consumerGroup", "g", "topic", "t", "queueId", "0"}, more...)...).Fields.Get("offset"); got != want {
		c.t.Fatalf("request %d got offset %s, not %s", code, got, want)
	}
}

func (c consumer) commit(topic string, offset int) {
	c.Must(remoting.CommitOffset, nil, "consumerGroup", "g", "topic", topic, "queueId", "0", "commitOffset", strconv.Itoa(offset))
}

// holdAfterCommit starts a pull that commits and then waits, and returns once its commit has left a backlog.
func (c consumer) holdAfterCommit(cluster *nodetest.Cluster, node *nodetest.Node, from, commit int, backlog uint64) <-chan *remoting.Frame {
	held := make(chan *remoting.Frame, 1)
	go func() {
		fields := pullFields("t", from, remoting.PullWaits|remoting.PullCommits, "commitOffset", strconv.Itoa(commit))
		reply, _ := c.Conn.Call(c.t.Context(), remoting.NewFrame(remoting.PullMessage, nil, fields...))
		held <- reply
	}()
	cluster.Eventually(func() error {
		if got := node.Group("g").Backlog; got != backlog {
			return fmt.Errorf("the backlog is %d", got)
		}
		return nil
	})
	return held
}

func send(node *nodetest.Node, tag string, bodies ...string) {
	for _, body := range bodies {
		node.Send("t", &apipb.Message{Id: body, Body: []byte(body), Tag: tag, Properties: map[string]string{"name": body}})
	}
}

func wantBacklog(t *testing.T, node *nodetest.Node, want uint64) {
	t.Helper()
	if got := node.Group("g").Backlog; got != want {
		t.Fatalf("the backlog is %d, not %d", got, want)
	}
}

func TestAHeldPullOutlastsItsLeader(t *testing.T) {
	c := start(t, 3)
	follower := c.Follower()
	client := dial(t, follower).join("TAG", "*")
	send(follower, "", "a", "b")
	client.wantOffset(remoting.QueryConsumerOffset, "0")
	client.wantPull(remoting.Success, "2", pullFields("t", 0, 0), "a", "b")

	held := client.holdAfterCommit(c, follower, 2, 1, 1)
	c.Leader().Crash()
	send(follower, "", "c")
	if reply := <-held; reply == nil || reply.Code != remoting.Success || string(client.Messages(reply)[0].Body) != "c" {
		t.Fatalf("the held pull got %+v", reply)
	}

	// A new connection has sent no heartbeat, and gets what is not committed.
	again := dial(t, follower)
	again.wantOffset(remoting.QueryConsumerOffset, "1")
	again.wantPull(remoting.Success, "3", pullFields("t", 1, 0), "b", "c")
	again.commit("t", 3)
	again.wantPull(remoting.PullNotFound, "3", pullFields("t", 3, 0))
	wantBacklog(t, follower, 0)
}

func TestASendBackComesThroughTheRetryTopicUntilItsLimit(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	client := dial(t, node).join("TAG", "red")
	send(node, "blue", "skipped")
	send(node, "red", "a")
	first := client.wantPull(remoting.Success, "2", pullFields("t", 0, 0), "a")[0]
	sendBack := func(message remoting.Message) {
		client.Must(remoting.SendBack, nil, "group", "g", "originTopic", "t", "offset", fmt.Sprint(message.PhysicalOffset), "delayLevel", "1", "maxReconsumeTimes", "1")
	}
	sendBack(first)
	client.commit("t", 2)
	wantBacklog(t, node, 1)

	second := client.wantPull(remoting.Success, "1", pullFields(retryTopic, 0, remoting.PullWaits), "a")[0]
	if second.Topic != retryTopic || second.Properties.Get(remoting.PropertyRetryTopic) != "t" || second.ReconsumeTimes != 1 {
		t.Fatalf("the retry is %+v", second)
	}
	sendBack(second)
	client.commit(retryTopic, 1)
	c.Eventually(func() error {
		if letters := node.DeadLetters("g"); len(letters) != 1 || letters[0].Origin.Attempts != 2 {
			return fmt.Errorf("the dead letters are %v", letters)
		}
		return nil
	})
	wantBacklog(t, node, 0)
}

func TestLitePullsSeekAndFilter(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	client := dial(t, node)
	lite := func(from int, kind, expression string) []string {
		return pullFields("t", from, remoting.PullLite|remoting.PullFilters|remoting.PullWaits, "expressionType", kind, "subscription", expression)
	}
	send(node, "red", "a", "b")
	before := client.wantPull(remoting.Success, "2", lite(1, "TAG", "*"), "b")[0].StoreMs
	c.Eventually(func() error {
		if time.Now().UnixMilli() < before+50 {
			return fmt.Errorf("the clock has not moved")
		}
		return nil
	})
	send(node, "blue", "c")
	client.wantOffset(remoting.GetMinOffset, "0")
	client.wantOffset(remoting.GetMaxOffset, "3")
	client.wantOffset(remoting.SearchOffset, "2", "timestamp", fmt.Sprint(before+1))
	client.wantOffset(remoting.SearchOffset, "1", "timestamp", fmt.Sprint(before), "boundaryType", "UPPER")
	client.wantPull(remoting.Success, "3", lite(0, "TAG", "blue"), "c")
	client.wantPull(remoting.Success, "3", lite(0, "SQL92", "name IN ('a', 'c')"), "a", "c")
	client.wantPull(remoting.PullOffsetMoved, "3", lite(9, "TAG", "*"))
	client.Expect(remoting.BadFilter, remoting.PullMessage, nil, lite(0, "SQL92", "name ==")...)

	// Each waiting reader of a queue is woken, whatever the filters of those before it.
	replies := make(chan string, 3)
	for _, tag := range []string{"green", "blue", "red"} {
		go func() {
			if reply, err := client.Conn.Call(t.Context(), remoting.NewFrame(remoting.PullMessage, nil, lite(3, "TAG", tag)...)); err == nil && reply.Code == remoting.Success {
				replies <- tag
			}
		}()
	}
	for _, tag := range []string{"red", "blue", "green"} {
		send(node, tag, "late "+tag)
		select {
		case got := <-replies:
			if got != tag {
				t.Fatalf("a message tagged %s went to the reader of %s", tag, got)
			}
		case <-time.After(15 * time.Second):
			t.Fatalf("the reader of %s was not woken", tag)
		}
	}
}

func TestAHeldPullEndsEmptyWhenItsConsumerLeaves(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	client := dial(t, node).join("TAG", "*")
	send(node, "", "a")
	unbounded := []string{"consumerGroup", "g", "topic", "t", "queueId", "0", "queueOffset", "0", "maxMsgNums", "0"}
	client.wantPull(remoting.Success, "1", unbounded, "a")
	held := client.holdAfterCommit(c, node, 1, 1, 0)
	client.Must(remoting.UnregisterClient, nil, "clientID", "one", "consumerGroup", "g")
	if reply := <-held; reply == nil || reply.Code != remoting.PullNotFound {
		t.Fatalf("the held pull got %+v", reply)
	}
}

func TestALiteCommitLeavesWhatItsFilterSkippedToAnother(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	red := &apipb.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 1, InvisibleMs: 60_000, TagFilter: "red"}
	node.Receive(red)
	send(node, "red", "a")
	send(node, "blue", "b")
	client := dial(t, node)
	client.wantPull(remoting.Success, "2", pullFields("t", 0, remoting.PullLite|remoting.PullFilters, "subscription", "blue"), "b")
	client.commit("t", 2)
	if got := nodetest.Bodies(node.Receive(red)); !slices.Equal(got, []string{"a"}) {
		t.Fatalf("the other consumer got %q", got)
	}
}

func TestPositionsThatNameNothingAreRefused(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	client := dial(t, node)
	client.Expect(remoting.NoSubscription, remoting.PullMessage, nil, pullFields("t", 0, 0)...)
	client.join("SQL92", "name = 'b'")
	send(node, "", "a", "b")
	client.wantPull(remoting.PullOffsetMoved, "0", pullFields("t", 2, 0))
	client.wantPull(remoting.PullOffsetMoved, "0", pullFields(retryTopic, 1<<40, 0))
	client.wantPull(remoting.Success, "2", pullFields("t", 0, 0), "b")
	client.commit("t", 1<<40)
	for _, queue := range []string{"1", "1000", "-1", "x"} {
		fields := []string{"consumerGroup", "g", "topic", "t", "queueId", queue, "queueOffset", "0", "maxMsgNums", "1"}
		client.Expect(remoting.MessageIllegal, remoting.PullMessage, nil, fields...)
		client.Expect(remoting.MessageIllegal, remoting.GetMaxOffset, nil, fields...)
	}
	client.Expect(remoting.SystemError, remoting.SendBack, nil, "group", "g", "originTopic", "t", "offset", "9223372036854775807")
	client.Expect(remoting.MessageIllegal, remoting.SendBack, nil, "group", "g", "originTopic", "t", "offset", "-1")
	client.Expect(remoting.TopicNotFound, remoting.SendBack, nil, "group", "g", "originTopic", "missing", "offset", "0")
	client.Expect(remoting.NoPermission, remoting.PullMessage, nil, pullFields(remoting.RetryPrefix+"other", 0, 0)...)
	wantBacklog(t, node, 1)
	if damaged := node.Metric("ferry_damaged_reads_total"); damaged != 0 || node.Failure() != nil {
		t.Fatalf("the node counted %v damaged reads, and failed with %v", damaged, node.Failure())
	}
}

func TestATenantReadsOnlyItsOwnTopics(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	node := c.Nodes[0]
	createTopic(t, c, "t")
	as := func(user, topics string) consumer {
		return consumer{remotingtest.DialWith(t, node.Address, remotingtest.As(c, user, &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: topics, Groups: "g"})), t}
	}
	owner, other := as("ann", "t").join("TAG", "*"), as("bob", "u")
	send(node, "", "a")
	owner.wantPull(remoting.Success, "1", pullFields("t", 0, 0), "a")
	owner.Must(remoting.SendBack, nil, "group", "g", "originTopic", "t", "offset", "0", "delayLevel", "1")
	owner.wantPull(remoting.Success, "1", pullFields(retryTopic, 0, remoting.PullWaits), "a")

	for _, code := range []int{remoting.PullMessage, remoting.QueryConsumerOffset, remoting.CommitOffset, remoting.GetMaxOffset, remoting.SendBack} {
		other.Expect(remoting.NoPermission, code, nil, pullFields("t", 0, 0, "commitOffset", "1", "group", "g", "originTopic", "t", "offset", "0")...)
	}
	other.Expect(remoting.NoSubscription, remoting.PullMessage, nil, pullFields(retryTopic, 0, 0)...)
	other.commit(retryTopic, 1)
	wantBacklog(t, node, 1)

	// These two clients would take a refusal for an answer.
	for _, request := range []*remoting.Frame{
		{Code: remoting.QueryConsumerOffset, Language: "JAVA", Version: 409, Fields: remoting.NewFields(pullFields("t", 0, 0)...)},
		{Code: remoting.SendBack, Language: "GO", Version: 317, Fields: remoting.NewFields("group", "g", "originTopic", "t", "offset", "0")},
	} {
		if reply, err := as(request.Language, "u").Conn.Call(c.Context(), request); err == nil {
			t.Errorf("request %d was answered with %d", request.Code, reply.Code)
		}
	}
}

func TestAFollowerServesAPlainPullFromItsOwnLog(t *testing.T) {
	c := start(t, 3)
	send(c.Leader(), "", "a", "b")
	c.Verify() // The follower has them now.
	dial(t, c.Follower()).wantPull(remoting.Success, "2", pullFields("t", 0, remoting.PullLite|remoting.PullFilters, "subscription", "*"), "a", "b")
	c.Eventually(func() error {
		if delivered := c.Leader().Metric("ferry_messages_delivered_total"); delivered != 2 {
			return fmt.Errorf("%v messages count as delivered", delivered)
		}
		return nil
	})
}
