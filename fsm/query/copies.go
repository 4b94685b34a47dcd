package query

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// originals tells which of the records with one id are copies of one message. A sender may use an id
// again, in another topic or after the dedup window, and even for the same content.
//
// A copy from below feature level 3 does not name its original. It is taken for a copy of the newest
// message in its origin's topic, or else in any.
type originals struct {
	newestIn map[string]uint64
	newest   uint64
}

// of identifies a record's original, as Past.original does. Records must come oldest first.
func (o *originals) of(position uint64, topic string, stored *statepb.Record) uint64 {
	original := position + 1
	if stored.Origin != nil {
		original = cmp.Or(stored.Past.GetOriginal(), o.newestIn[stored.Origin.Topic], o.newest, original)
	}
	o.newestIn[topic], o.newest = original, original
	return original
}
