package sourcetest

import (
	"encoding/binary"
	"fmt"
	"sort"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	queryQueue   = 321
	pullMessages = 32
)

// The bodies are written by hand, to keep RocketMQ's bare and object keys.

func (b *Broker) answer(request *remoting.Frame) *remoting.Frame {
	c := b.cluster
	unlock := c.lock()
	before := c.before
	if unlock(); before != nil && before(request) {
		return nil
	}
	defer c.lock()()
	if user := c.options.Credentials; user.AccessKey != "" && (request.Fields.Get(remoting.FieldAccessKey) != user.AccessKey || !request.SignedWith(user.Secret)) {
		return &remoting.Frame{Code: remoting.NoPermission, Remark: "check signature failed."}
	}
	fields := request.Fields.Read()
	topic := request.Fields.Get("topic")
	q := b.queue(topic, fields.Int32Or("queueId", 0))
	switch request.Code {
	case remoting.GetBrokerConfig:
		return success("%s", joined(b.settings, "\n", func(name, value string) string { return name + "=" + value }))
	case remoting.GetBrokerRuntime:
		return success(`{"table":{"commitLogMaxOffset":"%d","dispatchBehindBytes":"0"}}`, len(b.log))
	case remoting.GetAllTopicConfig:
		return success(`{"topicConfigTable":{%s}}`, joined(b.topics, ",", func(name string, t Topic) string {
			return fmt.Sprintf(`%q:{"attributes":{"message.type":%q},"perm":%d,"readQueueNums":%d,"writeQueueNums":%d}`,
				name, t.Type, t.Perm, t.Queues, t.Queues-t.Draining)
		}))
	case remoting.GetAllGroupConfig:
		return success(`{"subscriptionGroupTable":{%s}}`, joined(b.groups, ",", func(name, config string) string { return fmt.Sprintf("%q:%s", name, config) }))
	case remoting.GetAllOffsets:
		return success(`{"offsetTable":{%s}}`, joined(b.offsets, ",", func(pair string, offsets map[int32]int64) string {
			return fmt.Sprintf("%q:{%s}", pair, bare(offsets))
		}))
	case remoting.GetAllDelayOffsets:
		return success(`{"offsetTable":{%s}}`, bare(b.delayOffsets))
	case remoting.GetTimerCheckpoint:
		body := make([]byte, 56)
		binary.BigEndian.PutUint64(body, uint64(b.checkpointMs))
		binary.BigEndian.PutUint64(body[16:], uint64(b.checkpointOffset))
		return remoting.NewFrame(remoting.Success, body)
	case remoting.GetTopicStats:
		return b.stats(topic)
	case remoting.GetMinOffset:
		return offsetReply(q.min)
	case remoting.GetMaxOffset:
		return offsetReply(q.max())
	case remoting.SearchOffset:
		millis := fields.Int64("timestamp")
		return offsetReply(int64(sort.Search(len(q.messages), func(i int) bool { return q.messages[i].StoreMs >= millis })))
	case remoting.PullMessage:
		return b.pull(request, q)
	case queryQueue:
		var entries []string
		for _, message := range q.from(fields.Int64("index"), fields.Int64("count")) {
			entries = append(entries, fmt.Sprintf(`{"physicOffset":%d}`, message.PhysicalOffset))
		}
		return success(`{"minQueueIndex":%d,"queueData":[%s]}`, q.min, strings.Join(entries, ","))
	case remoting.ViewMessage:
		return remoting.NewFrame(remoting.Success, b.encode(b.log[fields.Int64("offset")]))
	}
	return c.forbid("request %d", request.Code)
}

// stats lists only the queues that take sends, as 4.x does.
func (b *Broker) stats(topic string) *remoting.Frame {
	var rows []string
	for id := range b.topics[topic].Queues - b.topics[topic].Draining {
		q := b.queue(topic, id)
		rows = append(rows, fmt.Sprintf(`{"brokerName":%q,"queueId":%d,"topic":%q}:{"maxOffset":%d,"minOffset":%d}`, b.name, id, topic, q.max(), q.min))
	}
	return success(`{"offsetTable":{%s}}`, strings.Join(rows, ","))
}

func (b *Broker) pull(request *remoting.Frame, q *queue) *remoting.Frame {
	fields := request.Fields.Read()
	topic, listed := b.topics[fields.Text("topic")]
	offset := fields.Int64("queueOffset")
	switch {
	case fields.Int32("sysFlag") != remoting.PullFilters:
		return b.cluster.forbid("a pull that commits, waits or needs a heartbeat")
	case b.groups[fields.Text("consumerGroup")] == "":
		return b.cluster.forbid("a pull that creates a group")
	case !listed:
		return remoting.NewFrame(remoting.TopicNotFound, nil)
	case topic.Perm&remoting.PermRead == 0:
		return remoting.NewFrame(remoting.NoPermission, nil)
	case fields.Int32("queueId") >= topic.Queues:
		return remoting.NewFrame(remoting.SystemError, nil)
	case offset < q.min || offset >= q.max():
		return b.cluster.forbid("a pull outside its queue, which 4.x stores an event for")
	}
	// A broker also ends a reply by its size, so replies differ in length.
	messages := q.from(offset, min(fields.Int64("maxMsgNums"), pullMessages-offset/500%2*11))
	b.served += len(messages)
	return remoting.NewFrame(remoting.Success, b.encode(messages...), "nextBeginOffset", strconv.FormatInt(offset+int64(len(messages)), 10))
}

func (b *Broker) encode(messages ...*remoting.Message) (body []byte) {
	for _, message := range messages {
		var err error
		if body, err = message.Append(body); err != nil {
			b.cluster.t.Error(err)
		}
	}
	return body
}

func offsetReply(offset int64) *remoting.Frame {
	return remoting.NewFrame(remoting.Success, nil, "offset", strconv.FormatInt(offset, 10))
}

func bare(offsets map[int32]int64) string {
	return joined(offsets, ",", func(key int32, offset int64) string { return fmt.Sprintf("%d:%d", key, offset) })
}

func joined[K comparable, V any](table map[K]V, separator string, format func(K, V) string) string {
	var parts []string
	for key, value := range table {
		parts = append(parts, format(key, value))
	}
	return strings.Join(parts, separator)
}
