package remoting_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// One cluster is split and grown to five nodes under a consumer, serves on two shards, and then loses one shard and the catalog.
func TestLongClassicClientsOnShards(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	if !t.Run("a consumer runs through the split", func(t *testing.T) { throughTheSplit(t, c) }) {
		return
	}
	t.Run("on two shards", func(t *testing.T) {
		for name, run := range map[string]func(*testing.T, *client, []uint32){
			"queues": queuesAreDense, "keys": keysWinOverQueues, "retried-sends": aRetryFindsItsFirstTry, "failures": failuresStayOnTheirShard,
			"locks": locksAreExclusive, "tools": toolsSeeAllQueues, "pop": popReadsEveryShard, "handles": handlesFindTheirShard,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				shards := createTopic(t, c, &apipb.TopicRequest{Name: name, Shards: 2})
				run(t, dial(t, c, c.Nodes[len(name)%len(c.Nodes)], name), shards)
			})
		}
		t.Run("nodes", func(t *testing.T) { everyNodeServes(t, c) })
		t.Run("fifo", func(t *testing.T) { eachQueueIsAMessageGroup(t, c) })
		t.Run("unborn", func(t *testing.T) { firstUseCreates(t, c) })
	})
	t.Run("a fault stays in its shard", func(t *testing.T) { faultsStayInTheirShard(t, c) })
}

func throughTheSplit(t *testing.T, c *nodetest.Cluster) {
	createTopic(t, c, &apipb.TopicRequest{Name: "old"})
	c.Nodes[0].CreateGroup("old", nil)
	c.Nodes[0].Set(&apipb.Settings{AutoCreate: new(false)})
	old, retries := dial(t, c, c.Nodes[1], "old").join("a", "later"), remoting.RetryPrefix+"old"
	old.send(1, "before")
	before := old.pull("old", 1, 0, "before")[0]
	old.awaitLocks(old.locking("old", 1), 1)

	c.Grow(5, 2)
	old.awaitQueues(retries, 2)
	old.awaitQueues("old", 2)
	old.awaitPeers("a")
	old.send(1, "after")
	old.pull("old", 1, 1, "after")
	old.sendBack(before, 1)
	old.commit("old", 1, 2)
	old.pull(retries, 0, 0, "before")

	// With no further heartbeat, it reads a topic that is made on the new shard, and that shard's retries.
	createTopic(t, c, &apipb.TopicRequest{Name: "later", Shard: new(uint32(1))})
	old.awaitQueues("later", 2)
	old.Must(remoting.SendMessageV2, "new", sendFields("later", 1, "new")...)
	failed := old.pull("later", 1, 0, "new")[0]
	old.Must(remoting.SendBack, nil, "group", "old", "originTopic", "later", "offset", fmt.Sprint(failed.PhysicalOffset), "delayLevel", "1")
	old.pull(retries, 1, 0, "new")

	rival := dial(t, c, c.Nodes[2], "old").join("b", "later")
	rival.awaitLocks(rival.locking("old", 0, 1), 0)
	c.Nodes[0].Set(&apipb.Settings{AutoCreate: new(true)})
}

func queuesAreDense(t *testing.T, c *client, _ []uint32) {
	c.awaitQueues(c.name, 4)
	c.join("a")
	for round := range 2 {
		for queue := range 4 {
			// An id past the count counts modulo the queues.
			reply := c.send(queue+4*round, fmt.Sprint(queue, "-", round))
			want(t, "the receipt", []string{reply.Get("queueId"), reply.Get("queueOffset")}, []int{queue, round})
		}
	}
	for queue := range 4 {
		want(t, "the start and the end", c.offset(remoting.QueryConsumerOffset, queue)+c.offset(remoting.GetMaxOffset, queue), "02")
		c.pull(c.name, queue, 0, fmt.Sprint(queue, "-0"), fmt.Sprint(queue, "-1"))
		c.commit(c.name, queue, queue%3)
		want(t, "the position", c.offset(remoting.QueryConsumerOffset, queue), queue%3)
	}
	c.awaitBacklog(5)
	if reply := c.Call(remoting.GetMaxOffset, nil, c.at(c.name, 4)...); reply.Code == remoting.Success {
		t.Errorf("queue 4 of 4 has the end %v", reply.Fields)
	}

	// One connection's sends keep their order in each queue, though they are gathered by shard.
	var bodies [2][]string
	for i := range 60 {
		body := fmt.Sprint("burst", i)
		bodies[i%2] = append(bodies[i%2], body)
		c.Oneway(remoting.SendMessageV2, body, sendFields(c.name, i%2, body)...)
	}
	for queue, bodies := range bodies {
		c.send(queue, "last")
		c.pull(c.name, queue, 2, append(bodies, "last")...)
	}
}

