package query

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// DeliveryBytes is the memory that a delivery takes beside its record.
const DeliveryBytes = 768

// Batch reads the messages of one reply, into memory that they share. It does not wait for apply,
// and is for one goroutine.
type Batch struct {
	reader  *Reader
	topicID uint64
	leased  []*statepb.Leased
	headers []commitlog.Header
	// records is the size of all the records, and free what is left of the buffer for them.
	records int
	free    []byte
	decoded []decoded
}

type decoded struct {
	stored    statepb.Record
	message   apipb.Message
	delivery  apipb.Delivery
	placement apipb.Placement
}

// Batch prepares to read the messages that a lease or a query named in a topic.
func (r *Reader) Batch(topicID uint64, leased []*statepb.Leased) *Batch {
	b, log := &Batch{reader: r, topicID: topicID, leased: leased, headers: make([]commitlog.Header, len(leased))}, r.state.Log()
	for i, at := range leased {
		b.headers[i] = log.Header(at.Position)
		b.records += commitlog.RecordBytes(b.headers[i].Length)
	}
	return b
}

// LogEnd is where this replica's commit log ends. It does not wait for apply.
func (r *Reader) LogEnd() uint64 { return r.state.Log().End() }

// Bytes is the memory that reading the messages takes.
func (b *Batch) Bytes() int { return b.records + len(b.leased)*DeliveryBytes }

// Length is the size of one message as it is stored.
func (b *Batch) Length(i int) int { return b.headers[i].Length }

// Checksums identifies the records, for ReadIdentical on another replica.
func (b *Batch) Checksums() []uint32 {
	checksums := make([]uint32, len(b.headers))
	for i, header := range b.headers {
		checksums[i] = header.Checksum
	}
	return checksums
}

// Read returns one of the messages, or nil if retention or a deletion has removed it since. A read
// outside the commit log, or of a damaged record, fails at once. Each message may be read once.
func (b *Batch) Read(i int) (*apipb.Delivery, error) {
	at := b.leased[i]
	delivery, err := b.read(i)
	if errors.Is(err, record.ErrCompacted) {
		if gone, _ := state.Read(b.reader.state, func(v *state.View) (bool, error) {
			index := v.Queues.Index(b.topicID)
			return index == nil || at.Offset < index.Next() && !index.Holds(at.Offset), nil
		}); gone {
			return nil, nil
		}
	}
	if err != nil {
		return nil, b.reader.unreadable(at.Position, err)
	}
	return delivery, nil
}

// ReadIdentical reads and places all the messages, if this replica has the records with another's
// checksums, and else returns nil. It may lack one, or have another there if its history has diverged.
func (b *Batch) ReadIdentical(checksums []uint32, topic string, queue uint32) []*apipb.Delivery {
	if !slices.Equal(b.Checksums(), checksums) {
		return nil
	}
	deliveries := make([]*apipb.Delivery, len(b.leased))
	for i := range deliveries {
		var err error
		if deliveries[i], err = b.read(i); err != nil {
			return nil
		}
		b.Place(i, topic, queue)
	}
	return deliveries
}

// Place gives a message that has been read its topic, and its place in a queue.
func (b *Batch) Place(i int, topic string, queue uint32) {
	d, at := &b.decoded[i], b.leased[i]
	d.placement.Queue, d.placement.QueueOffset, d.placement.TopicOffset = queue, at.QueueOffset, at.Offset
	d.delivery.Topic, d.delivery.Placement = topic, &d.placement
}

func (b *Batch) read(i int) (*apipb.Delivery, error) {
	if b.decoded == nil {
		b.free, b.decoded = make([]byte, b.records), make([]decoded, len(b.leased))
	}
	d, size := &b.decoded[i], commitlog.RecordBytes(b.headers[i].Length)
	buffer := b.free[:0:size]
	b.free = b.free[size:]
	if err := record.ReadInto(b.reader.state.Log(), b.leased[i].Position, buffer, &d.stored, &d.message); err != nil {
		return nil, err
	}
	setShard(&d.delivery, b.reader.state.Sharding())
	return fillDelivery(&d.delivery, &d.stored, &d.message, b.leased[i]), nil
}
