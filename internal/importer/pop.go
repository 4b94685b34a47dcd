package importer

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// popTracker imports what POP has handed out and nobody has acked, as retries that are due when
// their invisible time ends. It cancels checkpoints against acks as it reads, so that only the few
// that stay open reach Ferry. A later ack withdraws such a retry.
type popTracker struct {
	broker  *source.Broker
	scatter *scatter
	tally   *tally
	// records has, in order, the checkpoints and the acks that have not cancelled each other.
	records []*popRecord
	open    map[source.Pop][]*popRecord
	// revivals is nil until it is needed.
	revivals *source.Revivals
}

type popRecord struct {
	*source.PopRecord
	topic string
	// first is the stream's offset of the record's first message. The others follow, as in Offsets.
	first uint64
	// settled has the places in Offsets that need no item.
	settled []bool
}

func newPopTracker(broker *source.Broker, scatter *scatter, tally *tally) *popTracker {
	// If another run has stored a checkpoint that this one has cancelled, the ack must still be sent.
	scatter.strict, scatter.perRecord = true, source.MostPopped
	return &popTracker{broker: broker, scatter: scatter, tally: tally, open: make(map[source.Pop][]*popRecord)}
}

// first is the first offset of the wheel that the tracker needs.
func (t *popTracker) first() uint64 { return t.scatter.cursor.next / source.MostPopped }

// take reports whether a record of the wheel is one of POP's.
func (t *popTracker) take(message *remoting.Message) bool {
	parsed := source.ParsePop(message)
	if parsed == nil {
		return false
	}
	record := &popRecord{
		PopRecord: parsed, topic: t.broker.OriginOf(parsed.Pop),
		first: uint64(message.QueueOffset) * source.MostPopped, settled: make([]bool, len(parsed.Offsets)),
	}
	if t.scatter.plan.groups[record.Group] == nil {
		if !record.IsAck && record.DueMs > time.Now().UnixMilli() && t.scatter.plan.topics[record.topic] != nil {
			t.tally.addUnplannedRetry(record.topic, record.Group)
		}
		return true
	}
	for i, offset := range record.Offsets {
		at := record.first + uint64(i)
		// A record below the cursor has been weighed before, against the records that followed it then.
		record.settled[i] = at < t.scatter.cursor.next || !t.scatter.wants(record.topic, at) || record.IsAck && t.cancel(record.Pop, offset)
	}
	if slices.Contains(record.settled, false) {
		if t.records = append(t.records, record); !record.IsAck {
			t.open[record.Pop] = append(t.open[record.Pop], record)
		}
	}
	return true
}

func (t *popTracker) cancel(pop source.Pop, offset uint64) bool {
	for _, checkpoint := range t.open[pop] {
		if i := slices.Index(checkpoint.Offsets, offset); i >= 0 && !checkpoint.settled[i] {
			checkpoint.settled[i] = true
			return true
		}
	}
	return false
}

// commit stores what is still open, once the wheel has been read up to an offset.
func (t *popTracker) commit(ctx context.Context, next uint64) error {
	for _, record := range t.records {
		for i, offset := range record.Offsets {
			if record.settled[i] {
				continue
			}
			if err := t.add(ctx, record, record.first+uint64(i), offset); err != nil {
				return err
			}
		}
	}
	t.records = nil
	clear(t.open)
	return t.scatter.commit(ctx, next*source.MostPopped)
}

func (t *popTracker) add(ctx context.Context, record *popRecord, at, offset uint64) error {
	if !record.IsAck && t.revivals == nil {
		revivals, err := t.broker.Revivals(ctx)
		if err != nil {
			return err
		}
		t.revivals = &revivals
	}
	if !record.IsAck && t.revivals.Revived(record.PopRecord) {
		return nil
	}
	message, key, attempts, err := t.broker.ReadPopped(ctx, record.PopRecord, offset)
	if message == nil {
		return err
	}
	item := &apipb.ImportItem{Offset: at, Action: apipb.ImportAction_IMPORT_ACTION_ACK, Key: key, Receipt: uint64(record.Millis)}
	if !record.IsAck {
		item.Action, item.Group, item.Attempts = apipb.ImportAction_IMPORT_ACTION_SCHEDULE, record.Group, uint32(max(attempts, 0))
		fill(item, record.topic, message, &record.DueMs, t.tally)
	}
	return t.scatter.add(ctx, record.topic, item)
}
