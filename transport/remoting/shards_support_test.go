package remoting_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/shardkey"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// client is one connection of a producer and consumer, whose topic and group have one name.
type client struct {
	*remotingtest.Client
	t       *testing.T
	cluster *nodetest.Cluster
	node    *nodetest.Node
	name    string
	id      string
	// from is its consumeFromWhere.
	from string
}

func dial(t *testing.T, c *nodetest.Cluster, node *nodetest.Node, name string) *client {
	conn := remotingtest.Dial(t, node)
	conn.Report(`{"properties":{"PROP_CONSUMER_START_TIMESTAMP":"1"}}`)
	return &client{Client: conn, t: t, cluster: c, node: node, name: name, from: "CONSUME_FROM_LAST_OFFSET"}
}

// createTopic gives it two queues on each shard.
func createTopic(t *testing.T, c *nodetest.Cluster, request *apipb.TopicRequest) (shards []uint32) {
	t.Helper()
	if request.Config == nil {
		request.Config = &apipb.TopicConfig{}
	}
	request.Config.Queues = new(uint32(2))
	topic, err := c.Nodes[0].Admin().CreateTopic(c.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return topic.Shards
}

func placeOf(key string) int { return shardkey.Of(key).Among(2) }

// keyAt returns a key that belongs at a place among two shards.
func keyAt(place int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("key", i); placeOf(key) == place {
			return key
		}
	}
}

