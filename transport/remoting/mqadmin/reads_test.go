package mqadmin_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// inQueues makes messages that take turns in two queues, and share a key.
func inQueues(prefix string, count int) []*apipb.Message {
	messages := nodetest.Messages(prefix, count)
	for i, message := range messages {
		message.Queue, message.Keys = new(uint32(i%2)), []string{"order-1"}
	}
	return messages
}

func TestProgressAndReset(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	node := c.Nodes[0]
	client := remotingtest.Dial(t, node)
	client.Must(remoting.CreateTopic, nil, topicFields("orders", "2")...)
	earliest := func() string {
		return client.Must(remoting.GetEarliestTime, nil, "topic", "orders", "queueId", "0").Fields.Get("timestamp")
	}
	expect(t, "an empty queue's time", earliest(), "-1")
	node.Send("orders", inQueues("early", 4)...)
	c.Advance(time.Minute)
	between := strconv.FormatInt(c.Now().Add(-30*time.Second).UnixMilli(), 10)
	node.Send("orders", inQueues("late", 3)...)
	queue := remoting.Queue{Broker: "ferry", Topic: "orders"}
	stats := read[offsets](client, remoting.GetTopicStats, "topic", "orders").Table
	expect(t, "the queues, and the first one's end", []int64{int64(len(stats)), stats[queue]["maxOffset"]}, []int64{2, 4})

	// A push consumer finishes queue 0, and fails its first message.
	heartbeat(client, "host@1", "billing", "orders")
	place := []string{"topic", "orders", "consumerGroup", "billing", "queueId", "0"}
	pulled := client.Messages(client.Must(remoting.PullMessage, nil, append(place, "queueOffset", "0", "maxMsgNums", "32", "sysFlag", "0")...))
	expect(t, "the first message's time", earliest(), strconv.FormatInt(pulled[0].StoreMs, 10))
	client.Must(remoting.SendBack, nil, "group", "billing", "originTopic", "orders", "offset", "0", "delayLevel", "18", "maxReconsumeTimes", "16")
	client.Must(remoting.CommitOffset, nil, append(place, "commitOffset", "4")...)
	lags := func() map[string]int64 {
		return read[offsets](client, remoting.GetConsumeStats, "consumerGroup", "billing").lags()
	}
	expect(t, "the lags", lags(), map[string]int64{"orders": 3, "%RETRY%billing": 1})
	expect(t, "the backlog", node.Group("billing").Backlog, 4)
	expect(t, "another topic's", read[offsets](client, remoting.GetConsumeStats, "consumerGroup", "billing", "topic", "other").lags(), map[string]int64{})
	expect(t, "the readers", read[names](client, remoting.GetGroupsOfTopic, "topic", "orders").Groups, []string{"billing"})

	reset := func(time, force string, more ...string) *remoting.Frame {
		return client.Call(remoting.ResetOffset, nil, append([]string{"topic", "orders", "group", "billing", "timestamp", time, "isForce", force}, more...)...)
	}
	expectRemark(t, reset(between, "false"), "force the reset")
	expectRemark(t, reset("0", "true", "queueId", "1", "offset", "1"), "queues together")
	expectRemark(t, reset("0", "true", "queueId", "2", "offset", "0"), "queues together")
	expect(t, "the reset of a queue that a commit has moved", reset("0", "true", "queueId", "0", "offset", "4").Code, remoting.Success)
	expect(t, "the backlog", node.Group("billing").Backlog, 4)
	var moved struct {
		Table remoting.QueueMap[int64] `json:"offsetTable"`
	}
	client.JSON(reset(between, "true"), &moved)
	expect(t, "the new offset", moved.Table[queue], 2)
	expect(t, "the lags", lags(), map[string]int64{"orders": 3})
	reset("-1", "true")
	expect(t, "the backlog after a skip", node.Group("billing").Backlog, 0)
	reset("0", "false")
	expect(t, "the backlog after a rewind", node.Group("billing").Backlog, 7)
}

// search does as a client: it asks each broker of the route, on one connection for each address.
func search(t *testing.T, via *remotingtest.Client, conns map[string]*remotingtest.Client, fields ...string) (found []remoting.Message) {
	for _, broker := range read[remoting.Route](via, remoting.GetRoute, "topic", "orders").Brokers {
		address := broker.Addresses[0]
		if conns[address] == nil {
			conns[address] = remotingtest.DialWith(t, address, remoting.Options{})
		}
		if reply := conns[address].Call(remoting.QueryMessage, nil, fields...); reply.Code != remoting.QueryNotFound {
			expect(t, "the code of "+reply.Remark, reply.Code, remoting.Success)
			found = append(found, via.Messages(reply)...)
		}
	}
	return found
}

