package sourcetest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"strconv"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	clusterName = "DefaultCluster"
	delayTopic  = "SCHEDULE_TOPIC_XXXX"
	wheelTopic  = "rmq_sys_wheel_timer"
	reviveTopic = "rmq_sys_REVIVE_LOG_" + clusterName
	halfTopic   = "RMQ_SYS_TRANS_HALF_TOPIC"
	opTopic     = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
)

// Topic is a topic's settings. A zero Perm means readable and writable.
type Topic struct {
	Queues, Perm int32
	Type         string
	// Draining is how many of the last queues may only be read, as while a topic shrinks.
	Draining int32
}

// Broker is one master.
type Broker struct {
	cluster       *Cluster
	name, address string
	down          bool
	served        int

	settings map[string]string
	topics   map[string]Topic
	// groups has each one's settings as JSON.
	groups  map[string]string
	offsets map[string]map[int32]int64
	queues  map[remoting.Queue]*queue
	log     []*remoting.Message

	delayOffsets                   map[int32]int64
	checkpointMs, checkpointOffset int64
	// turned has the wheel's records that have fired or rolled.
	turned map[*remoting.Message]bool
}

type queue struct {
	min      int64
	messages []*remoting.Message
}

func (q *queue) max() int64 { return int64(len(q.messages)) }

func (q *queue) from(offset, count int64) []*remoting.Message {
	return q.messages[min(max(offset, q.min), q.max()):min(max(offset+count, q.min), q.max())]
}

// AddBroker starts a broker with RocketMQ's own topics and groups. Its delay level n is n minutes, up to 20.
func (c *Cluster) AddBroker(name string) *Broker {
	b := &Broker{
		cluster: c, name: name, settings: map[string]string{"timerWheelEnable": "true", "timerPrecisionMs": "1000"},
		topics: make(map[string]Topic), groups: make(map[string]string), offsets: make(map[string]map[int32]int64),
		queues: make(map[remoting.Queue]*queue), delayOffsets: make(map[int32]int64), turned: make(map[*remoting.Message]bool),
	}
	for level := range delayLevels {
		b.settings["messageDelayLevel"] += fmt.Sprintf("%dm ", level+1)
	}
	b.CreateTopic(delayTopic, Topic{Queues: 18})
	for _, topic := range []string{wheelTopic, reviveTopic, halfTopic, opTopic, "TBW102", "SELF_TEST_TOPIC", clusterName, name} {
		b.CreateTopic(topic, Topic{Queues: 1})
	}
	b.CreateGroup("TOOLS_CONSUMER", "")
	b.address = c.serve(b.answer)
	defer c.lock()()
	c.brokers = append(c.brokers, b)
	return b
}

// CreateTopic makes or changes a topic.
func (b *Broker) CreateTopic(name string, topic Topic) {
	defer b.cluster.lock()()
	topic.Perm = cmp.Or(topic.Perm, remoting.PermRead|remoting.PermWrite)
	b.topics[name] = topic
}

// CreateGroup makes a group with its settings as JSON, or with the defaults.
func (b *Broker) CreateGroup(name, settings string) {
	defer b.cluster.lock()()
	b.groups[name] = cmp.Or(settings, `{"consumeBroadcastEnable":true,"groupRetryPolicy":{"type":"CUSTOMIZED"},"retryMaxTimes":16}`)
}

// Set changes a property.
func (b *Broker) Set(name, value string) {
	defer b.cluster.lock()()
	b.settings[name] = value
}

// HideWheel leaves the wheel out of the topics, as early 5.x does.
func (b *Broker) HideWheel() {
	defer b.cluster.lock()()
	delete(b.topics, wheelTopic)
}

// SetDown takes the broker off the name server's list, or puts it back.
func (b *Broker) SetDown(down bool) {
	defer b.cluster.lock()()
	b.down = down
}

// Served counts the messages that pulls have got.
func (b *Broker) Served() int {
	defer b.cluster.lock()()
	return b.served
}

// Send stores a message as a broker does, which goes by its properties. It fills in the born
// time and the id, which is the body's text.
func (b *Broker) Send(message remoting.Message) *remoting.Message {
	defer b.cluster.lock()()
	message.BornMs, message.BornHost = cmp.Or(message.BornMs, b.now()), netip.MustParseAddrPort("127.0.0.9:4000")
	if message.Properties.Get(remoting.PropertyID) == "" {
		message.Properties = with(message.Properties, remoting.PropertyID, string(message.Body))
	}
	return b.put(message)
}

func (b *Broker) now() int64 { return b.cluster.options.Now().UnixMilli() }

func (b *Broker) queue(topic string, id int32) *queue {
	name := remoting.Queue{Topic: topic, ID: id}
	if b.queues[name] == nil {
		b.queues[name] = &queue{}
	}
	return b.queues[name]
}

func (b *Broker) store(message remoting.Message) *remoting.Message {
	q := b.queue(message.Topic, message.Queue)
	message.QueueOffset, message.PhysicalOffset, message.StoreMs = q.max(), int64(len(b.log)), b.now()
	q.messages, b.log = append(q.messages, &message), append(b.log, &message)
	return &message
}

// Expire deletes a queue's messages below an offset, as retention does.
func (b *Broker) Expire(topic string, id int32, below int64) {
	defer b.cluster.lock()()
	b.queue(topic, id).min = below
}

// ExpireWheel deletes the wheel's records up to the first that is pending.
func (b *Broker) ExpireWheel() {
	defer b.cluster.lock()()
	for q := b.queue(wheelTopic, 0); q.min < q.max() && b.turned[q.messages[q.min]]; {
		q.min++
	}
}

// Decide commits or rolls back a half message.
func (b *Broker) Decide(half *remoting.Message, commit bool) {
	defer b.cluster.lock()()
	b.store(remoting.Message{Topic: opTopic, Body: fmt.Appendf(nil, "%d,", half.QueueOffset)})
	if commit {
		committed := restored(half)
		committed.SysFlag |= remoting.TransactionCommit
		b.store(committed)
	}
}

// with sets some properties. An empty value removes one.
func with(properties remoting.Properties, pairs ...string) remoting.Properties {
	all := make(map[string]string)
	maps.Copy(all, properties.Map())
	for i := 0; i < len(pairs); i += 2 {
		all[pairs[i]] = pairs[i+1]
	}
	return remoting.PropertiesOf(all)
}

func number(message *remoting.Message, name string) int64 {
	value, _ := strconv.ParseInt(message.Properties.Get(name), 10, 64)
	return value
}
