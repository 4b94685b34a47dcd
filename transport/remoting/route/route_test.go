package route_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

func routeOf(client *remotingtest.Client, topic string, pairs ...string) (route remoting.Route) {
	client.JSON(client.Must(remoting.GetRoute, nil, append(pairs, "topic", topic)...), &route)
	return route
}

// awaitWriters waits until a route's writable names are these nodes, with the first as the one that is read.
func awaitWriters(c *nodetest.Cluster, client *remotingtest.Client, nodes func() []*nodetest.Node) {
	c.Eventually(func() error {
		var got, want []string
		for _, node := range nodes() {
			want = append(want, node.Address)
		}
		route := routeOf(client, "orders")
		for _, queues := range route.Queues {
			got = append(got, route.Master(queues.Broker))
		}
		slices.Sort(got[1:])
		if slices.Sort(want[1:]); !slices.Equal(got, want) || len(route.Brokers) != 3 || len(route.Readable("orders")) != 16 || len(route.Writable("orders")) != 16*len(want) {
			return fmt.Errorf("the route is %+v, want %v", route, want)
		}
		return nil
	})
}

func leaderFirst(c *nodetest.Cluster, without ...*nodetest.Node) func() []*nodetest.Node {
	return func() []*nodetest.Node {
		leader := c.Leader()
		return append([]*nodetest.Node{leader}, slices.DeleteFunc(c.Reachable(), func(n *nodetest.Node) bool { return n == leader || slices.Contains(without, n) })...)
	}
}

func TestRoutesFollowTheLiveNodes(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	asked, leader := c.Follower(), c.Leader()
	client := remotingtest.Dial(t, asked)
	// Only a leader answers for a topic that a node lacks.
	leader.Send("orders", nodetest.Messages("m", 1)...)
	c.Verify()
	awaitWriters(c, client, leaderFirst(c))
	leader.Crash()
	awaitWriters(c, client, leaderFirst(c))

	// A node that is cut off still answers, and sends its clients to the others first.
	asked.Isolate()
	c.Eventually(func() error {
		if route := routeOf(client, "orders"); len(route.Queues) != 3 || route.Master(serve.BrokerName) == asked.Address {
			return fmt.Errorf("the route is %+v", route)
		}
		return nil
	})
}

// Java has one connection for each spelling of an address.
func TestJavaGetsNoBrokerAddressThatIsSpeltAsItsNameServers(t *testing.T) {
	t.Parallel()
	for nodes, port := range map[int]string{1: ":", 3: ":0"} {
		c := nodetest.Start(t, nodes)
		leader, request := c.Leader(), remoting.NewFrame(remoting.GetRoute, nil, "topic", "orders")
		client := remotingtest.Dial(t, leader)
		if nodes > 1 {
			awaitWriters(c, client, leaderFirst(c))
		}
		request.Language = "JAVA"
		reply, err := client.Conn.Call(c.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		var route remoting.Route
		client.JSON(reply, &route)
		address := route.Master(serve.BrokerName)
		if want := strings.Replace(leader.Address, ":", port, 1); address != want {
			t.Fatalf("of %d nodes, the leader is given as %s, not %s", nodes, address, want)
		}
		routeOf(remotingtest.DialWith(t, address, remoting.Options{}), "orders")
	}
}

func TestRouteOfEachKindOfTopic(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	node := c.Nodes[0]
	client := remotingtest.Dial(t, node)
	want := `{"brokerDatas":[{"cluster":"DefaultCluster","brokerName":"ferry","brokerAddrs":{"0":"` + node.Address + `"}}],` +
		`"queueDatas":[{"brokerName":"ferry","readQueueNums":16,"writeQueueNums":16,"perm":6,"topicSysFlag":0}],"filterServerTable":{}}`
	if got := client.Must(remoting.GetRoute, nil, "topic", "new").Body; string(got) != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if _, err := node.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "prod%orders", Config: &apipb.TopicConfig{Queues: new(uint32(3))}}); err != nil {
		t.Fatal(err)
	}
	node.CreateGroup("prod%billing", nil)
	node.Set(&apipb.Settings{AutoCreate: new(false)})
	for topic, queues := range map[string]int{"orders": 3, "%RETRY%billing": 1, "%DLQ%billing": 1, remoting.DefaultTopic: 16, remoting.TraceTopic: 16, serve.ReplyTopic: 1} {
		if route := routeOf(client, topic, "ns", "prod"); len(route.Readable(topic)) != queues {
			t.Errorf("%s has the route %+v, want %d queues", topic, route, queues)
		}
	}
	// The first was not created by its route, and the others are in another namespace.
	for _, topic := range []string{"new", "orders", "%RETRY%billing", "%DLQ%billing"} {
		client.Expect(remoting.TopicNotFound, remoting.GetRoute, nil, "topic", topic)
	}
	client.Expect(remoting.MessageIllegal, remoting.GetRoute, nil, "topic", "orders", "ns", "a%b")
	client.Expect(remoting.MessageIllegal, remoting.GetRoute, nil)

	node.Stop()
	node.Configure = func(config *server.Config) { config.ClassicAddress = "127.0.0.1:1" }
	node.Start()
	c.Eventually(node.Running.Ready)
	if route := routeOf(remotingtest.Dial(t, node), "prod%orders"); route.Master(serve.BrokerName) != "127.0.0.1:1" {
		t.Errorf("behind a balancer, the route is %+v", route)
	}
}

