package importer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// batchBytes ends a call to Ferry, and bounds what one job buffers.
const batchBytes = 1 << 20

var errOvertaken = errors.New("another import keeps moving the same positions; let that one finish")

// lane carries one stream of the source into one topic of Ferry. One job uses it at a time.
type lane struct {
	target        apipb.AdminClient
	tally         *tally
	topic, stream string
	// position is what Ferry last said, or nil if the topic has none in the stream.
	position *apipb.ImportPosition
	// verified says that the source's queue is known to be the one that the position is in.
	verified bool

	// The job sets these, which go into each call.
	readers []*apipb.ImportReader
	oldest  uint64
	queue   *uint32
	// strict says that the items depend on the position, so they are void if that is stale.
	strict bool

	items []*apipb.ImportItem
	bytes int
}

// next is the first offset that Ferry has not had. It may be called on nil.
func (l *lane) next() uint64 {
	if l == nil {
		return 0
	}
	return l.position.GetNext()
}

// add buffers an item, unless Ferry has had it. It returns by how many bytes the buffer grew.
func (l *lane) add(item *apipb.ImportItem) (bytes int) {
	if item.Offset >= l.next() {
		bytes = item.SizeVT()
		l.items, l.bytes = append(l.items, item), l.bytes+bytes
	}
	return bytes
}

// full keeps a batch small enough for the readers to finish their part of it in the same step.
func (l *lane) full() bool {
	return l.bytes >= batchBytes || len(l.items) >= limits.Batch || (len(l.items)+1)*len(l.readers) > limits.ImportFinishes
}

// flush stores the buffered items, and moves the position to next and the readers to their offsets.
func (l *lane) flush(ctx context.Context, next, lastChecksum uint64) error {
	for l.position == nil || l.next() < next || l.readersLag() {
		request := &apipb.ImportRequest{
			Topic: l.topic, Stream: l.stream, Next: max(next, l.next()), Items: l.items,
			Readers: l.readers, Oldest: l.oldest, Queue: l.queue, LastChecksum: lastChecksum,
		}
		if l.position != nil {
			request.Expected = &l.position.Next
		}
		response, err := l.target.Import(ctx, request)
		if err != nil {
			return fmt.Errorf("store in Ferry's topic %s: %w", fault.Quote(l.topic), err)
		}
		// Another run was quicker, or the answer to a first try was lost.
		if !response.Applied {
			if response.Position == nil || response.Position.Next < l.next() {
				return fmt.Errorf("topic %s was deleted or restored in Ferry during the import; run the import again", fault.Quote(l.topic))
			}
			if l.strict {
				return errOvertaken
			}
		}
		l.tally.addStored(response.Stored)
		l.position = response.Position
		l.items = slices.DeleteFunc(l.items, func(item *apipb.ImportItem) bool { return item.Offset < l.next() })
	}
	l.items, l.bytes = nil, 0
	return nil
}

func (l *lane) readersLag() bool {
	if len(l.readers) == 0 {
		return false
	}
	reached := readersOf(l.position)
	return slices.ContainsFunc(l.readers, func(reader *apipb.ImportReader) bool {
		return reached[reader.Group] == nil || reached[reader.Group].Offset < min(reader.Offset, l.next())
	})
}

func readersOf(position *apipb.ImportPosition) map[string]*apipb.ImportReader {
	readers := make(map[string]*apipb.ImportReader)
	for _, reader := range position.GetReaders() {
		readers[reader.Group] = reader
	}
	return readers
}
