package sourcetest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

const reviveGroup = "CID_RMQ_SYS_REVIVE_GROUP"

// Commit sets a group's offset in a queue.
func (b *Broker) Commit(group, topic string, id int32, offset int64) {
	defer b.cluster.lock()()
	b.offsetsOf(group, topic)[id] = offset
}

func (b *Broker) offsetsOf(group, topic string) map[int32]int64 {
	if b.offsets[topic+"@"+group] == nil {
		b.offsets[topic+"@"+group] = make(map[int32]int64)
	}
	return b.offsets[topic+"@"+group]
}

// Consume returns up to count of a group's next messages in a queue, and commits past them. If
// fails says so of one, that is first sent back, with the delay level that it returns. A negative
// level makes a dead letter.
func (b *Broker) Consume(group, topic string, id int32, count int, fails func(*remoting.Message) (level int)) []*remoting.Message {
	defer b.cluster.lock()()
	messages := b.advance(group, topic, id, count)
	for _, message := range messages {
		if fails != nil {
			b.sendBack(group, *message, fails(message))
		}
	}
	return messages
}

func (b *Broker) advance(group, topic string, id int32, count int) []*remoting.Message {
	q, offsets := b.queue(topic, id), b.offsetsOf(group, topic)
	from := max(offsets[id], q.min)
	messages := q.from(from, int64(count))
	offsets[id] = from + int64(len(messages))
	return messages
}

func (b *Broker) sendBack(group string, message remoting.Message, level int) {
	if level == 0 {
		return
	}
	message.Properties = with(message.Properties, remoting.PropertyDelayLevel, fmt.Sprint(max(level, 0)),
		remoting.PropertyRetryTopic, cmp.Or(message.Properties.Get(remoting.PropertyRetryTopic), message.Topic))
	message.Topic, message.Queue = remoting.RetryPrefix+group, 0
	if message.ReconsumeTimes++; level < 0 {
		message.Topic = remoting.DeadLetterPrefix + group
	}
	b.ensureTopic(message.Topic)
	b.put(message)
}

func (b *Broker) ensureTopic(name string) {
	if _, exists := b.topics[name]; !exists {
		b.topics[name] = Topic{Queues: 1, Perm: remoting.PermRead | remoting.PermWrite}
	}
}

// Receipt names a message that POP has handed out.
type Receipt struct {
	Message *remoting.Message
	record  popRecord
}

type popRecord struct {
	Topic     string `json:"t"`
	Group     string `json:"c"`
	Queue     int32  `json:"q"`
	Start     int64  `json:"so"`
	Millis    int64  `json:"pt"`
	Invisible int64  `json:"it,omitempty"`
	Count     int    `json:"n,omitempty"`
	Ack       int64  `json:"ao"`
}

// Pop hands out up to count messages of a queue, and commits past them.
func (b *Broker) Pop(group, topic string, id int32, count int, invisible time.Duration) (receipts []Receipt) {
	defer b.cluster.lock()()
	if messages := b.advance(group, topic, id, count); len(messages) > 0 {
		receipts = b.checkpoint(group, messages, invisible, b.now())
	}
	return receipts
}

func (b *Broker) checkpoint(group string, messages []*remoting.Message, invisible time.Duration, millis int64) (receipts []Receipt) {
	first := messages[0]
	record := popRecord{
		Topic: first.Topic, Group: group, Queue: first.Queue, Start: first.QueueOffset,
		Millis: millis, Invisible: invisible.Milliseconds(), Count: len(messages),
	}
	b.putPopRecord("ck", record, record.Millis+record.Invisible)
	for _, message := range messages {
		receipts = append(receipts, Receipt{message, record})
	}
	return receipts
}

func (b *Broker) putPopRecord(tag string, record popRecord, dueMs int64) {
	body, _ := json.Marshal(record) // It has only numbers and strings.
	b.put(remoting.Message{Topic: reviveTopic, Body: body, BornMs: b.now(), Properties: remoting.NewProperties(
		remoting.PropertyTag, tag, remoting.PropertyID, string(body), remoting.PropertyTimerDeliverMs, fmt.Sprint(dueMs))})
}

// Ack acks a popped message, unless its invisible time is nearly over.
func (b *Broker) Ack(receipt Receipt) {
	defer b.cluster.lock()()
	b.ack(receipt)
}

func (b *Broker) inTime(receipt Receipt) bool {
	return receipt.record.Millis+receipt.record.Invisible > b.now()+5*slotMillis
}

func (b *Broker) ack(receipt Receipt) {
	if ack := receipt.record; b.inTime(receipt) {
		ack.Invisible, ack.Count, ack.Ack = 0, 0, receipt.Message.QueueOffset
		b.putPopRecord("ack", ack, receipt.record.Millis+receipt.record.Invisible)
	}
}

// Postpone changes a popped message's invisible time, which is how a gRPC consumer fails it.
func (b *Broker) Postpone(receipt Receipt, invisible time.Duration) Receipt {
	defer b.cluster.lock()()
	if !b.inTime(receipt) {
		return receipt
	}
	renewed := b.checkpoint(receipt.record.Group, []*remoting.Message{receipt.Message}, invisible, max(b.now(), receipt.record.Millis+1))
	b.ack(receipt)
	return renewed[0]
}

// revive copies to the retry topics what the fired checkpoints have no ack for.
func (b *Broker) revive() {
	q, offsets := b.queue(reviveTopic, 0), b.offsetsOf(reviveGroup, reviveTopic)
	last, started := offsets[0]
	if !started {
		last = -1
	}
	var records []popRecord
	for _, fired := range q.from(last+1, q.max()) {
		var record popRecord
		if err := json.Unmarshal(fired.Body, &record); err != nil {
			b.cluster.t.Error(err)
		}
		if records = append(records, record); record.Count > 0 {
			offsets[0] = fired.QueueOffset
		}
	}
	for _, checkpoint := range records {
		for _, popped := range b.queue(checkpoint.Topic, checkpoint.Queue).from(checkpoint.Start, int64(checkpoint.Count)) {
			ack := checkpoint
			if ack.Invisible, ack.Count, ack.Ack = 0, 0, popped.QueueOffset; slices.Contains(records, ack) {
				continue
			}
			retry := *popped
			if retry.Queue, retry.ReconsumeTimes = 0, retry.ReconsumeTimes+1; !strings.HasPrefix(retry.Topic, remoting.RetryPrefix) {
				retry.Topic = remoting.RetryPrefix + checkpoint.Group + "_" + retry.Topic
			}
			b.ensureTopic(retry.Topic)
			b.offsetsOf(checkpoint.Group, retry.Topic)
			b.store(retry)
		}
	}
}