func keysWinOverQueues(t *testing.T, c *client, _ []uint32) {
	node := c.cluster.Nodes[0]
	for place := range 2 {
		key := keyAt(place)
		node.Send(c.name, &apipb.Message{Id: "first" + key, Body: []byte("first"), MessageGroup: key})
		want(t, "the queue of a send with a sharding key", c.send(3-place, "second"+key, remoting.PropertyMessageGroup, key).Get("queueId"), 2+place)

		c.send(1-place, "timer"+key, "TIMER_DELAY_SEC", "3600", "KEYS", key)
		replacing := node.Send(c.name, &apipb.Message{Id: "replacing" + key, Body: []byte("x"), Keys: []string{key}, DelayMs: new(int64(3_600_000)), Replace: true})
		want(t, "the timers that were replaced", replacing[0].GetReplaced(), 1)
	}
	// Its first key places a timer, and a replace of any other finds it too.
	c.send(0, "two keys", "TIMER_DELAY_SEC", "3600", "KEYS", "first "+keyAt(0)+" "+keyAt(1))
	replacing := node.Send(c.name, &apipb.Message{Id: "last", Body: []byte("x"), Keys: []string{keyAt(1 - placeOf("first"))}, DelayMs: new(int64(3_600_000)), Replace: true})
	want(t, "the timers that a second key replaced", replacing[0].GetReplaced(), 2)

	var batch []byte
	for place := range 2 {
		item := remoting.BatchItem{Body: []byte("x"), Properties: remoting.NewProperties(remoting.PropertyMessageGroup, keyAt(place))}
		batch = item.Append(batch)
	}
	if reply := c.Expect(remoting.MessageIllegal, remoting.SendBatch, batch, sendFields(c.name, 0, "batch")...); !strings.Contains(reply.Remark, "a batch is stored whole on one") {
		t.Errorf("a batch for two shards got %q", reply.Remark)
	}
}

func aRetryFindsItsFirstTry(t *testing.T, c *client, shards []uint32) {
	first, round := c.cluster.Nodes[0].Admin().(*broker.Broker), 0
	try := func(through *broker.Broker, queue uint32, sendID uint64) (*apipb.SendRequest, *apipb.Receipt, uint32) {
		request := &apipb.SendRequest{Topic: c.name, Messages: []*apipb.Message{{Id: fmt.Sprint(round), Body: []byte("x"), Queue: &queue, SendId: sendID}}}
		response, shard, err := through.SendClassic(c.Context(), request, false)
		if err != nil {
			t.Fatal(err)
		}
		return request, response.Receipts[0], shard
	}
	for _, node := range c.cluster.Nodes[:2] {
		second := node.Admin().(*broker.Broker)
		// A retry through another node may overtake the report, and is then stored twice.
		c.cluster.Eventually(func() error {
			round++
			request, _, shard := try(first, 1, 1)
			first.Unanswered(shard, c.name, request.Messages)
			time.Sleep(time.Duration(round) * 10 * time.Millisecond)
			_, receipt, shard := try(second, 2, 2)
			return differ("the retry", []any{receipt.Duplicate, receipt.Placement.GetQueue(), shard}, []any{true, 1, shards[1]})
		})
		_, receipt, _ := try(second, 2, 3)
		want(t, "the same message, sent again on purpose", []any{receipt.Duplicate, receipt.Placement.GetQueue()}, []any{false, 2})
	}
}

