package produce_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func alone(t *testing.T) (*nodetest.Cluster, *nodetest.Node, *remotingtest.Client) {
	t.Helper()
	t.Parallel()
	c := nodetest.Start(t, 1)
	return c, c.Leader(), remotingtest.Dial(t, c.Leader())
}

// message is a send as Java makes it, to queue 0. Its id is its body, unless a property says otherwise.
func message(topic, body string, properties ...string) *remoting.Frame {
	all := slices.Concat([]string{remoting.PropertyID, body[:min(len(body), 32)], remoting.PropertyWait, "true"}, properties)
	return remoting.NewFrame(remoting.SendMessageV2, []byte(body),
		"a", "producers", "b", topic, "e", "0", "f", "0", "g", "1700000000000", "h", "0", "i", string(remoting.NewProperties(all...)), "j", "0", "m", "false")
}

func with(request *remoting.Frame, pairs ...string) *remoting.Frame {
	for pair := range slices.Chunk(pairs, 2) {
		request.Fields.Set(pair[0], pair[1])
	}
	return request
}

func expect(t *testing.T, client *remotingtest.Client, want int, request *remoting.Frame) *remoting.Frame {
	t.Helper()
	reply, err := client.Conn.Call(client.Context(), request)
	if err != nil {
		t.Fatal(err)
	} else if reply.Code != want {
		t.Fatalf("request %d with %.200q got %d (%s), not %d", request.Code, request.Fields, reply.Code, reply.Remark, want)
	}
	return reply
}

func must(t *testing.T, client *remotingtest.Client, request *remoting.Frame) *remoting.Frame {
	t.Helper()
	return expect(t, client, remoting.Success, request)
}

// start sends a request, and returns where its reply arrives. That is nil if the connection ends.
func start(t *testing.T, client *remotingtest.Client, request *remoting.Frame) <-chan *remoting.Frame {
	t.Helper()
	replied := make(chan *remoting.Frame, 1)
	if err := client.Conn.Start(client.Context(), request, func(reply *remoting.Frame, _ error) { replied <- reply }); err != nil {
		t.Fatal(err)
	}
	return replied
}

func brokerOf(n *nodetest.Node) *broker.Broker { return n.Admin().(*broker.Broker) }

// contents returns every message of a topic, in order.
func contents(t *testing.T, c *nodetest.Cluster, topic string) (all []*apipb.Delivery) {
	t.Helper()
	for {
		request := &forwardpb.ReadRequest{Topic: topic}
		for i := range 1000 {
			request.TopicOffsets = append(request.TopicOffsets, uint64(len(all)+i))
		}
		page, err := brokerOf(c.Leader()).ReadMessages(c.Context(), request)
		if err != nil {
			t.Fatal(err)
		} else if len(page.Deliveries) == 0 {
			return all
		}
		all = append(all, page.Deliveries...)
	}
}

func expectBodies(t *testing.T, c *nodetest.Cluster, topic string, want ...string) {
	t.Helper()
	if got := nodetest.Bodies(contents(t, c, topic)); !slices.Equal(got, want) {
		t.Fatalf("topic %s holds %.40q, not %.40q", topic, got, want)
	}
}

func awaitBodies(t *testing.T, c *nodetest.Cluster, topic string, want ...string) {
	t.Helper()
	c.Eventually(func() error {
		if got := nodetest.Bodies(contents(t, c, topic)); !slices.Equal(got, want) {
			return fmt.Errorf("topic %s holds %.40q, not %.40q", topic, got, want)
		}
		return nil
	})
}

func createTopic(t *testing.T, c *nodetest.Cluster, name string, kind apipb.TopicType) {
	t.Helper()
	if _, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{Type: &kind}}); err != nil {
		t.Fatal(err)
	}
}

// offsetsOf returns the physical offsets in a send's reply.
func offsetsOf(t *testing.T, reply *remoting.Frame) (offsets []int64) {
	t.Helper()
	for id := range strings.SplitSeq(reply.Fields.Get("msgId"), ",") {
		_, offset, err := remoting.ParseOffsetID(id)
		if err != nil {
			t.Fatal(err)
		}
		offsets = append(offsets, offset)
	}
	return offsets
}

func heartbeat(client *remotingtest.Client, id, producerGroup string) {
	client.Must(remoting.Heartbeat, `{"clientID":`+strconv.Quote(id)+`,"producerDataSet":[{"groupName":"`+producerGroup+`"}],"consumerDataSet":[]}`)
}

func sends(topic string) *apipb.Grant {
	return &apipb.Grant{Right: apipb.Right_RIGHT_SEND, Topics: topic}
}

func consumes(topic, group string) *apipb.Grant {
	return &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: topic, Groups: group}
}

func replyTo(address, body string) *remoting.Frame {
	request := message(serve.ReplyTopic, body, remoting.PropertyReplyTo, address, remoting.PropertyCorrelationID, "c1", remoting.PropertyMessageType, "reply")
	request.Code = remoting.SendReplyV2
	return request
}
