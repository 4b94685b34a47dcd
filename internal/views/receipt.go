package views

import (
	"fmt"

	"github.com/ferrymq/ferry/internal/units"
)

// Receipt is the result of a send.
type Receipt struct {
	MessageID     string `json:"message_id"`
	Topic         string `json:"topic"`
	Offset        *int64 `json:"offset,omitempty"`
	Handle        string `json:"handle,omitempty"`
	Due           string `json:"due,omitempty"`
	TransactionID string `json:"transaction_id,omitempty"`
	Duplicate     bool   `json:"duplicate"`
	Replaced      int64  `json:"replaced,omitempty"`
}

func (r Receipt) String() string {
	text := "sent " + r.MessageID + " to " + r.Topic
	if r.Offset != nil {
		text += fmt.Sprintf(" at offset %d", *r.Offset)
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
