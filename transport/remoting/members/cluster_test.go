package members_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func TestMembersAndLocksOutliveANodeAndNotTheirProcess(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	leader := c.Leader()
	others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *nodetest.Node) bool { return n == leader })
	nodes := append(others, leader)
	a := start(t, nodes, "a", pushing("g", "t"))
	killed := start(t, nodes, "b", pushing("g", "t"))
	leaving := start(t, nodes, "c", pushing("g", "t"))
	start(t, nodes[2:], "only-on-the-leader", pushing("g", "t"))
	awaitPeers(t, a.conns[0], "g", "a b c only-on-the-leader")
	want(t, "b's locks", lock(t, c, killed.conns[2], locking("b", "g", "t", 0, 1, 16, -1)), "[0 1]")

	leader.Crash()
	c.Leader()
	c.Advance(time.Hour)
	for _, conn := range a.conns[:2] {
		want(t, "the peers after an election", peers(conn, "g"), "a b c only-on-the-leader")
	}
	want(t, "a's locks", lock(t, c, a.conns[0], locking("a", "g", "t", 1, 2)), "[2]")
	want(t, "b's renewal", lock(t, c, killed.conns[1], locking("b", "g", "t", 0, 1)), "[0 1]")

	// One closed connection is no departure. The surveys that drop b have seen it.
	a.conns[1].Close()
	killed.kill()
	awaitPeers(t, a.conns[0], "g", "a c only-on-the-leader")
	want(t, "a's locks once b has gone", lock(t, c, a.conns[0], locking("a", "g", "t", 0, 1)), "[]")

	leaving.conns[1].Must(remoting.UnregisterClient, nil, "clientID", "c", "consumerGroup", "g")
	awaitPeers(t, a.conns[0], "g", "a only-on-the-leader")
}

func TestAConnectionThatItsNodeClosedIsNoDeparture(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	leader, follower := c.Leader(), c.Follower()
	conn := start(t, []*nodetest.Node{follower}, "a", pushing("g", "t")).conns[0]
	watcher := start(t, []*nodetest.Node{leader}, "b", pushing("g", "t")).conns[0]
	killed := start(t, []*nodetest.Node{follower}, "c", pushing("g", "t"))
	c.Eventually(func() error { return wantZero(follower.Metric("ferry_classic_consumers") - 3) })

	// With no leader, heartbeats that change nothing still work, and a list is never refused.
	follower.Isolate()
	remotingtest.Dial(t, follower).Must(remoting.Heartbeat, heartbeat("producer"))
	conn.Must(remoting.Heartbeat, heartbeat("a", pushing("g", "t")))
	if reply, err := conn.Conn.Call(c.Context(), remoting.NewFrame(remoting.GetConsumerList, nil, "consumerGroup", "g")); !errors.Is(err, remoting.ErrClosed) {
		t.Fatalf("with no leader, the list gave %v, %v", reply, err)
	}
	killed.kill()
	follower.Heal()
	awaitPeers(t, watcher, "g", "a b")
}

func TestALockIsFreeAtOnceAfterItsUnlock(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	a, b := start(t, c.Nodes, "a", pushing("g", "t")).conns[0], start(t, c.Nodes, "b", pushing("g", "t")).conns[0]
	// A lock never overtakes the oneway unlock before it.
	for range 20 {
		a.Oneway(remoting.UnlockQueues, locking("a", "g", "t", 0))
		want(t, "a's lock", lock(t, c, a, locking("a", "g", "t", 0)), "[0]")
		want(t, "b's lock", lock(t, c, b, locking("b", "g", "t", 0)), "[]")
	}
	before := c.Leader().Metric("ferry_applied_index")
	lock(t, c, b, locking("b", "g", "t", 0))
	want(t, "entries written for a refused lock", c.Leader().Metric("ferry_applied_index")-before, 0)
	want(t, "the gauge", c.Leader().Metric("ferry_queue_locks"), 1)

	a.Must(remoting.UnlockQueues, locking("a", "g", "t", 0))
	want(t, "b's lock", lock(t, c, b, locking("b", "g", "t", 0)), "[0]")
	want(t, "another group's retry queue", lock(t, c, b, locking("b", "g", "%RETRY%other", 0)), "[]")
	b.Expect(remoting.GroupNotFound, remoting.LockQueues, locking("b", "missing", "t", 0))
	b.Expect(remoting.MessageIllegal, remoting.LockQueues, locking("", "g", "t", 0))
}

