package remoting

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// BatchItem is one message in the body of a batch send:
//
//	size (4), unused (8), flag (4), body length (4), body, properties length (2), properties
type BatchItem struct {
	Flag       int32
	Body       []byte
	Properties Properties
}

const batchItemBytes = 22

// Append appends the item, whose properties must be within PropertiesBytes.
func (b BatchItem) Append(to []byte) []byte {
	to = append32(to, int32(batchItemBytes+len(b.Body)+len(b.Properties)))
	to = append32(append64(to, 0), b.Flag)
	to = append(append32(to, int32(len(b.Body))), b.Body...)
	return append(append16(to, len(b.Properties)), b.Properties...)
}

// ParseBatch reads the body of a batch send, of up to limits.ClientBatch items. Their bodies refer to data.
func ParseBatch(data []byte) ([]BatchItem, error) {
	var items []BatchItem
	for from := (cursor{data: data}); from.left() > 0; {
		if len(items) == limits.ClientBatch {
			return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "the batch has more than %d messages, which is the limit; split it", limits.ClientBatch)
		}
		start := from.at
		size, _ := int(from.int32()), from.int64()
		item := BatchItem{Flag: from.int32(), Body: from.bytes(int(from.int32()))}
		item.Properties = Properties(from.bytes(from.uint16()))
		if from.short || from.at-start != size {
			return nil, malformed("the lengths in message %d of the batch do not add up to its size of %d", len(items)+1, size)
		}
		items = append(items, item)
	}
	return items, nil
}