func want(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func differ(what string, got, want any) error {
	if fmt.Sprint(got) != fmt.Sprint(want) {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// insist repeats a call that may pass, as a client does, and returns the first other reply.
func (c *client) insist(code int, body any, fields ...string) (reply *remoting.Frame) {
	c.t.Helper()
	c.cluster.Eventually(func() error {
		if reply = c.Call(code, body, fields...); reply.Code == remoting.Unavailable || reply.Code == remoting.NoSubscription {
			return errors.New(reply.Remark)
		}
		return nil
	})
	return reply
}

// untilServed is insist for a Java client in the background, with no pause to speak of. It gives the reply's code, or -1.
func (c *client) untilServed(code int, fields ...string) <-chan int {
	served := make(chan int, 1)
	go func() {
		for ; ; time.Sleep(5 * time.Millisecond) {
			request := remoting.NewFrame(code, nil, fields...)
			request.Language = "JAVA"
			if reply, err := c.Conn.Call(c.t.Context(), request); err != nil {
				served <- -1
				return
			} else if reply.Code != remoting.Unavailable {
				served <- reply.Code
				return
			}
		}
	}()
	return served
}

func (c *client) join(id string, topics ...string) *client {
	c.t.Helper()
	var subscriptions []map[string]string
	for _, topic := range append(topics, c.name) {
		subscriptions = append(subscriptions, map[string]string{"topic": topic, "subString": "*", "expressionType": "TAG"})
	}
	c.id = id
	reply := c.insist(remoting.Heartbeat, map[string]any{"clientID": id, "consumerDataSet": []map[string]any{{
		"groupName": c.name, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING", "consumeFromWhere": c.from, "subscriptionDataSet": subscriptions,
	}}})
	want(c.t, "the heartbeat's remark", reply.Remark, "")
	return c
}

func (c *client) awaitPeers(ids string) {
	c.t.Helper()
	c.cluster.Eventually(func() error {
		var body struct {
			IDs []string `json:"consumerIdList"`
		}
		c.JSON(c.Must(remoting.GetConsumerList, nil, "consumerGroup", c.name), &body)
		return differ("the peers", strings.Join(body.IDs, " "), ids)
	})
}

func (c *client) route(topic string) (route remoting.Route) {
	c.t.Helper()
	c.JSON(c.Must(remoting.GetRoute, nil, "topic", topic), &route)
	return route
}

func (c *client) awaitQueues(topic string, count int32) {
	c.t.Helper()
	c.cluster.Eventually(func() error { return differ("the queues of "+topic, c.route(topic).Queues[0].Read, count) })
}

func sendFields(topic string, queue int, id string, properties ...string) []string {
	return []string{"a", "producers", "b", topic, "e", fmt.Sprint(queue), "i", string(remoting.NewProperties(append(properties, remoting.PropertyID, id)...))}
}

// send returns the reply. The body is also the id.
func (c *client) send(queue int, body string, properties ...string) remoting.Fields {
	c.t.Helper()
	return c.Must(remoting.SendMessageV2, body, sendFields(c.name, queue, body, properties...)...).Fields
}

func (c *client) at(topic string, queue int, more ...string) []string {
	return append([]string{"consumerGroup", c.name, "topic", topic, "queueId", fmt.Sprint(queue)}, more...)
}

// pull waits for messages.
func (c *client) pull(topic string, queue, from int, bodies ...string) []remoting.Message {
	c.t.Helper()
	reply := c.insist(remoting.PullMessage, nil,
		c.at(topic, queue, "queueOffset", fmt.Sprint(from), "maxMsgNums", "32", "sysFlag", fmt.Sprint(remoting.PullWaits), "suspendTimeoutMillis", "20000")...)
	messages, got := c.Messages(reply), []string{}
	for i, message := range messages {
		got = append(got, string(message.Body))
		want(c.t, "a pulled message's queue and offset", []int64{int64(message.Queue), message.QueueOffset}, []int{queue, from + i})
	}
	want(c.t, fmt.Sprintf("queue %d of %s (%d %s)", queue, topic, reply.Code, reply.Remark), got, bodies)
	return messages
}

// suggested returns the address that the reply to a pull sends the queue's next pull to.
func (c *client) suggested(topic string, queue, from int) string {
	c.t.Helper()
	reply := c.insist(remoting.PullMessage, nil, c.at(topic, queue, "queueOffset", fmt.Sprint(from), "maxMsgNums", "32")...)
	fields := reply.Fields.Read()
	return c.route(topic).Brokers[0].Addresses[fields.Int64("suggestWhichBrokerId")]
}

func (c *client) offset(code, queue int) string {
	c.t.Helper()
	return c.Must(code, nil, c.at(c.name, queue)...).Fields.Get("offset")
}

func (c *client) commit(topic string, queue, offset int) {
	c.t.Helper()
	c.Must(remoting.CommitOffset, nil, c.at(topic, queue, "commitOffset", fmt.Sprint(offset))...)
}

// sendBack fails a message, which comes again in a second or, with a level of -1, is dead-lettered.
func (c *client) sendBack(message remoting.Message, level int) {
	c.t.Helper()
	c.Must(remoting.SendBack, nil, "group", c.name, "originTopic", c.name, "offset", fmt.Sprint(message.PhysicalOffset), "delayLevel", fmt.Sprint(level))
}

func (c *client) locking(topic string, ids ...int32) map[string]any {
	var queues []remoting.Queue
	for _, id := range ids {
		queues = append(queues, remoting.Queue{Broker: "ferry", Topic: topic, ID: id})
	}
	return map[string]any{"consumerGroup": c.name, "clientId": c.id, "mqSet": queues}
}

// awaitLocks asks until it gets just these, since a client gives a lock only a second.
func (c *client) awaitLocks(request map[string]any, ids ...int32) {
	c.t.Helper()
	c.cluster.Eventually(func() error {
		var body struct {
			Queues []remoting.Queue `json:"lockOKMQSet"`
		}
		c.JSON(c.insist(remoting.LockQueues, request), &body)
		var granted []int32
		for _, queue := range body.Queues {
			granted = append(granted, queue.ID)
		}
		slices.Sort(granted)
		return differ("the locks", granted, ids)
	})
}

func (c *client) awaitBacklog(backlog uint64) {
	c.t.Helper()
	c.cluster.Eventually(func() error { return differ("the backlog", c.cluster.Nodes[0].Group(c.name).Backlog, backlog) })
}
