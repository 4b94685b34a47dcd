package limits

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// reservedProperties are the names under which RocketMQ shows a message's own
// fields to filters and tools.
var reservedProperties = map[string]bool{
	"TAGS": true, "KEYS": true, "UNIQ_KEY": true, "DELAY": true, "WAIT": true,
	"RETRY_TOPIC": true, "REAL_TOPIC": true, "REAL_QID": true, "TRAN_MSG": true, "PGROUP": true,
	"MIN_OFFSET": true, "MAX_OFFSET": true, "RECONSUME_TIME": true, "MAX_RECONSUME_TIMES": true,
}

// CheckSend refuses a send of which any part is bad.
func CheckSend(request *apipb.SendRequest) error {
	if err := CheckTopic(request.Topic); err != nil {
		return err
	}
	if err := cmp.Or(checkCountOf("messages", len(request.Messages), ClientBatch), CheckClientID(request.ClientId)); err != nil {
		return err
	}
	for i, message := range request.Messages {
		if err := cmp.Or(CheckMessage(message), checkLetter(request.Topic, message)); err != nil {
			return InBatch(err, i, len(request.Messages))
		}
	}
	if index := request.GetNamedBy(); uint64(index) >= uint64(len(request.Messages)) {
		return fault.New(apipb.Code_BAD_REQUEST, "named_by is %d; give the index of a message, from 0 to %d", index, len(request.Messages)-1)
	}
	if size := request.SizeVT(); size > RequestBytes {
		return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the send has %d bytes, and the limit is %d; send fewer messages at once", size, RequestBytes)
	}
	return nil
}

// InBatch says which message of a send an error is about.
func InBatch(err error, index, count int) error {
	if count == 1 {
		return err
	}
	return fmt.Errorf("message %d of %d: %w", index+1, count, err)
}

// CheckBatch refuses a count of things that one request cannot carry.
func CheckBatch(things string, count int) error { return checkCountOf(things, count, Batch) }

func checkCountOf(things string, count, most int) error {
	switch {
	case count == 0:
		return fault.New(apipb.Code_BAD_REQUEST, "the request has no %s; give 1 to %d", things, most)
	case count > most:
		return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the request has %d %s, and the limit is %d; split it", count, things, most)
	}
	return nil
}

// CheckMessage refuses a message that is bad in any cluster.
func CheckMessage(message *apipb.Message) error {
	if IsClassic(message) {
		return checkClassic(message)
	}
	if err := checkBody(message); err != nil {
		return err
	}
	return cmp.Or(CheckMessageID(message.Id), checkProperties(message), checkTrace(message), checkLabels(message), checkPriority(message),
		checkReplace(message), checkKind(message, LongestCheckAfter))
}

func checkBody(message *apipb.Message) error {
	switch size := len(message.GetBody()); {
	case size == 0:
		return fault.New(apipb.Code_BODY_EMPTY, "the body is empty; send at least 1 byte")
	case size > BodyBytes:
		return fault.New(apipb.Code_BODY_TOO_LARGE,
			"the body has %d bytes, and the limit is %d; store it elsewhere and send a reference", size, BodyBytes)
	}
	return nil
}

// checkLetter refuses what a dead-letter queue cannot hold: its letters are all visible, and in no lite topic.
func checkLetter(topic string, message *apipb.Message) error {
	if strings.HasPrefix(topic, DeadLetterPrefix) && (message.DueMs != nil || message.DelayMs != nil || message.Transactional || message.LiteTopic != "") {
		return fault.New(apipb.Code_TYPE_CONFLICT, "topic %q is a dead-letter queue, which takes no delayed, transactional or lite message; send a plain one", topic)
	}
	return nil
}

// CheckMessageID refuses an id that no message may have.
func CheckMessageID(id string) error {
	return checkText(apipb.Code_ILLEGAL_MESSAGE_ID, "message id", id, MessageIDBytes)
}

func checkProperties(message *apipb.Message) error {
	size := len(message.Tag)
	for _, key := range message.Keys {
		size += len(key)
	}
	for name, value := range message.Properties {
		size += len(name) + len(value)
	}
	if len(message.Properties) > Properties || size > PropertyBytes {
		return fault.New(apipb.Code_PROPERTIES_TOO_LARGE,
			"the message has %d properties, of %d bytes with its tag and keys, and the limits are %d and %d; move some into the body",
			len(message.Properties), size, Properties, PropertyBytes)
	}
	for name, value := range message.Properties {
		err := cmp.Or(checkReserved(name), checkPrintable(apipb.Code_ILLEGAL_PROPERTY, "property name", name),
			checkPrintable(apipb.Code_ILLEGAL_PROPERTY, "property value", value))
		if err != nil {
			return err
		}
	}
	return nil
}