func failuresStayOnTheirShard(t *testing.T, c *client, shards []uint32) {
	retries, letters := remoting.RetryPrefix+c.name, "%DLQ%"+c.name
	c.join("a")
	for place, shard := range shards {
		body := fmt.Sprint("on", shard)
		c.send(place, body)
		c.sendBack(c.pull(c.name, place, 0, body)[0], 1)
		c.commit(c.name, place, 1)
	}
	undertaker := dial(t, c.cluster, c.cluster.Nodes[0], "undertaker").join("u", letters)
	undertaker.awaitQueues(letters, 2)
	for _, shard := range shards {
		body := fmt.Sprint("on", shard)
		again := c.pull(retries, int(shard), 0, body)[0]
		want(t, "the retries", again.ReconsumeTimes, 1)
		if shard == 0 {
			c.sendBack(again, -1)
		} else { // As an orderly consumer does at its limit.
			fields := sendFields(retries, 0, body, remoting.PropertyRetryTopic, c.name, remoting.PropertyOffset, again.Properties.Get(remoting.PropertyOffset))
			c.Must(remoting.SendMessageV2, body, append(fields, "j", "2", "l", "1")...)
		}
		undertaker.pull(letters, int(shard), 0, body)
	}
	c.awaitBacklog(0)
	c.Expect(remoting.MessageIllegal, remoting.SendBack, nil, "group", c.name, "originTopic", c.name, "offset", fmt.Sprint(uint64(9)<<56))
}

func locksAreExclusive(t *testing.T, c *client, _ []uint32) {
	c.join("a")
	// Each node in turn frees a lock that another has passed on, whether or not it has a replica of the shard.
	rival := dial(t, c.cluster, c.cluster.Nodes[0], c.name).join("b")
	c.awaitPeers("a b")
	rival.awaitPeers("a b")
	c.awaitLocks(c.locking(remoting.RetryPrefix+c.name, 0, 1, 2), 0, 1)
	for _, node := range c.cluster.Nodes {
		c.awaitLocks(c.locking(c.name, 1, 2, 4), 1, 2)
		rival.awaitLocks(rival.locking(c.name, 0, 1, 2, 3), 0, 3)
		other := c
		if node != c.node {
			other = dial(t, c.cluster, node, c.name)
			other.id = "a"
		}
		c.cluster.Eventually(func() error {
			other.insist(remoting.UnlockQueues, other.locking(c.name, 1, 2))
			return differ("the locks of a", c.cluster.Nodes[0].Group(c.name).Classic.Consumers[0].Locks, 2)
		})
	}
	rival.awaitLocks(rival.locking(c.name, 0, 1, 2, 3), 0, 1, 2, 3)
	rival.Must(remoting.UnregisterClient, nil, "clientID", "b", "consumerGroup", c.name)
	c.awaitPeers("a")
}