func TestConflictsAreServedAndReported(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	join := func(id string, consumer object) *remotingtest.Client { return start(t, c.Nodes, id, consumer).conns[0] }

	both, one, apart := join("a", pushing("topics", "t", "u")), join("b", pushing("topics", "t")), join("c", pushing("topics", "v"))
	lists := func() []string {
		return []string{peers(both, "topics"), peers(one, "topics"), peers(apart, "topics"), peers(remotingtest.Dial(t, n), "topics")}
	}
	want(t, "the lists while the group changes", lists(), []string{"a b", "a b", "c", "a b c"})
	c.Advance(2 * time.Minute)
	want(t, "the lists once it has settled", lists(), []string{"a", "a b", "c", "a b c"})

	join("a", pushing("filters", "t:x"))
	join("b", pushing("filters", "t:y"))
	sharing := join("a", pushing("models", "t"))
	join("b", broadcasting("models", "t"))
	want(t, "the peers beside a broadcaster", peers(sharing, "models"), "a")

	first, second := join("twin", pushing("ids", "t")), join("twin", pushing("ids", "t"))
	for _, twin := range []*remotingtest.Client{first, second} { // They started in the same millisecond.
		twin.Report(object{"properties": object{"PROP_CONSUMER_START_TIMESTAMP": "1"}})
	}
	first.Must(remoting.Heartbeat, heartbeat("twin", pushing("ids", "t")))
	want(t, "the peers of twins", peers(second, "ids"), "twin")
	want(t, "the first twin's lock", lock(t, c, first, locking("twin", "ids", "t", 0)), "[0]")
	second.Must(remoting.UnlockQueues, locking("twin", "ids", "t", 0))
	want(t, "the second twin's lock", lock(t, c, second, locking("twin", "ids", "t", 0)), "[]")
	want(t, "locks held", n.Metric("ferry_queue_locks"), 1)

	redeployed := join("a", pushing("idle", "w"))
	redeployed.Must(remoting.Heartbeat, heartbeat("a", broadcasting("idle", "w")))
	n.Send("w", nodetest.Messages("m", 1)...)

	for group, kind := range map[string]string{"topics": "topics", "filters": "filters", "models": "models", "ids": "client_id", "idle": "idle_backlog"} {
		awaitConflict(t, c, group, kind)
	}
	second.Must(remoting.UnregisterClient, nil, "clientID", "twin", "consumerGroup", "ids")
	want(t, "the peers once one twin has left", peers(first, "ids"), "twin")
	one.Must(remoting.UnregisterClient, nil, "clientID", "b", "consumerGroup", "topics")
	apart.Must(remoting.Heartbeat, heartbeat("c", pushing("topics", "t", "u")))
	want(t, "conflicts once mended", n.Group("topics").Classic.Conflicts, "[]")
	c.Eventually(func() error {
		return wantZero(n.Metric("ferry_classic_conflicts", "topics") + n.Metric("ferry_classic_conflicts", "client_id"))
	})
	want(t, "lines about one conflict", len(c.Logged("group=filters kind=filters")), 1)
}

func TestAResetMovesEachPushConsumerOnce(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n := c.Follower()
	if _, err := n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Queues: new(uint32(2))}}); err != nil {
		t.Fatal(err)
	}
	resets := make(chan *remoting.Frame, 100)
	var conns []*remotingtest.Client
	for _, node := range c.Nodes {
		conn := remotingtest.DialWith(t, node.Address, remoting.Options{OnRequest: func(request *remoting.Frame) *remoting.Frame {
			if request.Code == remoting.ResetClientOffset {
				resets <- request
			}
			return nil
		}})
		conn.Must(remoting.Heartbeat, heartbeat("a", pushing("g", "t"), broadcasting("all", "t"), with(pushing("pulls", "t"), "consumeType", "CONSUME_ACTIVELY")))
		conns = append(conns, conn)
	}
	n.Send("t", nodetest.Messages("m", 4)...)
	reset := func(group string, from *int64) {
		if _, err := n.Admin().ResetGroup(c.Context(), &apipb.ResetRequest{Group: group, Topic: "t", FromMs: from}); err != nil {
			t.Fatal(err)
		}
	}
	wantReset := func(group, offset string) {
		t.Helper()
		select {
		case request := <-resets:
			want(t, "the notice", []any{request.Fields.Get("group"), request.Fields.Get("topic"), request.Fields.Get("isForce"), request.IsOneway()}, "["+group+" t true true]")
			want(t, "its body", string(request.Body),
				`{"offsetTable":{{"brokerName":"ferry","queueId":0,"topic":"t"}:`+offset+`,{"brokerName":"ferry","queueId":1,"topic":"t"}:`+offset+`}}`)
		case <-c.Context().Done():
			t.Fatal("no notice came for group", group)
		}
	}
	reset("pulls", nil)
	reset("g", nil)
	wantReset("g", "2")
	reset("g", new(int64(1)))
	wantReset("g", "0")
	reset("all", nil)
	wantReset("all", "2")
	reset("all", new(int64(1)))
	wantReset("all", "0")
	want(t, "the backlog of broadcasters", n.Group("all").Backlog, 0)
	for _, conn := range conns {
		peers(conn, "g")
	}
	want(t, "further notices", len(resets), 0)
}
