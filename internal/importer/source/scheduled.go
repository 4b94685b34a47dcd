package source

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	propertyRolls  = "TIMER_ROLL_TIMES"
	propertyRecall = "TIMER_DEL_UNIQKEY"
)

// Scheduled describes a record of DelayTopic or WheelTopic. When it is due, the broker copies
// it to a queue, and the record stays.
type Scheduled struct {
	// Topic is the one that consumers know the message by. Group is set for a retry.
	Topic, Group string
	Queue        int32
	DueMs        int64
	// Fired may lag a little behind the broker.
	Fired bool
	// Rolls counts how often the wheel has rewritten a timer that is beyond its reach.
	Rolls uint32
	// Recall says that the record is no message, and withdraws those with its key's name.
	Recall bool
	Key    *apipb.ImportKey
}

// Scheduled reads a record of DelayTopic or WheelTopic.
func (b *Broker) Scheduled(message *remoting.Message) Scheduled {
	properties, offset := message.Properties, uint64(message.QueueOffset)
	scheduled := Scheduled{Topic: properties.Get(remoting.PropertyRealTopic), Queue: int32(number(message, remoting.PropertyRealQueue))}
	if strings.HasPrefix(scheduled.Topic, remoting.RetryPrefix) {
		scheduled.Group, scheduled.Topic = b.RetryOf(scheduled.Topic, message)
	}
	if message.Topic == DelayTopic {
		scheduled.DueMs = message.StoreMs + b.delayLevels[min(max(int(message.Queue), 0), len(b.delayLevels)-1)].Milliseconds()
		scheduled.Fired = message.QueueOffset < b.delayOffsets[message.Queue+1]
	} else {
		scheduled.Rolls = uint32(number(message, propertyRolls))
		scheduled.DueMs = b.wheelDue(message, scheduled.Rolls > 0)
		scheduled.Fired = offset < b.wheel.takenIn && number(message, remoting.PropertyTimerOutMs) < b.wheel.turnedMs
	}
	if recalled := properties.Get(propertyRecall); recalled != "" && message.Topic == WheelTopic {
		// Older brokers name a timer by its id alone.
		scheduled.Recall, scheduled.Key = true, &apipb.ImportKey{Name: b.keyName(strings.TrimPrefix(recalled, scheduled.Topic+"+"), message)}
	} else if !scheduled.Fired {
		scheduled.Key = b.key(message, scheduled.Group, scheduled.Queue, message.ReconsumeTimes)
	}
	return scheduled
}

// wheelDue is the time that the sender asked for. The wheel's own time is rounded down to the
// slot before, so RocketMQ fires up to a slot early.
func (b *Broker) wheelDue(message *remoting.Message, rolled bool) int64 {
	delay := cmp.Or(1000*number(message, remoting.PropertyTimerDelaySec), number(message, remoting.PropertyTimerDelayMs))
	slot, _ := strconv.ParseInt(b.Settings["timerPrecisionMs"], 10, 64)
	slotEnd := number(message, remoting.PropertyTimerOutMs) + cmp.Or(slot, 1000)
	switch {
	case delay == 0:
		return cmp.Or(number(message, remoting.PropertyTimerDeliverMs), slotEnd)
	case rolled: // The time from which the delay counted is lost.
		return slotEnd
	}
	return message.StoreMs + delay
}

// FiredBefore is a time, on the broker's clock, before which no copy was queued of a timer that
// does not count as Fired. It is false if that holds up to the survey.
func (b *Broker) FiredBefore() (millis int64, lags bool) {
	const marginMillis = 60_000
	queues := b.Queues[WheelTopic]
	return max(b.wheel.turnedMs-marginMillis, 0), len(queues) > 0 && queues[0].Max > queues[0].Min
}

// FirstPending is the offset of DelayTopic's queue below which all has fired.
func (b *Broker) FirstPending(queue Queue) uint64 {
	return uint64(max(b.delayOffsets[queue.ID+1], 0))
}

// RetryOf says which group a message of a retry topic is for, and which topic it came from. Both
// are empty if the group is gone.
func (b *Broker) RetryOf(retryTopic string, message *remoting.Message) (group, topic string) {
	if group, topic = b.RetryOwner(retryTopic); group == "" {
		return "", ""
	}
	return group, cmp.Or(topic, message.Properties.Get(remoting.PropertyRetryTopic))
}

// OriginOfLetter is the topic that a dead letter came from, or empty. One that POP had retried
// names the retry topic.
func (b *Broker) OriginOfLetter(letter *remoting.Message) string {
	named := cmp.Or(letter.Properties.Get(remoting.PropertyRetryTopic), letter.Properties.Get(remoting.PropertyDeadLetterTopic))
	if strings.HasPrefix(named, remoting.RetryPrefix) {
		_, named = b.RetryOwner(named)
	}
	return named
}

// KeyOfCopy returns the key of the scheduled record that a queued message may be a copy of, or nil.
// Group is set for a retry.
func (b *Broker) KeyOfCopy(message *remoting.Message, group string) *apipb.ImportKey {
	if properties := message.Properties; group == "" && properties.Get(remoting.PropertyRealTopic) == "" && properties.Get(remoting.PropertyTimerOutMs) == "" {
		return nil
	}
	return b.key(message, group, message.Queue, message.ReconsumeTimes)
}

// key holds what a broker keeps when it copies a message. The id alone would not do: a client
// keeps it when it sends the same object again, and so does every retry.
func (b *Broker) key(message *remoting.Message, group string, queue, retries int32) *apipb.ImportKey {
	if group != "" { // POP picks a retry's queue only as it queues it.
		queue = 0
	}
	variant := fmt.Sprint(group, " ", queue, retries, message.BornMs, xxhash.Sum64(message.Body))
	return &apipb.ImportKey{Name: b.keyName(message.Properties.Get(remoting.PropertyID), message), Variant: xxhash.Sum64String(variant)}
}

// keyName is what a recall names: an id within a slot of the wheel.
func (b *Broker) keyName(id string, message *remoting.Message) []byte {
	sum := sha256.Sum256([]byte(b.Name + "\x00" + id + "\x00" + message.Properties.Get(remoting.PropertyTimerOutMs)))
	return sum[:limits.ImportNameBytes]
}

// number reads a property, and gives 0 for one that is missing or bad.
func number(message *remoting.Message, name string) int64 {
	value, err := strconv.ParseInt(message.Properties.Get(name), 10, 64)
	if err != nil {
		return 0
	}
	return value
}
