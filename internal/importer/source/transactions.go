package source

import (
	"context"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/internal/remoting"
)

// Undecided counts, by topic, the half messages that no producer has committed or rolled back.
// A broker keeps them in one queue, and the offsets of the decided ones in another.
func (b *Broker) Undecided(ctx context.Context) (map[string]uint64, error) {
	halves, err := b.queuesOf(ctx, halfTopic, 0)
	if err != nil {
		return nil, err
	}
	decisions, err := b.queuesOf(ctx, decisionTopic, 0)
	if err != nil {
		return nil, err
	}
	counts := make(map[string]uint64)
	for _, queue := range halves {
		decided := roaring64.New()
		if int(queue.ID) < len(decisions) {
			from := decisions[queue.ID]
			err = b.Read(ctx, from, b.Committed(transactionGroup, from), from.Max, func(decision *remoting.Message) error {
				for text := range strings.SplitSeq(string(decision.Body), ",") {
					if offset, err := strconv.ParseUint(text, 10, 64); err == nil {
						decided.Add(offset)
					}
				}
				return nil
			})
		}
		if err == nil {
			err = b.Read(ctx, queue, b.Committed(transactionGroup, queue), queue.Max, func(half *remoting.Message) error {
				if !decided.Contains(uint64(half.QueueOffset)) {
					counts[half.Properties.Get(remoting.PropertyRealTopic)]++
				}
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}