func toolsSeeAllQueues(t *testing.T, c *client, _ []uint32) {
	c.join("a")
	for queue := range 4 {
		for i := range queue + 1 {
			body := fmt.Sprint(queue, "-", i)
			_, offset, _ := remoting.ParseOffsetID(c.send(queue, body, "KEYS", "shared").Get("msgId"))
			viewed := c.Messages(c.Must(remoting.ViewMessage, nil, "topic", c.name, "offset", fmt.Sprint(offset)))[0]
			want(t, "the message of an offset id", []any{string(viewed.Body), viewed.Queue, viewed.QueueOffset, viewed.PhysicalOffset}, []any{body, queue, i, offset})
		}
	}
	table := func(frame *remoting.Frame, field string) []any {
		var body struct {
			Table remoting.QueueMap[any] `json:"offsetTable"`
		}
		c.JSON(frame, &body)
		values := make([]any, len(body.Table))
		for queue, value := range body.Table {
			if values[queue.ID] = value; field != "" {
				values[queue.ID] = value.(map[string]any)[field]
			}
		}
		return values
	}
	want(t, "topicStatus", table(c.Must(remoting.GetTopicStats, nil, "topic", c.name), "maxOffset"), "[1 2 3 4]")
	want(t, "consumerProgress", table(c.Must(remoting.GetConsumeStats, nil, "consumerGroup", c.name), "brokerOffset"), "[1 2 3 4]")
	c.Must(remoting.ResetOffset, nil, "topic", c.name, "group", c.name, "timestamp", "-1", "isForce", "true")
	want(t, "the notice of a reset", table(c.Await(remoting.ResetClientOffset), ""), "[1 2 3 4]")

	c.cluster.Eventually(func() error {
		found := 0 // Only one node of the route answers.
		for _, node := range c.cluster.Nodes {
			reply := dial(t, c.cluster, node, c.name).Call(remoting.QueryMessage, nil,
				"topic", c.name, "key", "shared", "maxNum", "64", "beginTimestamp", "0", "endTimestamp", "9999999999999")
			found += len(c.Messages(reply))
		}
		return differ("the messages with a key", found, 10)
	})

	c.Must(remoting.CreateTopic, nil, "topic", c.name, "readQueueNums", "5", "writeQueueNums", "5")
	c.awaitQueues(c.name, 6)
	if config := c.Must(remoting.GetTopicConfig, nil, "topic", c.name); !strings.Contains(string(config.Body), `"readQueueNums":6`) {
		t.Errorf("the config is %s", config.Body)
	}
	want(t, "the ends once the queues have grown", table(c.Must(remoting.GetTopicStats, nil, "topic", c.name), "maxOffset"), "[1 2 3 4 0 0]")
	want(t, "a new queue", c.send(5, "new").Get("queueId"), 5)
}

func popReadsEveryShard(t *testing.T, c *client, _ []uint32) {
	c.join("a")
	ids := map[string]string{"0": c.send(0, "0").Get("msgId"), "1": c.send(1, "1").Get("msgId")}
	for len(ids) > 0 {
		for _, message := range c.Messages(c.Must(remoting.PopMessage, nil, c.at(c.name, -1, "maxMsgNums", "32", "invisibleTime", "60000", "pollTime", "20000")...)) {
			want(t, "a popped message's offset id", message.OffsetID(), ids[string(message.Body)])
			delete(ids, string(message.Body))
			c.Must(remoting.AckMessage, nil, c.at(c.name, 0, "extraInfo", message.Properties.Get(remoting.PropertyPopHandle))...)
		}
	}
	c.awaitBacklog(0)
}

func handlesFindTheirShard(t *testing.T, c *client, _ []uint32) {
	c.join("a")
	for queue := range 2 {
		timer := c.send(queue, fmt.Sprint("timer", queue), "TIMER_DELAY_SEC", "3600")
		c.Must(remoting.RecallMessage, nil, "topic", c.name, "recallHandle", timer.Get("recallHandle"))
		body := fmt.Sprint("half", queue)
		half := c.send(queue, body, remoting.PropertyTransaction, "true")
		c.Must(remoting.EndTransaction, nil, "transactionId", half.Get("transactionId"), "commitOrRollback", fmt.Sprint(int(remoting.TransactionCommit)))
		c.pull(c.name, queue, 0, body)
	}
	want(t, "the pending timers", c.cluster.Nodes[0].Topic(c.name).TimersPending, 0)
}

func everyNodeServes(t *testing.T, c *nodetest.Cluster) {
	shards := createTopic(t, c, &apipb.TopicRequest{Name: "nodes", Shards: 2})
	reader := dial(t, c, c.Nodes[0], "nodes").join("a")
	c.Eventually(func() error {
		route, writers := reader.route("nodes"), make(map[string]bool)
		for _, queue := range route.Writable("nodes") {
			writers[route.Master(queue.Broker)] = true
		}
		return differ("the nodes to write to, and the queues to read", []int{len(writers), len(route.Readable("nodes"))}, []int{len(c.Nodes), 4})
	})
	for queue := range 4 {
		shard := shards[queue%2]
		c.Eventually(func() error {
			return differ("a queue's node", reader.suggested("nodes", queue, 0), c.ShardLeader(shard).Address)
		})
	}
	c.Eventually(func() error {
		return differ("a retry queue's node", reader.suggested(remoting.RetryPrefix+"nodes", 1, 0), c.ShardLeader(1).Address)
	})
}

