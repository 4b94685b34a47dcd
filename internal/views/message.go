package views

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Message is a stored message, as every command shows it.
type Message struct {
	MessageID  string            `json:"message_id"`
	Topic      string            `json:"topic"`
	Offset     uint64            `json:"offset"`
	Shard      *uint32           `json:"shard,omitempty" doc:"In a cluster of shards: the one that holds it, in which its offsets count."`
	Body       *string           `json:"body,omitempty"`
	BodyBase64 string            `json:"body_base64,omitempty"`
	Compressed bool              `json:"compressed,omitempty"`
	Tag        string            `json:"tag"`
	Keys       []string          `json:"keys"`
	Properties map[string]string `json:"properties"`

	MessageGroup string `json:"message_group,omitempty"`
	LiteTopic    string `json:"lite_topic,omitempty"`
	Priority     *int32 `json:"priority,omitempty"`
	Flag         int32  `json:"flag,omitempty"`
	StoredAt     string `json:"stored_at"`
	Due          string `json:"due,omitempty"`
	VisibleAt    string `json:"visible_at"`

	// Only a preview has these.
	BodyBytes int  `json:"body_bytes,omitempty" doc:"With max_body: the stored size of the body."`
	BodyCut   bool `json:"body_cut,omitempty"`
	Gzip      bool `json:"gzip,omitempty" doc:"With max_body: the body is stored compressed."`
}

// NewMessage returns the view of a delivery, and decompresses its body if it can.
func NewMessage(delivery *apipb.Delivery) Message { return newPreview(delivery, 0) }

// newPreview is NewMessage with the body cut to maxBody bytes, unless that is 0.
func newPreview(delivery *apipb.Delivery, maxBody int) Message {
	message := delivery.GetMessage()
	if message == nil {
		message = new(apipb.Message)
	}
	view := Message{
		MessageID: message.Id, Topic: delivery.Topic, Offset: delivery.Offset, Shard: ShardOf(delivery),
		Tag: message.Tag, Keys: OrEmpty(message.Keys), Properties: map[string]string{},
		MessageGroup: message.MessageGroup, LiteTopic: message.LiteTopic, Priority: message.Priority, Flag: message.Flag,
		StoredAt: units.FormatTime(delivery.StoredMs), VisibleAt: units.FormatTime(delivery.VisibleMs),
	}
	maps.Copy(view.Properties, message.Properties)
	if message.DueMs != nil {
		view.Due = units.FormatTime(*message.DueMs)
	}
	view.setBody(message, maxBody)
	return view
}

// ShardOf is nil until the cluster has been split.
func ShardOf(delivery *apipb.Delivery) *uint32 {
	if !delivery.GetSharded() {
		return nil
	}
	return new(delivery.Shard)
}

// FormatOffset writes an offset with its shard, if it has one.
func FormatOffset(offset uint64, shard *uint32) string {
	if shard == nil {
		return strconv.FormatUint(offset, 10)
	}
	return fmt.Sprintf("%d (shard %d)", offset, *shard)
}

// PriorityCell returns the priority, or "" for none.
func (m Message) PriorityCell() string {
	if m.Priority == nil {
		return ""
	}
	return strconv.Itoa(int(*m.Priority))
}

// ContentHeader names the columns of ContentCells.
var ContentHeader = []string{"TAG", "KEYS", "PROPERTIES", "BODY"}

// ContentCells returns the last cells of a message's row. The body is never truncated, since an
// acked message cannot be received again.
func (m Message) ContentCells() []any {
	var properties []string
	for _, key := range slices.Sorted(maps.Keys(m.Properties)) {
		properties = append(properties, key+"="+m.Properties[key])
	}
	body := "base64:" + m.BodyBase64
	if m.Body != nil {
		body = *m.Body
	}
	return []any{m.Tag, strings.Join(m.Keys, ","), strings.Join(properties, ","), body}
}

// Received is a message that a group has leased.
type Received struct {
	Message
	Attempt uint32 `json:"attempt"`
}

// NewReceived converts a delivery of Receive.
func NewReceived(delivery *apipb.Delivery) Received {
	return Received{NewMessage(delivery), delivery.Attempt}
}