// A client keeps a route for 30 s, and a selector that divides by a wrong count breaks its order.
func TestANodeThatMayLagGuessesNoRoute(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	lagging, leader := c.Follower(), c.Leader()
	create := func(name string) {
		if _, err := leader.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{Queues: new(uint32(3))}}); err != nil {
			t.Fatal(err)
		}
	}
	create("known")
	c.Verify()
	lagging.Isolate()
	create("missed")
	if queues := routeOf(remotingtest.Dial(t, lagging), "known").Queues[0].Read; queues != 3 {
		t.Errorf("a topic that the node knows has %d queues", queues)
	}
	// A producer that gets no route borrows that of the default topic.
	for _, topic := range []string{"missed", remoting.DefaultTopic} {
		remotingtest.Dial(t, lagging).Expect(remoting.Unavailable, remoting.GetRoute, nil, "topic", topic)
	}

	lagging.Heal()
	c.Leader().Set(&apipb.Settings{AutoCreate: new(false)})
	c.Verify()
	leader, lagging = c.Leader(), c.Follower()
	lagging.Isolate()
	leader.CreateGroup("missed", nil)
	remotingtest.Dial(t, lagging).Expect(remoting.Unavailable, remoting.GetRoute, nil, "topic", "%RETRY%missed")
}

func TestRoutesNeedAGrant(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	client := remotingtest.DialWith(t, c.Nodes[0].Address, remotingtest.As(c, "ann", &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: "prod%orders", Groups: "prod%billing"}))
	for _, topic := range []string{"orders", "%RETRY%billing"} {
		routeOf(client, topic, "ns", "prod")
		client.Expect(remoting.NoPermission, remoting.GetRoute, nil, "topic", topic)
	}
	routeOf(client, remoting.TraceTopic)
}

func TestNodeInNoClusterSendsClientsToAnotherNameServer(t *testing.T) {
	t.Parallel()
	client := remotingtest.Dial(t, nodetest.Start(t, 1).Spare())
	if reply := client.Expect(remoting.Unavailable, remoting.GetRoute, nil, "topic", "orders"); !strings.Contains(reply.Remark, "in no cluster") {
		t.Error(reply.Remark)
	}
	client.AwaitClosed()
}

func TestStoppingNodeLeavesTheRoutesFirst(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	leaving := c.Follower()
	leaving.Stop()
	leaving.Configure = func(config *server.Config) { config.ClassicLinger = time.Hour }
	leaving.Start()
	c.Eventually(leaving.Running.Ready)
	c.Elect(leaving)
	leaving.Running.LeaveRoutes(context.Background()) // With no classic client, it returns at once.

	other := c.Follower()
	client := remotingtest.Dial(t, leaving)
	awaitWriters(c, client, leaderFirst(c))
	left := make(chan struct{})
	go func() {
		defer close(left)
		leaving.Running.LeaveRoutes(t.Context())
	}()
	awaitWriters(c, client, leaderFirst(c, leaving))
	awaitWriters(c, remotingtest.Dial(t, other), leaderFirst(c, leaving))
	if verdict, err := stopcheck.Named(other.Running.Cluster().Status(c.Context()), other.Name); err != nil || verdict.Safe {
		t.Errorf("while another node leaves: %v, %v", verdict, err)
	}
	select {
	case <-left:
		t.Fatal("the node did not wait for its client")
	default:
	}
	client.Close()
	select {
	case <-left:
	case <-c.Context().Done():
		t.Fatal("the node waits on after its last client has gone")
	}
}
