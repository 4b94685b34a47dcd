package wire

import (
	"cmp"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// Content is what a message's checksum covers, in either protocol.
type Content struct {
	Tag        string
	Keys       []string
	Properties map[string]string
	Body       []byte
}

// Salt is the one property that every message has.
const Salt = "salt"

// ContentOf derives a message's content from the seed and its id, so a retry is identical.
func ContentOf(seed uint64, message call.Message) Content {
	random := Random(seed, "body "+cmp.Or(message.ContentID, message.ID))
	size := 1 + random.IntN(300)
	switch n := random.IntN(100); {
	case n < 2:
		size = 10<<10 + random.IntN(50<<10)
	case n < 10:
		size = 1<<10 + random.IntN(4<<10)
	}
	body := make([]byte, size)
	for i := range body {
		body[i] = byte(random.Uint32())
	}
	content := Content{
		Tag: cmp.Or(message.Tag, fmt.Sprint("tag-", random.IntN(8))), Keys: []string{cmp.Or(message.Key, fmt.Sprint("key-", random.Uint32()))},
		Properties: map[string]string{Salt: fmt.Sprint(random.Uint32())}, Body: body,
	}
	if message.FirstKey != "" {
		content.Keys = []string{message.FirstKey, content.Keys[0]}
	}
	return content
}

// Sum returns the checksum.
func (c Content) Sum() uint64 {
	labels := fmt.Sprintf("%q %q %q", c.Tag, c.Keys, c.Properties)
	return xxhash.Sum64(append([]byte(labels), c.Body...))
}

// encode gives a retry a new born time, as the Go client does.
func encode(seed uint64, topic string, message call.Message) *rmqpb.Message {
	content := ContentOf(seed, message)
	system := &rmqpb.SystemProperties{
		MessageId: call.WireID(message.ID), BornTimestamp: bornTime(message.ID), MessageType: rmqpb.MessageType_NORMAL, BodyEncoding: rmqpb.Encoding_IDENTITY,
		Tag: &content.Tag, Keys: content.Keys,
	}
	switch {
	case message.Group != "":
		system.MessageType, system.MessageGroup = rmqpb.MessageType_FIFO, &message.Group
	case message.Lite != "":
		system.MessageType, system.LiteTopic = rmqpb.MessageType_LITE, &message.Lite
	case !message.Due.IsZero():
		system.MessageType, system.DeliveryTimestamp = rmqpb.MessageType_DELAY, timestamppb.New(message.Due)
	case message.Priority > 0:
		system.MessageType, system.Priority = rmqpb.MessageType_PRIORITY, new(int32(message.Priority))
	case message.Half:
		system.MessageType = rmqpb.MessageType_TRANSACTION
	}
	return &rmqpb.Message{Topic: named(topic), SystemProperties: system, Body: content.Body, UserProperties: content.Properties}
}

// bornTime puts a collision number in the seconds of the born time. That is the only field which is returned to
// consumers and which dedup ignores, so it can distinguish messages of equal id and content.
func bornTime(id string) *timestamppb.Timestamp {
	now := timestamppb.Now()
	if number := call.CollisionNumber(id); number > 0 {
		// The broker rounds up to a millisecond, which must not carry into the seconds.
		now.Seconds, now.Nanos = int64(number), now.Nanos-now.Nanos%1e6
	}
	return now
}

func decode(message *rmqpb.Message) call.Message {
	system := message.GetSystemProperties()
	decoded := call.Message{
		ID: system.GetMessageId(), Sum: sum(message), Group: system.GetMessageGroup(), Lite: system.GetLiteTopic(),
		Half: system.GetMessageType() == rmqpb.MessageType_TRANSACTION,
	}
	if number := system.GetBornTimestamp().GetSeconds(); number > 0 && number <= call.MaxCollisions {
		decoded.ID = call.CollidingID(decoded.ID, int(number))
	}
	if due := system.GetDeliveryTimestamp(); due != nil {
		decoded.Due = due.AsTime()
	}
	return decoded
}

func sum(message *rmqpb.Message) uint64 {
	system := message.GetSystemProperties()
	return Content{Tag: system.GetTag(), Keys: system.GetKeys(), Properties: message.GetUserProperties(), Body: message.GetBody()}.Sum()
}

func named(name string) *rmqpb.Resource { return &rmqpb.Resource{Name: name} }
