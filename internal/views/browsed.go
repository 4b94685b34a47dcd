package views

import "github.com/ferrymq/ferry/internal/pb/apipb"

// Browsed is a message that was read with no group.
type Browsed struct{ Message }

// NewBrowsed converts from the admin API.
func NewBrowsed(delivery *apipb.Delivery) Browsed { return NewBrowsedPreview(delivery, 0) }

// NewBrowsedPreview is NewBrowsed with the body cut to maxBody bytes, unless that is 0.
func NewBrowsedPreview(delivery *apipb.Delivery, maxBody int) Browsed {
	return Browsed{newPreview(delivery, maxBody)}
}

// Cells returns its row in a table.
func (b Browsed) Cells() []any { return append([]any{b.VisibleAt, b.MessageID}, b.ContentCells()...) }
