package members_test

import (
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// javaConsumer is a push consumer of topic t in group g, whose subscription has a version.
type javaConsumer struct {
	*remotingtest.Client
	model   string
	current []object
}

func startJava(t *testing.T, n *nodetest.Node, model, tags string, version int) *javaConsumer {
	j := &javaConsumer{Client: remotingtest.Dial(t, n), model: model}
	j.subscribe(tags, version)
	j.heartbeat()
	return j
}

func (j *javaConsumer) subscribe(tags string, version int) {
	j.current = []object{{"topic": "t", "subString": tags, "expressionType": "TAG", "subVersion": version}}
	j.Report(object{"subscriptionSet": j.current})
}

func (j *javaConsumer) heartbeat() {
	j.Must(remoting.Heartbeat, heartbeat("a", with(with(pushing("g"), "messageModel", j.model), "subscriptionDataSet", j.current)))
}

func pullingAs(version, from int) []string {
	return pulling("g", from, 0, "subVersion", strconv.Itoa(version))
}

func inBothModels(t *testing.T, test func(t *testing.T, n *nodetest.Node, model string)) {
	t.Parallel()
	for _, model := range []string{"CLUSTERING", "BROADCASTING"} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			_, n := startWithOneQueue(t)
			test(t, n, model)
		})
	}
}

// Its client would drop the new tag, and move past it.
func TestAPullThatAHeartbeatOvertookIsNotServed(t *testing.T) {
	inBothModels(t, func(t *testing.T, n *nodetest.Node, model string) {
		java := startJava(t, n, model, "old", 100)
		java.subscribe("old||new", 200)
		java.heartbeat()
		sendTagged(n, "new")
		java.Expect(remoting.StaleSubscription, remoting.PullMessage, nil, pullingAs(100, 0)...)
		java.Expect(remoting.StaleSubscription, remoting.PullMessage, nil, pulling("g", 0, remoting.PullFilters, "subscription", "old")...)
		want(t, "the next pull", pulled(java.Client, pullingAs(200, 0)), 1)
	})
}

// The old filter would pass over the new tag. Java sends no heartbeat for a change while another is under way.
func TestAPullThatIsAheadOfItsHeartbeatIsNotServed(t *testing.T) {
	inBothModels(t, func(t *testing.T, n *nodetest.Node, model string) {
		java := startJava(t, n, model, "old", 100)
		java.subscribe("new", 200)
		sendTagged(n, "new")
		java.Expect(remoting.StaleSubscription, remoting.PullMessage, nil, pullingAs(200, 0)...)
		java.heartbeat()
		want(t, "the pull after the heartbeat", pulled(java.Client, pullingAs(200, 0)), 1)
	})
}

func TestARebalanceDelaysNoPull(t *testing.T) {
	t.Parallel()
	_, n := startWithOneQueue(t)
	sendTagged(n, "x")
	java := startJava(t, n, "CLUSTERING", "x", 100)
	java.subscribe("x", 200)
	want(t, "a pull ahead of its heartbeat", pulled(java.Client, pullingAs(200, 0)), 1)
	java.subscribe("x", 300)
	java.heartbeat()
	want(t, "a pull behind its heartbeat", pulled(java.Client, pullingAs(100, 0)), 1)
	java.subscribe("x", 50)
	want(t, "a pull after the client's clock stepped back", pulled(java.Client, pullingAs(50, 0)), 1)
	want(t, "a pull with no version, as Go's are", pulled(java.Client, pullingAs(0, 0)), 1)
}

func TestAConsumerWhoseNewFilterWasRefusedDoesNotReadWithItsOldOne(t *testing.T) {
	t.Parallel()
	c, n := startWithOneQueue(t)
	conn := start(t, []*nodetest.Node{c.Nodes[0], c.Nodes[0]}, "a", pushing("g", "t:old")).conns[0]
	refused := with(pushing("g"), "subscriptionDataSet", []object{{"topic": "t", "subString": "a >", "expressionType": "SQL92"}})
	conn.Expect(remoting.BadFilter, remoting.Heartbeat, heartbeat("a", refused))
	sendTagged(n, "old")
	conn.Expect(remoting.NoSubscription, remoting.PullMessage, nil, pulling("g", 0, 0)...)
}

// After a reconnection, a pull comes before the heartbeat that says whose it is.
func TestAHeldPullOfAnUnknownCallerEndsWhenItsFilterChanges(t *testing.T) {
	t.Parallel()
	c, n := startWithOneQueue(t)
	known, unknown := start(t, c.Nodes, "a", broadcasting("g", "t:old")).conns[0], remotingtest.Dial(t, n)
	// The pull creates the topic again, which shows that it has reached the leader.
	if _, err := n.Admin().DeleteTopic(c.Context(), &apipb.Name{Name: "t"}); err != nil {
		t.Fatal(err)
	}
	held := make(chan *remoting.Frame, 1)
	go func() {
		reply, _ := unknown.Conn.Call(t.Context(), remoting.NewFrame(remoting.PullMessage, nil, pulling("g", 0, remoting.PullWaits)...))
		held <- reply
	}()
	c.Eventually(func() error {
		_, err := n.Admin().DescribeTopic(c.Context(), &apipb.Name{Name: "t"})
		return err
	})

	known.Must(remoting.Heartbeat, heartbeat("a", broadcasting("g", "t:old||new")))
	sendTagged(n, "new")
	if reply := <-held; reply == nil || len(reply.Body) > 0 || reply.Fields.Get("nextBeginOffset") != "0" {
		t.Fatalf("a pull from before the new subscription failed, or moved past a message that its client would drop: %v", reply)
	}
}

func TestAPullOfAFilterThatCameAndWentUnseenIsNotServed(t *testing.T) {
	t.Parallel()
	_, n := startWithOneQueue(t)
	sendTagged(n, "a")
	java := startJava(t, n, "CLUSTERING", "a", 100)
	java.subscribe("a", 300) // In between it had another, at version 200.
	java.Expect(remoting.StaleSubscription, remoting.PullMessage, nil, pullingAs(200, 0)...)
	want(t, "the next pull", pulled(java.Client, pullingAs(300, 0)), 1)
}
