package views

import (
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// DeadLetter is a message that a group gave up on.
type DeadLetter struct {
	Message
	OriginTopic  string `json:"origin_topic"`
	OriginOffset uint64 `json:"origin_offset"`
	Attempts     uint32 `json:"attempts"`
	// ClientID is the broadcast client that failed the message.
	ClientID string `json:"client_id,omitempty"`
}

// NewDeadLetter converts from the admin API.
func NewDeadLetter(delivery *apipb.Delivery) DeadLetter { return NewDeadLetterPreview(delivery, 0) }

// NewDeadLetterPreview is NewDeadLetter with the body cut to maxBody bytes, unless that is 0.
func NewDeadLetterPreview(delivery *apipb.Delivery, maxBody int) DeadLetter {
	origin := delivery.GetOrigin()
	return DeadLetter{newPreview(delivery, maxBody), origin.GetTopic(), origin.GetOffset(), origin.GetAttempts(), origin.GetClientId()}
}

// Cells returns its row in a table.
func (d DeadLetter) Cells() []any {
	var attempts any = d.Attempts
	if d.ClientID != "" {
		attempts = fmt.Sprintf("%d by %s", d.Attempts, d.ClientID)
	}
	var offset any = d.Offset
	if d.Shard != nil {
		offset = FormatOffset(d.Offset, d.Shard)
	}
	return append([]any{d.MessageID, offset, d.OriginTopic, attempts}, d.ContentCells()...)
}