func checkReserved(name string) error {
	if name == PropertyReplace {
		return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property %s is for RocketMQ's clients; use --replace, or the field replace", name)
	}
	if reservedProperties[name] {
		return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property name %q is reserved; choose another", name)
	}
	return nil
}

func checkTrace(message *apipb.Message) error {
	if size := len(message.BornHost) + len(message.TraceContext); size > TraceBytes {
		return fault.New(apipb.Code_PROPERTIES_TOO_LARGE, "the sender's host and the trace context have %d bytes, and the limit is %d; shorten the trace context", size, TraceBytes)
	}
	if !utf8.ValidString(message.BornHost) || !utf8.ValidString(message.TraceContext) {
		return fault.New(apipb.Code_BAD_REQUEST, "the sender's host %s or the trace context %s is not UTF-8; encode it so",
			fault.Quote(message.BornHost), fault.Quote(message.TraceContext))
	}
	return nil
}

func checkLabels(message *apipb.Message) (err error) {
	if strings.Contains(message.Tag, "|") {
		return fault.New(apipb.Code_ILLEGAL_TAG, "tag %s holds a |, which joins tags in a filter; leave it out", fault.Quote(message.Tag))
	}
	if message.Tag != "" {
		err = checkText(apipb.Code_ILLEGAL_TAG, "tag", message.Tag, PropertyBytes)
	}
	for _, key := range message.Keys {
		if err == nil { // Empty keys take no room, so there may be very many bad ones.
			err = CheckKey(key)
		}
	}
	if message.MessageGroup != "" {
		err = cmp.Or(err, checkText(apipb.Code_ILLEGAL_MESSAGE_GROUP, "message group", message.MessageGroup, MessageGroupBytes))
	}
	if message.LiteTopic != "" {
		err = cmp.Or(err, CheckLiteTopic(message.LiteTopic))
	}
	return err
}

func checkPriority(message *apipb.Message) error {
	if priority := message.GetPriority(); priority < 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "priority %d is negative; use 0 to %d", priority, HighestPriority)
	}
	return nil
}

// CheckKey refuses a key that no message may have.
func CheckKey(key string) error { return checkText(apipb.Code_ILLEGAL_KEY, "key", key, PropertyBytes) }

func checkKind(message *apipb.Message, longestCheckAfter time.Duration) error {
	if message.DueMs != nil && message.DelayMs != nil {
		return fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "the message has both a due time and a delay; give one")
	}
	if err := CheckMillis(apipb.Code_BAD_REQUEST, "the wait before a transaction's first check", message.GetCheckAfterMs(), 0, longestCheckAfter); err != nil {
		return err
	}
	if _, count := typesOf(message); count > 1 {
		return fault.New(apipb.Code_TYPE_CONFLICT,
			"the message is of %d types; give at most one of a message group, a due time, a lite topic, a priority and a transaction", count)
	}
	return nil
}

// TypeOf returns the type that a message's fields give it.
func TypeOf(message *apipb.Message) apipb.TopicType {
	kind, count := typesOf(message)
	if count == 0 && message.Priority != nil {
		return apipb.TopicType_TOPIC_TYPE_PRIORITY
	}
	return kind
}

func typesOf(message *apipb.Message) (last apipb.TopicType, count int) {
	last = apipb.TopicType_TOPIC_TYPE_NORMAL
	for kind, is := range [...]bool{
		apipb.TopicType_TOPIC_TYPE_FIFO:        message.MessageGroup != "",
		apipb.TopicType_TOPIC_TYPE_DELAY:       message.DueMs != nil || message.DelayMs != nil,
		apipb.TopicType_TOPIC_TYPE_TRANSACTION: message.Transactional,
		apipb.TopicType_TOPIC_TYPE_LITE:        message.LiteTopic != "",
		// Priority 0 goes with any type, since a client may set it on every message.
		apipb.TopicType_TOPIC_TYPE_PRIORITY: message.GetPriority() != 0,
	} {
		if is {
			last, count = apipb.TopicType(kind), count+1
		}
	}
	return last, count
}
