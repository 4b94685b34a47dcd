package query

import (
	"errors"
	"strings"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Read is Batch.Read for a single message.
func (r *Reader) Read(topicID uint64, at *statepb.Leased) (*apipb.Delivery, error) {
	return r.Batch(topicID, []*statepb.Leased{at}).Read(0)
}

// ReadHalf returns a transaction's half message, or nil if it has ended and been compacted.
func (r *Reader) ReadHalf(position uint64) (*apipb.Delivery, error) {
	stored, message, err := r.readUnlessCompacted(position)
	if stored == nil {
		return nil, err
	}
	return delivery(r.state.Sharding(), stored, message, &statepb.Leased{}), nil
}

// ReadTimer describes the delayed message at a position, without its handle. It returns nil
// if the message was cancelled or has expired, and has been compacted.
func (r *Reader) ReadTimer(position uint64, due int64) (*apipb.Timer, error) {
	stored, message, err := r.readUnlessCompacted(position)
	if stored == nil {
		return nil, err
	}
	// The strings are copied, so that a page of timers does not keep their bodies in memory.
	described := &apipb.Timer{MessageId: strings.Clone(stored.Id), DueMs: due, Tag: strings.Clone(message.Tag), StoredMs: stored.StoredMs}
	for _, key := range message.Keys {
		described.Keys = append(described.Keys, strings.Clone(key))
	}
	return described, nil
}

// readUnlessCompacted returns no record and no error for a message that compaction has dropped.
func (r *Reader) readUnlessCompacted(position uint64) (*statepb.Record, *apipb.Message, error) {
	return r.readWith(record.ReadMessage, position)
}

// readSearchable also returns a removed message of which only the keys are left.
func (r *Reader) readSearchable(position uint64) (*statepb.Record, *apipb.Message, error) {
	return r.readWith(record.ReadSearchable, position)
}

func (r *Reader) readWith(
	read func(*commitlog.Log, uint64) (*statepb.Record, *apipb.Message, error), position uint64,
) (*statepb.Record, *apipb.Message, error) {
	stored, message, err := read(r.state.Log(), position)
	if errors.Is(err, record.ErrCompacted) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, r.unreadable(position, err)
	}
	return stored, message, nil
}

func (r *Reader) unreadable(position uint64, err error) error {
	if errors.Is(err, commitlog.ErrClosed) {
		return refusal.LogClosed()
	}
	r.metrics.DamagedReads.Inc()
	r.onDamagedRecord(position)
	r.unreadableLog.Do(func() { r.logger.Error("cannot read a message", "position", position, "error", err) })
	return refusal.MessageDamaged(err)
}

func delivery(sharding *statepb.Sharding, stored *statepb.Record, message *apipb.Message, at *statepb.Leased) *apipb.Delivery {
	made := &apipb.Delivery{}
	setShard(made, sharding)
	return fillDelivery(made, stored, message, at)
}

func setShard(delivery *apipb.Delivery, sharding *statepb.Sharding) {
	delivery.Shard, delivery.Sharded = sharding.GetShard(), sharding != nil
}

func fillDelivery(delivery *apipb.Delivery, stored *statepb.Record, message *apipb.Message, at *statepb.Leased) *apipb.Delivery {
	message.Id, message.DueMs = stored.Id, stored.DueMs
	if at.DueMs != 0 { // The timer may have been rescheduled.
		message.DueMs = new(at.DueMs)
	}
	delivery.Message, delivery.Offset, delivery.Attempt = message, at.Offset, at.Attempt
	delivery.StoredMs, delivery.VisibleMs = stored.StoredMs, at.VisibleMs
	if stored.LiteTopic != "" {
		delivery.Offset = stored.LiteOffset
	}
	if stored.RedrivenTo == 0 {
		delivery.Origin = stored.Origin
	}
	return delivery
}
