//go:build rocketmq

package import_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

// broker is RocketMQ's broker, as its applications use it.
type broker struct {
	t             *testing.T
	name, address string
	conn          *remoting.Conn
}

// connect succeeds once the name server lists the broker.
func (b *broker) connect() error {
	names, err := remoting.Dial(b.t.Context(), nameServer, remoting.Options{})
	if err != nil {
		return err
	}
	reply, err := names.Do(b.t.Context(), remoting.NewFrame(remoting.GetClusterInfo, nil))
	if err = errors.Join(err, names.Close()); err != nil {
		return err
	}
	if !strings.Contains(string(reply.Body), b.address) {
		return fmt.Errorf("the name server does not list %s", b.name)
	}
	b.conn, err = remoting.Dial(b.t.Context(), b.address, remoting.Options{Credentials: user})
	return err
}

// do takes the fields' values in any type. Several goroutines call it, so it panics on a failure.
func (b *broker) do(code int, body []byte, fields ...any) *remoting.Frame {
	request := remoting.NewFrame(code, body)
	for i := 0; i < len(fields); i += 2 {
		request.Fields.Set(fields[i].(string), fmt.Sprint(fields[i+1]))
	}
	reply, err := b.conn.Call(b.t.Context(), request)
	if err == nil && reply.Code != remoting.Success && reply.Code != remoting.PullNotFound {
		err = fmt.Errorf("code %d: %s", reply.Code, reply.Remark)
	}
	if err != nil {
		panic(fmt.Sprintf("request %d to %s: %v", code, b.name, err))
	}
	return reply
}

func (b *broker) createTopic(name string, queues int) {
	b.do(remoting.CreateTopic, nil, "topic", name, "defaultTopic", remoting.DefaultTopic, "readQueueNums", queues, "writeQueueNums", queues,
		"perm", remoting.PermRead|remoting.PermWrite, "topicFilterType", "SINGLE_TAG", "topicSysFlag", 0, "order", false)
}

func (b *broker) createGroup(name string) {
	b.do(remoting.CreateGroup, fmt.Appendf(nil, `{"groupName":%q}`, name))
}

// body is what a message with an id carries.
func body(id string) []byte { return fmt.Appendf(nil, "%-200s", id) }

func propertiesOf(id string, more ...string) remoting.Properties {
	return remoting.NewProperties(append(more, "UNIQ_KEY", id, "TAGS", "paid", "KEYS", "key-"+id, "region", "eu")...)
}

func (b *broker) send(topic string, queue int, id string, sysFlag remoting.SysFlag, properties ...string) *remoting.Frame {
	return b.sendBody(topic, queue, body(id), "sysFlag", int(sysFlag), "properties", propertiesOf(id, properties...))
}

func (b *broker) sendBatch(topic string, queue int, ids []string) {
	var batch []byte
	for _, id := range ids {
		batch = remoting.BatchItem{Body: body(id), Properties: propertiesOf(id)}.Append(batch)
	}
	b.sendBody(topic, queue, batch, "sysFlag", 0, "properties", remoting.NewProperties("WAIT", "true"), "batch", true)
}

func (b *broker) sendBody(topic string, queue int, content []byte, fields ...any) *remoting.Frame {
	return b.do(remoting.SendMessage, content, append(fields, "producerGroup", "shop", "topic", topic, "queueId", queue, "defaultTopic", remoting.DefaultTopic,
		"defaultTopicQueueNums", 4, "bornTimestamp", time.Now().UnixMilli(), "flag", 0, "reconsumeTimes", 0)...)
}

func (b *broker) pull(group, topic string, queue int, offset int64, count int) []remoting.Message {
	return b.parse(b.do(remoting.PullMessage, nil, "consumerGroup", group, "topic", topic, "queueId", queue, "queueOffset", offset, "maxMsgNums", count,
		"sysFlag", remoting.PullFilters, "commitOffset", 0, "suspendTimeoutMillis", 0, "subscription", "*", "subVersion", 0, "expressionType", "TAG"))
}

func (b *broker) parse(reply *remoting.Frame) []remoting.Message {
	messages, err := remoting.ParseMessages(reply.Body)
	if err != nil {
		panic(err)
	}
	return messages
}

func (b *broker) commit(group, topic string, queue int, offset int64) {
	b.do(remoting.CommitOffset, nil, "consumerGroup", group, "topic", topic, "queueId", queue, "commitOffset", offset)
}

// sendBack makes a retry, or with a negative level a dead letter.
func (b *broker) sendBack(group string, message remoting.Message, level int) {
	b.do(remoting.SendBack, nil, "group", group, "offset", message.PhysicalOffset, "delayLevel", level, "originTopic", message.Topic, "maxReconsumeTimes", 16)
}

// pop returns some messages of queue 0, and the fields that ack each.
func (b *broker) pop(group, topic string, count int, invisible time.Duration) (messages []remoting.Message, receipts [][]any) {
	reply := b.do(remoting.PopMessage, nil, "consumerGroup", group, "topic", topic, "queueId", 0, "maxMsgNums", count,
		"invisibleTime", invisible.Milliseconds(), "pollTime", 0, "bornTime", time.Now().UnixMilli(), "initMode", 0, "expType", "TAG", "exp", "*")
	messages = b.parse(reply)
	for _, message := range messages {
		handle := fmt.Sprintf("%d %s %d %s 0 %s 0 %d", messages[0].QueueOffset, reply.Fields.Get("popTime"), invisible.Milliseconds(),
			reply.Fields.Get("reviveQid"), b.name, message.QueueOffset)
		receipts = append(receipts, []any{"consumerGroup", group, "topic", topic, "queueId", 0, "offset", message.QueueOffset, "extraInfo", handle})
	}
	return messages, receipts
}

// state is all that a reader could change: topics, groups, offsets and the end of the commit log.
func (b *broker) state() map[string]any {
	state := make(map[string]any)
	for _, code := range []int{remoting.GetAllTopicConfig, remoting.GetAllGroupConfig, remoting.GetAllOffsets} {
		var tables map[string]any
		must(b.t, remoting.Unmarshal(b.do(code, nil).Body, &tables))
		for _, name := range []string{"topicConfigTable", "subscriptionGroupTable", "offsetTable"} {
			if table, has := tables[name]; has {
				state[name] = table
			}
		}
	}
	var runtime struct {
		Table map[string]string `json:"table"`
	}
	must(b.t, remoting.Unmarshal(b.do(remoting.GetBrokerRuntime, nil).Body, &runtime))
	if state["commitLogMaxOffset"] = runtime.Table["commitLogMaxOffset"]; len(state) != 4 || state["commitLogMaxOffset"] == "" {
		b.t.Fatalf("the state of %s is incomplete: %v", b.name, state)
	}
	return state
}
