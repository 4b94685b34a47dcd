package source

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// POP, which every gRPC consumer uses, moves a group's offset as it hands messages out. It then
// schedules a checkpoint in the wheel, and one more record for each ack. When they fire, the
// broker copies what is not acked to the group's retry topic, which it calls reviving. A consumer
// fails a message by acking it under a new, longer checkpoint.

// Pop names the messages that one call handed out of one queue.
type Pop struct {
	Topic  string `json:"t"`
	Group  string `json:"c"`
	Queue  int32  `json:"q"`
	Start  uint64 `json:"so"`
	Millis int64  `json:"pt"`
}

// PopRecord is a checkpoint or an ack.
type PopRecord struct {
	Pop
	IsAck bool
	// Offsets are those that it hands out, or acks.
	Offsets []uint64
	// DueMs is when a checkpoint's messages become visible again.
	DueMs int64

	suspended   bool
	reviveQueue int32
	slotMs      int64
}

// MostPopped bounds the Offsets of a record.
const MostPopped = 256

// ParsePop reads a record of WheelTopic, and returns nil if it is not one of POP's. A broker
// passes over one that it cannot decode, too.
func ParsePop(message *remoting.Message) *PopRecord {
	if !strings.HasPrefix(message.Properties.Get(remoting.PropertyRealTopic), revivePrefix) {
		return nil
	}
	var body struct {
		Pop
		Invisible int64    `json:"it"`
		Acked     int32    `json:"bm"`
		Count     int8     `json:"n"`
		Distances []uint64 `json:"d"`
		Suspended bool     `json:"sp"`
		Ack       uint64   `json:"ao"`
		Acks      []uint64 `json:"aol"`
	}
	if remoting.Unmarshal(message.Body, &body) != nil {
		return nil
	}
	record := &PopRecord{
		Pop: body.Pop, DueMs: body.Millis + body.Invisible, suspended: body.Suspended,
		reviveQueue: int32(number(message, remoting.PropertyRealQueue)), slotMs: number(message, remoting.PropertyTimerOutMs),
	}
	// A rolled record only repeats one that is hours old at most, and its acks may not have rolled.
	if number(message, propertyRolls) > 0 {
		return record
	}
	switch message.Properties.Get(remoting.PropertyTag) {
	case "ack":
		record.IsAck, record.Offsets = true, []uint64{body.Ack}
	case "bAck":
		record.IsAck, record.Offsets = true, body.Acks[:min(len(body.Acks), MostPopped)]
	case "ck":
		for i := range int(body.Count) {
			distance := uint64(i)
			if i < len(body.Distances) {
				distance = body.Distances[i]
			}
			if uint32(body.Acked)>>i&1 == 0 {
				record.Offsets = append(record.Offsets, body.Start+distance)
			}
		}
	}
	return record
}

// OriginOf is the topic that consumers know a pop's messages by.
func (b *Broker) OriginOf(pop Pop) string {
	_, topic := b.RetryOwner(pop.Topic)
	return cmp.Or(topic, pop.Topic)
}

// ReadPopped returns one of a record's messages, or nil if it is gone, and the key and the failed
// attempts that its revived copy will have.
func (b *Broker) ReadPopped(ctx context.Context, record *PopRecord, offset uint64) (_ *remoting.Message, _ *apipb.ImportKey, attempts int32, _ error) {
	queues := b.Queues[record.Topic]
	if record.Queue < 0 || int(record.Queue) >= len(queues) {
		return nil, nil, 0, nil
	}
	message, err := b.ReadOne(ctx, queues[record.Queue], offset)
	if message == nil {
		return nil, nil, 0, err
	}
	if attempts = message.ReconsumeTimes; !record.suspended {
		attempts++
	}
	return message, b.key(message, record.Group, 0, attempts), attempts, nil
}

// Revivals tells which checkpoints a broker has revived.
type Revivals struct {
	// slots has, for each revive queue, the wheel's slot of the last checkpoint that was.
	slots map[int32]int64
}

// Revived reports whether a checkpoint's messages were in the retry topic by the survey.
func (r Revivals) Revived(record *PopRecord) bool {
	// The broker writes the copies in the background, and may commit its offset first.
	const marginMillis = 60_000
	return record.slotMs < r.slots[record.reviveQueue]-marginMillis
}

// Revivals reads how far the broker had come by the survey.
func (b *Broker) Revivals(ctx context.Context) (Revivals, error) {
	topic, revivals := revivePrefix+b.ClusterName, Revivals{make(map[int32]int64)}
	queues, err := b.queuesOf(ctx, topic, 0)
	if err != nil {
		return revivals, err
	}
	for _, queue := range queues {
		if _, started := b.offsets[topic][reviveGroup][queue.ID]; !started {
			continue
		}
		last, err := b.ReadOne(ctx, queue, b.Committed(reviveGroup, queue))
		if err != nil {
			return revivals, err
		}
		if last != nil {
			revivals.slots[queue.ID] = min(number(last, remoting.PropertyTimerOutMs), last.StoreMs)
		}
	}
	return revivals, nil
}
