package sourcetest

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	delayLevels = 20
	slotMillis  = 1000
)

// put stores a message in its topic, or where it waits.
func (b *Broker) put(message remoting.Message) *remoting.Message {
	due := number(&message, remoting.PropertyTimerDeliverMs)
	if delay := 1000 * number(&message, remoting.PropertyTimerDelaySec); delay > 0 {
		due = b.now() + delay
	}
	switch level := number(&message, remoting.PropertyDelayLevel); {
	case message.Properties.Get(remoting.PropertyTransaction) != "":
		message = diverted(message, halfTopic, 0)
	case level > 0:
		message = diverted(message, delayTopic, int32(min(level, delayLevels)-1))
	case due > b.now() && number(&message, remoting.PropertyTimerOutMs) == 0:
		message.Properties = with(message.Properties, remoting.PropertyTimerOutMs, fmt.Sprint((due-1)/slotMillis*slotMillis))
		message = diverted(message, wheelTopic, 0)
	}
	return b.store(message)
}

func diverted(message remoting.Message, topic string, id int32) remoting.Message {
	message.Properties = with(message.Properties, remoting.PropertyRealTopic, message.Topic, remoting.PropertyRealQueue, fmt.Sprint(message.Queue))
	message.Topic, message.Queue = topic, id
	return message
}

func restored(waiting *remoting.Message) remoting.Message {
	message := *waiting
	message.Topic, message.Queue = message.Properties.Get(remoting.PropertyRealTopic), int32(number(waiting, remoting.PropertyRealQueue))
	return message
}

// Recall withdraws a timer, which it does by a second record in the same slot.
func (b *Broker) Recall(timer *remoting.Message) {
	defer b.cluster.lock()()
	topic, id := timer.Properties.Get(remoting.PropertyRealTopic), timer.Properties.Get(remoting.PropertyID)
	if slot := number(timer, remoting.PropertyTimerOutMs); slot > b.now()+slotMillis {
		b.put(remoting.Message{Topic: topic, Body: []byte("0"), BornMs: b.now(), Properties: remoting.NewProperties(
			remoting.PropertyID, id, "TIMER_DEL_UNIQKEY", topic+"+"+id, remoting.PropertyTimerDeliverMs, fmt.Sprint(slot+1))})
	}
}

// Roll writes every pending record of the wheel again, as happens to one that is days away.
func (b *Broker) Roll() {
	defer b.cluster.lock()()
	for _, record := range b.queue(wheelTopic, 0).messages {
		if !b.turned[record] {
			rolled := *record
			rolled.Properties = with(rolled.Properties, "TIMER_ROLL_TIMES", fmt.Sprint(number(record, "TIMER_ROLL_TIMES")+1))
			b.turned[record] = true
			b.store(rolled)
		}
	}
}

// Fire queues what is due within some time from now, and revives what POP has not had an ack for.
// The wheel's checkpoint stays until Checkpoint.
func (b *Broker) Fire(within time.Duration) {
	defer b.cluster.lock()()
	until := b.now() + within.Milliseconds()
	for level := range int32(delayLevels) {
		q := b.queue(delayTopic, level)
		for _, record := range q.from(b.delayOffsets[level+1], q.max()) {
			if record.StoreMs+int64(level+1)*time.Minute.Milliseconds() > until {
				break
			}
			fired := restored(record)
			fired.Properties = with(fired.Properties, remoting.PropertyDelayLevel, "")
			b.store(fired)
			b.delayOffsets[level+1]++
		}
	}
	var due []*remoting.Message
	recalled := make(map[string]bool)
	for _, record := range b.queue(wheelTopic, 0).messages {
		if slot := number(record, remoting.PropertyTimerOutMs); !b.turned[record] && slot <= until {
			due, b.turned[record] = append(due, record), true
			recalled[fmt.Sprint(record.Properties.Get("TIMER_DEL_UNIQKEY"), slot)] = true
		}
	}
	for _, record := range due {
		fired := restored(record)
		if !recalled[fmt.Sprint(fired.Topic+"+"+record.Properties.Get(remoting.PropertyID), number(record, remoting.PropertyTimerOutMs))] {
			fired.Properties = with(fired.Properties, remoting.PropertyRealTopic, "", remoting.PropertyRealQueue, "", "TIMER_DEQUEUE_MS", fmt.Sprint(b.now()))
			b.store(fired)
		}
	}
	b.revive()
}

// Checkpoint is Fire, after which the broker also says how far its wheel has turned.
func (b *Broker) Checkpoint() {
	now := b.now()
	b.Fire(0)
	defer b.cluster.lock()()
	b.checkpointMs, b.checkpointOffset = now/slotMillis*slotMillis, b.queue(wheelTopic, 0).max()
}
