package convert

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

const propertyDeleteTimer = "TIMER_DEL_UNIQKEY"

// instructions are the properties that tell a broker when to deliver a message.
type instructions struct {
	level, delaySec, delayMs, deliverMs string
	// fired is set on a message that has been through RocketMQ's timer.
	fired                      string
	deleteTimer                string
	transaction, producerGroup string
}

// note reports whether a property is an instruction.
func (i *instructions) note(name, value string) bool {
	switch name {
	case remoting.PropertyDelayLevel:
		i.level = value
	case remoting.PropertyTimerDelaySec:
		i.delaySec = value
	case remoting.PropertyTimerDelayMs:
		i.delayMs = value
	case remoting.PropertyTimerDeliverMs:
		i.deliverMs = value
	case remoting.PropertyTimerOutMs:
		i.fired = value
	case propertyDeleteTimer:
		i.deleteTimer = value
	case remoting.PropertyTransaction:
		i.transaction = value
	case remoting.PropertyProducerGroup:
		i.producerGroup = value
	default:
		return false
	}
	return true
}

// Sent is Content for a message that a producer is sending, with its delay, its replace and its transaction.
// producerGroup is set only for a transaction that names one.
func Sent(properties remoting.Properties, body []byte) (_ *apipb.Message, producerGroup string, _ error) {
	message, asked := read(properties, body)
	if asked.deleteTimer != "" {
		return nil, "", fault.New(apipb.Code_ILLEGAL_PROPERTY,
			"property %s asks to delete a timer, which a send cannot do; use recallMessage, or `ferry timer cancel`", propertyDeleteTimer)
	}
	if err := cmp.Or(limits.TakeReplace(message), asked.delay(message)); err != nil {
		return nil, "", err
	}
	if message.Transactional = strings.EqualFold(asked.transaction, "true"); message.Transactional {
		if message.GetDueMs() <= time.Now().UnixMilli() { // A consumed message still has the time at which it was due.
			message.DueMs = nil
		}
		if message.DueMs != nil || message.DelayMs != nil {
			return nil, "", fault.New(apipb.Code_TYPE_CONFLICT, "the message has both a transaction and a delay; give one, or have its consumer send the delayed message")
		}
		producerGroup = asked.producerGroup
		// As in RocketMQ, any other value means the default.
		if seconds, err := strconv.ParseInt(message.Properties[remoting.PropertyCheckAfterSec], 10, 64); err == nil && seconds >= 0 {
			message.CheckAfterMs = new(millis(seconds))
		}
	}
	settleType(message)
	return message, producerGroup, nil
}

// delay follows RocketMQ's precedence: a level, a delay in seconds, one in milliseconds, and a time.
func (i *instructions) delay(message *apipb.Message) error {
	var bad error
	number := func(name, value string) int64 {
		parsed, err := strconv.ParseInt(cmp.Or(value, "0"), 10, 64)
		if err != nil {
			bad = fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "property %s is %s; give a whole number", name, fault.Quote(value))
			return 0
		}
		return max(parsed, 0)
	}
	var delay int64
	switch level := number(remoting.PropertyDelayLevel, i.level); {
	case level > 0:
		delay = remoting.DelayOf(int(min(level, int64(remoting.DelayLevels)))).Milliseconds()
	case i.fired != "":
	case i.delaySec != "":
		delay = millis(number(remoting.PropertyTimerDelaySec, i.delaySec))
	case i.delayMs != "":
		delay = number(remoting.PropertyTimerDelayMs, i.delayMs)
	case i.deliverMs != "":
		if due := number(remoting.PropertyTimerDeliverMs, i.deliverMs); due > 0 {
			message.DueMs = &due
		}
	}
	// A delay that has run down to nothing is still the key's deadline.
	if delay > 0 || limits.Replaces(message) && message.DueMs == nil && cmp.Or(i.delaySec, i.delayMs, i.deliverMs) != "" {
		message.DelayMs = new(delay)
	}
	return bad
}

// millis does not overflow: it stops just past the longest duration that any setting allows.
func millis(seconds int64) int64 {
	return min(seconds, int64(limits.LongestDuration.Seconds())+1) * 1000
}
