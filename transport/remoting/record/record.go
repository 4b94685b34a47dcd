// Package record shows a stored message to classic clients, in the same way for every kind of reader.
// It has no state.
//
// A record cannot hold everything that a gRPC client may send:
//
//   - No classic client reads gzip, so such a body is framed as zlib, which they all inflate.
//     One that is not valid, or inflates beyond inflatedBytes, stays as it is, with Encoding set.
//   - Properties have 32 KiB. What does not fit is left out, and named in Omitted.
//   - Keys are joined by spaces, so a key with a space reads as several.
//   - A sender's host that is no IP address is in __BORNHOST.
package record

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/queuemap"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// The properties that say what a record lacks.
const (
	Encoding = "__FERRY_ENCODING"
	Omitted  = "__FERRY_OMITTED"
)

const (
	propertyLiteTopic = "__LITE_TOPIC"
	propertyPriority  = "_SYS_MSG_PRIORITY_"
	// overhead is more than a record adds to a delivery's encoded size, for usual messages.
	overhead = 512
)

// Writer writes records for one reader.
type Writer struct {
	Namespace serve.Namespace
	StoreHost netip.AddrPort
	// RetryGroup, a whole name, shows each message as one of that group's retry topic.
	RetryGroup string
	// WithOffset adds __FERRY_OFFSET, for a push consumer.
	WithOffset bool
	// SysFlag is added to each record's.
	SysFlag remoting.SysFlag
}

// For returns a Writer for the reply to a call.
func For(call *serve.Call) Writer {
	return Writer{Namespace: call.Namespace, StoreHost: call.Conn.Host()}
}

// ForConn returns a Writer for a request to a client.
func ForConn(conn *serve.Conn) Writer {
	return Writer{Namespace: conn.Namespace(), StoreHost: conn.Host()}
}

// Size is about how many bytes the records of some deliveries take.
func Size(deliveries []*apipb.Delivery) (size int) {
	for _, delivery := range deliveries {
		size += delivery.SizeVT() + overhead
	}
	return size
}

// Body returns the records of some deliveries, end to end.
func (w Writer) Body(deliveries ...*apipb.Delivery) ([]byte, error) {
	body := make([]byte, 0, Size(deliveries))
	for _, delivery := range deliveries {
		var err error
		if body, err = w.Append(body, delivery); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// Append appends a delivery's record. Extra properties are given as name, value, name, value.
func (w Writer) Append(to []byte, delivery *apipb.Delivery, extra ...string) ([]byte, error) {
	record := w.Message(delivery, extra...)
	return record.Append(to)
}

// Message returns the record that Append writes. Its body may be the delivery's.
func (w Writer) Message(delivery *apipb.Delivery, extra ...string) remoting.Message {
	message, place := cmp.Or(delivery.Message, &apipb.Message{}), delivery.Placement
	if place == nil {
		place = &apipb.Placement{QueueOffset: delivery.Offset, TopicOffset: delivery.Offset}
	}
	record := remoting.Message{
		Topic: w.shown(delivery.Topic), Queue: int32(place.Queue), QueueOffset: int64(place.QueueOffset),
		PhysicalOffset: int64(queuemap.PhysicalOffset(delivery.Shard, place.TopicOffset)),
		Flag:           message.Flag, SysFlag: w.SysFlag, Body: message.Body, BornMs: cmp.Or(message.BornMs, delivery.StoredMs),
		// RocketMQ stores a delayed message again when it is due, and tools search by that time.
		StoreMs: cmp.Or(delivery.VisibleMs, delivery.StoredMs), StoreHost: w.StoreHost,
		ReconsumeTimes: int32(delivery.Origin.GetAttempts()),
	}
	if delivery.Attempt > 0 {
		record.ReconsumeTimes = int32(delivery.Attempt - 1)
	}
	if message.Transactional && record.SysFlag.Transaction() == 0 {
		record.SysFlag |= remoting.TransactionCommit
	}

	var room [512]byte
	own := append(room[:0], remoting.PropertyCluster+"\x01"+serve.ClusterName+"\x02"...)
	own = remoting.AppendProperty(own, remoting.PropertyRegion, "DefaultRegion") // A 5.x consumer traces no message without one.
	own = remoting.AppendProperty(own, remoting.PropertyID, message.Id)
	if message.Gzip {
		if body, framed := asZlib(message.Body); framed {
			record.Body, record.SysFlag = body, record.SysFlag|remoting.Compressed
		} else {
			own = remoting.AppendProperty(own, Encoding, "gzip")
		}
	}
	own = w.appendHistory(own, delivery, &record)
	for i := 0; i+1 < len(extra); i += 2 {
		own = remoting.AppendProperty(own, extra[i], extra[i+1])
	}
	var hostName string
	record.BornHost, hostName = bornHost(message.BornHost)
	record.Properties = properties(own, message, hostName)
	return record
}

func (w Writer) shown(topic string) string {
	shown, _ := w.Namespace.ShownTopic(topic)
	return shown
}

// appendHistory adds where the message has been. For a retry, it also changes the record's topic.
func (w Writer) appendHistory(own []byte, delivery *apipb.Delivery, record *remoting.Message) []byte {
	if w.WithOffset {
		own = append(strconv.AppendInt(append(own, remoting.PropertyOffset+"\x01"...), record.PhysicalOffset, 10), 2)
	}
	var retryTopic, originID string
	if origin := delivery.Origin; origin != nil {
		retryTopic, originID = w.shown(origin.Topic), remoting.OffsetID(w.StoreHost, int64(queuemap.PhysicalOffset(delivery.Shard, origin.Offset)))
		own = remoting.AppendProperty(own, remoting.PropertyDeadLetterTopic, retryTopic)
		own = remoting.AppendProperty(own, remoting.PropertyDeadLetterID, delivery.Message.GetId())
	}
	if w.RetryGroup != "" {
		retryTopic, originID = record.Topic, record.OffsetID()
		record.Topic = w.shown(remoting.RetryPrefix + w.RetryGroup)
	}
	own = remoting.AppendProperty(own, remoting.PropertyRetryTopic, retryTopic)
	return remoting.AppendProperty(own, remoting.PropertyOriginID, originID)
}

// bornHost returns an address, or else a name.
func bornHost(text string) (host netip.AddrPort, name string) {
	if text == "" {
		return host, ""
	}
	if strings.Contains(text, ":") {
		if host, err := netip.ParseAddrPort(text); err == nil {
			return host, ""
		}
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(address, 0), ""
	}
	return host, text
}
