package client

import (
	"cmp"
	"math"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/inflate"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const inflatedBytes = 64 << 20

// Message is what is sent. It may have one of MessageGroup, LiteTopic, Priority, Transactional and a due time.
type Message struct {
	// ID is generated if it is empty. A message that is sent again with its ID within the
	// cluster's dedup window is stored once.
	ID   string
	Body []byte
	// Tag is what a Subscription's Tags match.
	Tag string
	// Keys find the message, and cancel it while it is a timer.
	Keys       []string
	Properties map[string]string
	// MessageGroup is an ordering key: the messages that share one are handled in order.
	MessageGroup string
	// LiteTopic is an ordered sub-queue of the topic, such as one chat.
	LiteTopic string
	// Priority is from 0 to 9, and the highest is delivered first.
	Priority *int
	// Delay, counted on the cluster's clock, or else Due makes the message a timer. With a negative
	// Delay or a past Due, it is due at once.
	Delay time.Duration
	Due   time.Time
	// Replace makes the timer its key's one deadline: the step that stores it cancels the key's pending
	// timers. A message with several keys names one in ReplaceKey instead. Neither is set in a Delivery.
	Replace    bool
	ReplaceKey string
	// Transactional hides the message until its transaction is committed, as Begin does.
	Transactional bool
	// TraceContext travels with the message, for OpenTelemetry.
	TraceContext string
}

// Receipt says that a majority of the nodes have a message on disk.
type Receipt struct {
	ID string
	// Offset is the message's place in its topic or lite topic, or -1 while it waits for its due time
	// or its transaction.
	Offset int64
	// Shard is the id of the shard that holds the message, and Offset counts within it. Shards is how
	// many the topic has. It is 0 until the cluster has been split, and for a schedule's message.
	Shard, Shards int
	// Due and Handle are set for a timer. Handle cancels or reschedules it.
	Due    time.Time
	Handle string
	// Replaced counts the timers that a message with Replace cancelled.
	Replaced int
	// TransactionID is set for a Transactional message. Client.Transaction takes it.
	TransactionID string
	// Duplicate says that an earlier send, or an earlier try of this one, stored the message.
	Duplicate bool
}

// Delivery is a stored message.
type Delivery struct {
	// Its Due is set for a timer and for a schedule's tick, and its Delay never is.
	Message
	Topic  string
	Offset int64
	// Shard is as in Receipt.
	Shard  int
	Stored time.Time
	// Attempt counts from 1. It is set for a handler.
	Attempt int
	// Compressed says that a RocketMQ client compressed the body, and that it is left so because it
	// is not valid or inflates to over 64 MiB.
	Compressed bool
}

func (m *Message) fill(wire *apipb.Message, ids *adminclient.IDs, now time.Time) {
	wire.Id, wire.Body, wire.Tag, wire.Keys, wire.Properties = m.ID, m.Body, m.Tag, m.Keys, m.Properties
	wire.MessageGroup, wire.LiteTopic, wire.TraceContext, wire.BornMs = m.MessageGroup, m.LiteTopic, m.TraceContext, now.UnixMilli()
	if wire.Transactional = m.Transactional; m.ID == "" {
		wire.Id = ids.Next()
	}
	if m.Priority != nil {
		wire.Priority = new(wirePriority(*m.Priority))
	}
	wire.Replace = m.Replace
	limits.NameReplaceKey(wire, m.ReplaceKey)
	if m.Delay != 0 {
		wire.DelayMs = new(millisUp(m.Delay))
	}
	if !m.Due.IsZero() {
		wire.DueMs = new(unixMilliUp(m.Due))
	}
}

func wirePriority(priority int) int32 { return int32(max(min(priority, math.MaxInt32), math.MinInt32)) }

// millisUp and unixMilliUp round up, so that no timer is early.
func millisUp(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

func unixMilliUp(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }

func timeOf(ms *int64) time.Time {
	if ms == nil {
		return time.Time{}
	}
	return time.UnixMilli(*ms)
}

func receiptOf(wire *apipb.Receipt, shards uint8) Receipt {
	receipt := Receipt{
		ID: wire.MessageId, Offset: -1, Shard: int(wire.Shard), Shards: int(shards), Due: timeOf(wire.DueMs), Handle: wire.Handle, Replaced: int(wire.GetReplaced()),
		TransactionID: wire.TransactionId, Duplicate: wire.Duplicate,
	}
	if wire.Offset != nil {
		receipt.Offset = int64(*wire.Offset)
	}
	return receipt
}

func deliveryOf(wire *apipb.Delivery) *Delivery {
	m := cmp.Or(wire.Message, &apipb.Message{})
	d := &Delivery{
		Message: Message{
			ID: m.Id, Body: m.Body, Tag: m.Tag, Keys: m.Keys, Properties: m.Properties,
			MessageGroup: m.MessageGroup, LiteTopic: m.LiteTopic, Due: timeOf(m.DueMs), TraceContext: m.TraceContext,
		},
		Topic: wire.Topic, Offset: int64(wire.Offset), Shard: int(wire.Shard), Stored: time.UnixMilli(wire.StoredMs), Attempt: int(wire.Attempt),
	}
	if m.Priority != nil {
		d.Priority = new(int(*m.Priority))
	}
	if m.Gzip {
		if plain, err := inflate.Start(m.Body, inflatedBytes+1); err == nil && len(plain) <= inflatedBytes {
			d.Body = plain
		} else {
			d.Compressed = true
		}
	}
	return d
}