func TestLookUps(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		c := nodetest.Start(t, size)
		node := c.Nodes[size-1]
		node.Send("orders", inQueues("m", 3)...)
		node.Send("orders", &apipb.Message{Id: "timer", Body: []byte("timer"), Keys: []string{"order-1"}, DelayMs: new(time.Hour.Milliseconds())})
		for i := range uint64(2) { // A classic client sends one object twice.
			node.Send("orders", &apipb.Message{Id: "again", Body: fmt.Append(nil, "again", i), SendId: i + 1})
		}
		client, conns := remotingtest.Dial(t, node), map[string]*remotingtest.Client{}
		expect(t, "the brokers", len(read[remoting.ClusterInfo](client, remoting.GetClusterInfo).Brokers), size)

		// A dead letter's offset is of its own queue, and must name no message of the topic.
		failed := node.Take("orders", "billing", 3, time.Hour)[2]
		if _, err := node.Admin().DeadLetter(c.Context(), &apipb.DeadLetterRequest{Topic: "orders", Group: "billing", Handle: failed.Handle}); err != nil {
			t.Fatal(err)
		}
		expect(t, "the dead letter", bodies(search(t, client, conns, searchFields("%DLQ%billing", "order-1")...)), []string{"m2"})

		found := search(t, client, conns, searchFields("orders", "order-1")...)
		expect(t, "by key", bodies(found), []string{"m2", "m1", "m0"})
		expect(t, "the first one's place", []int64{int64(found[0].Queue), found[0].QueueOffset, found[0].PhysicalOffset}, []int64{0, 1, 2})
		expect(t, "by id", bodies(search(t, client, conns, searchFields("orders", "again", "_UNIQUE_KEY_QUERY", "true")...)), []string{"again1", "again0"})
		expect(t, "the next page", bodies(search(t, client, conns, searchFields("orders", "order-1", "lastKey", "1@orders@K@order-1@m1@1")...)), []string{"m0"})
		some := func(most, from, to int64) []string {
			return bodies(search(t, client, conns, "topic", "orders", "key", "order-1", "maxNum", fmt.Sprint(most), "beginTimestamp", fmt.Sprint(from), "endTimestamp", fmt.Sprint(to)))
		}
		at := found[0].StoreMs
		expect(t, "the newest", some(1, at, at), []string{"m2"})
		expect(t, "before them", some(9, 0, at-1), nil)
		expect(t, "after them", some(9, at+1, at+9), nil)

		expect(t, "by offset", bodies(client.Messages(client.Must(remoting.ViewMessage, nil, "topic", "orders", "offset", "1"))), []string{"m1"})
		expectRemark(t, client.Call(remoting.ViewMessage, nil, "offset", "1"), "unique key")
		expectRemark(t, client.Call(remoting.ViewMessage, nil, "topic", "orders", "offset", "9223372036854775807"), "no message at offset")
		expectRemark(t, client.Call(remoting.ViewMessage, nil, "topic", "orders", "offset", "-1"), "delayed")
		expectRemark(t, client.Call(remoting.ViewMessage, nil, "topic", "orders", "offset", "-2"), "offset")
		client.Expect(remoting.TopicNotFound, remoting.ViewMessage, nil, "topic", "other", "offset", "1")
		expect(t, "damaged reads", c.Leader().Metric("ferry_damaged_reads_total"), 0)
	}
}

func TestAnyNodeShowsAnothersClients(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	tool := remotingtest.Dial(t, c.Nodes[0])
	c.Nodes[0].CreateGroup("billing", nil)
	tool.Expect(remoting.ConsumerOffline, remoting.GetConsumerConns, nil, "consumerGroup", "billing")
	for _, node := range c.Nodes[1:] {
		heartbeat(remotingtest.DialWith(t, node.Address, remoting.Options{OnRequest: func(request *remoting.Frame) *remoting.Frame {
			return remoting.NewFrame(remoting.Success, []byte("{{odd}:"+request.Fields.Get("consumerGroup")+"}"))
		}}), "classic", "billing", "orders")
	}
	c.Nodes[0].Receive(&apipb.ReceiveRequest{Topic: "refunds", Group: "billing", ClientId: "grpc", MaxMessages: 1, InvisibleMs: 1000})

	consumers := read[connections](tool, remoting.GetConsumerConns, "consumerGroup", "billing")
	expect(t, "the consumers", consumers.ids(), []string{"classic", "grpc"})
	expect(t, "their topics, and an address", []any{len(consumers.Subscriptions), consumers.Set[0].Address != ""}, []any{2, true})
	expect(t, "the producers", read[connections](tool, remoting.GetProducerConns, "producerGroup", "shop").ids(), []string{"classic"})
	expect(t, "the report", string(tool.Must(remoting.GetRunningInfo, nil, "consumerGroup", "billing", "clientId", "classic").Body), "{{odd}:billing}")
	tool.Expect(remoting.ConsumerOffline, remoting.GetRunningInfo, nil, "consumerGroup", "billing", "clientId", "grpc")
}