func eachQueueIsAMessageGroup(t *testing.T, c *nodetest.Cluster) {
	createTopic(t, c, &apipb.TopicRequest{Name: "fifo", Shards: 2, Config: &apipb.TopicConfig{Type: apipb.TopicType_TOPIC_TYPE_FIFO.Enum()}})
	producer := dial(t, c, c.Nodes[0], "fifo")
	for queue := range 4 {
		producer.send(queue, fmt.Sprint(queue))
	}
	for _, delivery := range c.Nodes[0].Take("fifo", "fifo", 4, time.Minute) {
		want(t, "the message group", delivery.Message.MessageGroup, string(delivery.Message.Body))
	}
}

func firstUseCreates(t *testing.T, c *nodetest.Cluster) {
	puller := dial(t, c, c.Nodes[3], "unborn")
	puller.awaitQueues("unborn", 16)
	want(t, "the start and the end", puller.offset(remoting.QueryConsumerOffset, 15)+puller.offset(remoting.GetMaxOffset, 15), "00")
	if _, err := c.Nodes[0].Admin().DescribeTopic(c.Context(), &apipb.Name{Name: "unborn"}); err == nil {
		t.Fatal("a read has created the topic")
	}
	puller.send(15, "x")
	// A pull consumer needs no heartbeat, and its commit makes its group.
	puller.Must(remoting.LitePullMessage, nil, puller.at("unborn", 15, "queueOffset", "0", "maxMsgNums", "1", "sysFlag", fmt.Sprint(remoting.PullCommits), "commitOffset", "1")...)
	want(t, "the position", puller.offset(remoting.QueryConsumerOffset, 15), 1)
}

