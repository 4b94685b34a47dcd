// Package convert turns a message of the remoting protocol into one of Ferry's. It has no state.
//
// It checks no limit. Give the result a send id, which gets it the limits of classic clients.
package convert

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	propertyLiteTopic = "__LITE_TOPIC"
	propertyPriority  = "_SYS_MSG_PRIORITY_"
	transientPrefix   = "__RMQ.TRANSIENT."
)

// Content returns what an application put in a message, and ignores its delay, its replace and its
// transaction. The result shares the memory of both arguments. body is not compressed.
func Content(properties remoting.Properties, body []byte) *apipb.Message {
	message, _ := read(properties, body)
	limits.DropReplace(message)
	settleType(message)
	return message
}

// Schedule gives a result of Content a due time.
func Schedule(message *apipb.Message, dueMs int64) {
	message.DueMs = &dueMs
	settleType(message)
}

// read sorts properties into a message's fields, its own properties, and instructions to the broker.
func read(properties remoting.Properties, body []byte) (*apipb.Message, instructions) {
	// RocketMQ does the same. Other bytes would stop a gRPC client from decoding its whole reply.
	if !utf8.ValidString(string(properties)) {
		properties = remoting.Properties(strings.ToValidUTF8(string(properties), "\uFFFD"))
	}
	message := &apipb.Message{Body: body}
	var asked instructions
	for name, value := range properties.All() {
		switch name {
		case remoting.PropertyID:
			message.Id = value
		case remoting.PropertyTag:
			message.Tag = value
		case remoting.PropertyKeys:
			message.Keys = strings.FieldsFunc(value, func(r rune) bool { return r == ' ' })
		case remoting.PropertyMessageGroup:
			message.MessageGroup = value
		case remoting.PropertyTraceContext:
			message.TraceContext = value
		case propertyLiteTopic:
			message.LiteTopic = value
		case propertyPriority:
			if priority, err := strconv.ParseUint(value, 10, 31); err == nil {
				message.Priority = new(int32(priority))
			}
		default:
			if !asked.note(name, value) && !isLeftOver(name) {
				setProperty(message, name, value)
			}
		}
	}
	return message, asked
}

// isLeftOver reports whether a property describes an earlier trip through a broker. An
// application that sends a message which it consumed sends these too.
func isLeftOver(name string) bool {
	switch name {
	case remoting.PropertyWait, remoting.PropertyRetryTopic, remoting.PropertyRealTopic, remoting.PropertyRealQueue,
		remoting.PropertyMinOffset, remoting.PropertyMaxOffset, remoting.PropertyOffset, "CONSUME_START_TIME",
		remoting.PropertyReconsumeTimes, remoting.PropertyMaxReconsumeTimes, "ORIGIN_GROUP",
		remoting.PropertyDeadLetterTopic, remoting.PropertyDeadLetterID,
		remoting.PropertyCluster, remoting.PropertyRegion, remoting.PropertyTraceOn, remoting.PropertyBornHost, "BORN_TIMESTAMP",
		remoting.PropertyPopHandle, "POP_CK_OFFSET", "1ST_POP_TIME",
		remoting.PropertyTransactionID, remoting.PropertyCheckTimes, "TRAN_PREPARED_QUEUE_OFFSET", "TRANS_OFFSET",
		"TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS", "TIMER_ROLL_TIMES", "TIMER_ROLL_LABEL", "TIMER_DELAY_LEVEL",
		"INNER_MULTI_QUEUE_OFFSET", "DUP_INFO", "__CRC32#":
		return true
	}
	return strings.HasPrefix(name, transientPrefix)
}

// settleType leaves a message one type where RocketMQ's broker takes several. A sharding
// key means nothing to that broker, so beside another type it stays a mere property.
func settleType(message *apipb.Message) {
	other := message.DueMs != nil || message.DelayMs != nil || message.Transactional || message.LiteTopic != ""
	if other || message.MessageGroup != "" {
		message.Priority = nil
	}
	if other && message.MessageGroup != "" {
		setProperty(message, remoting.PropertyMessageGroup, message.MessageGroup)
		message.MessageGroup = ""
	}
}

func setProperty(message *apipb.Message, name, value string) {
	if message.Properties == nil {
		message.Properties = make(map[string]string)
	}
	message.Properties[name] = value
}
