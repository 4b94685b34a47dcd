package views

import (
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Receipt is the result of a send.
type Receipt struct {
	MessageID     string `json:"message_id"`
	Topic         string `json:"topic"`
	Offset        *int64 `json:"offset,omitempty"`
	Shard         *int   `json:"shard,omitempty"`
	Handle        string `json:"handle,omitempty"`
	Due           string `json:"due,omitempty"`
	TransactionID string `json:"transaction_id,omitempty"`
	Duplicate     bool   `json:"duplicate"`
	Replaced      int64  `json:"replaced,omitempty"`
}

// NewReceipt converts from the admin API.
func NewReceipt(topic string, receipt *apipb.Receipt) Receipt {
	view := Receipt{MessageID: receipt.MessageId, Topic: topic, Handle: receipt.Handle, TransactionID: receipt.TransactionId, Duplicate: receipt.Duplicate}
	view.Replaced = int64(receipt.GetReplaced())
	if receipt.Offset != nil {
		view.Offset = new(int64(*receipt.Offset))
	}
	if receipt.DueMs != nil {
		view.Due = units.FormatTime(*receipt.DueMs)
	}
	return view
}

func (r Receipt) String() string {
	text := "sent " + r.MessageID + " to " + r.Topic
	if r.Offset != nil {
		text += fmt.Sprintf(" at offset %d", *r.Offset)
	}
	if r.Shard != nil {
		text += fmt.Sprintf(" on shard %d", *r.Shard)
	}
	if r.Due != "" {
		text += ", due " + r.Due
	}
	if r.Handle != "" {
		text += ", handle " + r.Handle
	}
	if r.Replaced > 0 {
		text += ", replacing " + units.Count(r.Replaced, "timer")
	}
	if r.TransactionID != "" {
		text += ", transaction " + r.TransactionID
	}
	if r.Duplicate {
		text += " (a repeat: it was stored before)"
	}
	return text
}