func faultsStayInTheirShard(t *testing.T, c *nodetest.Cluster) {
	shards := c.Shards()
	// Shard 0 goes down. The node that it shares with shard 1 follows, and takes the catalog's majority.
	var doomed, shared, survivors []*nodetest.Node
	for _, node := range c.Nodes {
		switch inFirst, inSecond := slices.Contains(shards[0].Replicas, node.Name), slices.Contains(shards[1].Replicas, node.Name); {
		case inFirst && inSecond:
			shared = append(shared, node)
		case inFirst:
			doomed = append(doomed, node)
		default:
			survivors = append(survivors, node)
		}
	}
	want(t, "the nodes of one shard, both and the other", []int{len(doomed), len(shared), len(survivors)}, []int{2, 1, 2})
	down := slices.Index(createTopic(t, c, &apipb.TopicRequest{Name: "faults", Shards: 2}), 0)
	up := 1 - down
	a, b := dial(t, c, survivors[0], "faults").join("a"), dial(t, c, survivors[1], "faults").join("b")
	a.awaitPeers("a b")
	a.send(down, "stranded")
	stranded := a.pull("faults", down, 0, "stranded")[0]
	createTopic(t, c, &apipb.TopicRequest{Name: "late", Shard: new(uint32(0))})
	late, popper := dial(t, c, survivors[0], "late"), dial(t, c, survivors[0], "popper")
	late.send(0, "old")
	for _, node := range doomed {
		node.Crash()
	}
	b.Close()
	late.from, popper.from = "CONSUME_FROM_TIMESTAMP", "CONSUME_FROM_TIMESTAMP"
	late.join("a")
	popper.join("a", "late")
	var newest *client
	for round, members := range []string{"a c", "a c d"} {
		a.Oneway(remoting.CommitOffset, nil, a.at("faults", down, "commitOffset", "0")...)
		a.Oneway(remoting.SendMessageV2, "held", sendFields("faults", down+2, fmt.Sprint("held", round))...)
		a.join("a").awaitLocks(a.locking("faults", 0, 1), int32(up))
		newest = dial(t, c, survivors[1], "faults").join(members[len(members)-1:])
		newest.awaitPeers(members)
		a.awaitPeers(members)
		want(t, "a send", a.insist(remoting.SendMessageV2, "x", sendFields("faults", up, fmt.Sprint(round))...).Remark, "")
		a.pull("faults", up, round, "x")
		if reply := a.Expect(remoting.Unavailable, remoting.SendMessageV2, "x", sendFields("faults", down+2, "x")...); !strings.HasPrefix(reply.Remark, "shard 0: ") {
			t.Errorf("a send to the shard that is down got %q", reply.Remark)
		}
		if round == 0 {
			shared[0].Crash()
		}
	}
	c.Eventually(func() error {
		reader := a.route("faults").Brokers[0].Addresses[0]
		return differ("whether consumers are sent to a live node", reader == survivors[0].Address || reader == survivors[1].Address, true)
	})

	// More oneway sends than may wait go to the other shard, and hold up no other call.
	const flood = 1100
	flooder := dial(t, c, survivors[1], "faults")
	for i := range flood {
		flooder.Oneway(remoting.SendMessageV2, "flood", sendFields("faults", down+2, fmt.Sprint("flood", i))...)
	}
	flooder.insist(remoting.SendMessageV2, "x", sendFields("faults", up, "after the flood")...)

	// No client may take the refusal for an answer, and none loses its connection.
	ask := func(language string, version int, request *remoting.Frame) *remoting.Frame {
		request.Language, request.Version = language, version
		reply, err := a.Conn.Call(a.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	position := func() *remoting.Frame {
		return remoting.NewFrame(remoting.QueryConsumerOffset, nil, a.at("faults", down)...)
	}
	java4 := ask("JAVA", 409, position())
	want(t, "Java 4's position", []any{java4.Code, java4.Fields.Get("offset")}, []any{remoting.Success, ""})
	want(t, "Java 5's position", ask("JAVA", 475, position()).Code, remoting.Unavailable)
	want(t, "Go's position", ask("GO", 317, position()).Code, remoting.Unavailable)
	sendBack := func() *remoting.Frame {
		return remoting.NewFrame(remoting.SendBack, nil, "group", "faults", "originTopic", "faults", "offset", fmt.Sprint(stranded.PhysicalOffset))
	}
	unanswered := make(chan *remoting.Frame, 1)
	go func() {
		reply, _ := a.Conn.Call(t.Context(), sendBack())
		unanswered <- reply
	}()
	want(t, "Java's send-back", ask("JAVA", 409, sendBack()).Code, remoting.Unavailable)

	// The shard comes back, and learns who has come and gone with no further heartbeat.
	// Their first calls reach it before their heartbeats do, and must not start their groups.
	positioned, popped := late.untilServed(remoting.QueryConsumerOffset, late.at("late", 0)...),
		popper.untilServed(remoting.PopMessage, popper.at("late", -1, "maxMsgNums", "1", "invisibleTime", "60000")...)
	for _, node := range append(doomed, shared...) {
		node.Start()
	}
	want(t, "the position of a consumer that chooses its own start", <-positioned, remoting.QueryNotFound)
	want(t, "a pop", <-popped, remoting.Success)
	want(t, "that position after a pop", popper.insist(remoting.QueryConsumerOffset, nil, popper.at("late", 1)...).Code, remoting.QueryNotFound)
	c.Eventually(func() error { // One that was diverted after a try with no answer may be there twice.
		topic := survivors[0].Topic("faults")
		return differ("the messages, with the oneway ones", min(topic.NextOffset, flood+6), flood+6)
	})
	newest.pull("faults", down, 0, "stranded")
	a.awaitLocks(a.locking("faults", 0, 1), 0, 1)
	a.awaitPeers("a c d")
	select {
	case reply := <-unanswered:
		t.Errorf("a client that takes any reply to a send-back as success got %v", reply)
	default:
	}
}
