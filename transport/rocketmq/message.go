package rocketmq

import (
	"crypto/md5"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// decodeMessage converts a message that a producer sent. The result shares its
// body, keys and properties.
//
// As in RocketMQ, a message's fields give it its type, and message_type only marks a transaction.
// Whether the fields can go together, and into this topic, is for the broker to say.
func decodeMessage(sent *rmqpb.Message) (*apipb.Message, error) {
	system := sent.GetSystemProperties()
	if system == nil {
		return nil, refuse(rmqpb.Code_ILLEGAL_MESSAGE_ID, "the message has no system_properties, and so no message_id")
	}
	message := &apipb.Message{
		Id:            system.MessageId,
		Body:          sent.Body,
		Gzip:          system.BodyEncoding == rmqpb.Encoding_GZIP,
		Tag:           system.GetTag(),
		Keys:          slices.DeleteFunc(system.Keys, func(key string) bool { return key == "" }),
		Properties:    sent.UserProperties,
		MessageGroup:  system.GetMessageGroup(),
		LiteTopic:     system.GetLiteTopic(),
		Priority:      system.Priority,
		BornHost:      system.BornHost,
		TraceContext:  system.GetTraceContext(),
		Transactional: system.MessageType == rmqpb.MessageType_TRANSACTION,
	}
	if born := system.BornTimestamp; born.IsValid() {
		message.BornMs = ceilMillis(born.Seconds, born.Nanos)
	}
	if system.DeliveryTimestamp != nil {
		due, err := timestampMillis("delivery_timestamp", system.DeliveryTimestamp, rmqpb.Code_ILLEGAL_DELIVERY_TIME)
		if err != nil {
			return nil, err
		}
		message.DueMs = &due
	}
	if wait := system.OrphanedTransactionRecoveryDuration; wait != nil && message.Transactional {
		after, err := durationMillis("orphaned_transaction_recovery_duration", wait, rmqpb.Code_BAD_REQUEST)
		if err != nil {
			return nil, err
		}
		message.CheckAfterMs = new(max(0, clampFraction(after, wait, limits.LongestCheckAfter, time.Second)))
	}
	// Every other message type takes precedence over a priority, which would break that
	// type's ordering.
	if message.GetPriority() > 0 && (message.Transactional || typeByFields(message) != rmqpb.MessageType_PRIORITY) {
		message.Priority = nil
	}
	return message, limits.TakeReplace(message)
}

func typeByFields(message *apipb.Message) rmqpb.MessageType {
	switch {
	case message.MessageGroup != "":
		return rmqpb.MessageType_FIFO
	case message.LiteTopic != "":
		return rmqpb.MessageType_LITE
	case message.DueMs != nil:
		return rmqpb.MessageType_DELAY
	case message.GetPriority() != 0: // The Node client labels the lowest priority NORMAL.
		return rmqpb.MessageType_PRIORITY
	default:
		return rmqpb.MessageType_NORMAL
	}
}

// encodeDelivery converts a stored message for a client. topic is the topic as that client names it.
func encodeDelivery(delivery *apipb.Delivery, within namespace, topic *rmqpb.Resource) *rmqpb.Message {
	message := delivery.GetMessage()
	if message == nil {
		message = &apipb.Message{}
	}
	system := &rmqpb.SystemProperties{
		Tag:       unlessEmpty(&message.Tag),
		Keys:      message.Keys,
		MessageId: message.Id,
		// MD5 is the only digest that every client formats the same way.
		BodyDigest:      &rmqpb.Digest{Type: rmqpb.DigestType_MD5, Checksum: md5Text(message.Body)},
		BodyEncoding:    rmqpb.Encoding_IDENTITY,
		MessageType:     typeByFields(message),
		BornTimestamp:   timestampOf(message.BornMs),
		BornHost:        message.BornHost,
		StoreTimestamp:  timestampOf(delivery.StoredMs),
		ReceiptHandle:   unlessEmpty(&delivery.Handle),
		QueueOffset:     new(int64(delivery.Offset)),
		DeliveryAttempt: new(int32(delivery.Attempt)),
		MessageGroup:    unlessEmpty(&message.MessageGroup),
		TraceContext:    unlessEmpty(&message.TraceContext),
		LiteTopic:       unlessEmpty(&message.LiteTopic),
		Priority:        message.Priority,
	}
	// A classic sender can give any number, and Java's decoder throws on a time beyond the year 9999.
	if message.BornMs == 0 || !system.BornTimestamp.IsValid() {
		system.BornTimestamp = system.StoreTimestamp
	}
	if message.Gzip {
		system.BodyEncoding = rmqpb.Encoding_GZIP
	}
	if message.Transactional {
		system.MessageType = rmqpb.MessageType_TRANSACTION
	}
	if message.DueMs != nil {
		system.DeliveryTimestamp = timestampOf(*message.DueMs)
	}
	if delivery.Origin != nil {
		origin, _ := within.unqualify(delivery.Origin.Topic)
		system.DeadLetterQueue = &rmqpb.DeadLetterQueue{Topic: origin, MessageId: message.Id}
	}
	return &rmqpb.Message{Topic: topic, UserProperties: message.Properties, SystemProperties: system, Body: message.Body}
}

func md5Text(body []byte) string {
	const digits = "0123456789ABCDEF"
	var text [2 * md5.Size]byte
	for i, b := range md5.Sum(body) {
		text[2*i], text[2*i+1] = digits[b>>4], digits[b&0xF]
	}
	return string(text[:])
}

func unlessEmpty(text *string) *string {
	if *text == "" {
		return nil
	}
	return text
}
