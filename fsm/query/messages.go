package query

import (
	"errors"
	"strings"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Read returns the message that a lease or DeadLetters named in a topic, or nil if retention
// or a deletion has removed it since. It does not wait for apply. A read outside the commit
// log, or of a damaged record, fails at once.
func (r *Reader) Read(topicID uint64, at *statepb.Leased) (*apipb.Delivery, error) {
	stored, message, err := record.ReadMessage(r.state.Log(), at.Position)
	if errors.Is(err, record.ErrCompacted) {
		if gone, _ := state.Read(r.state, func(v *state.View) (bool, error) {
			index := v.Queues.Index(topicID)
			return index == nil || at.Offset < index.Next() && !index.Holds(at.Offset), nil
		}); gone {
			return nil, nil
		}
	}
	if err != nil {
		return nil, r.unreadable(at.Position, err)
	}
	return delivery(stored, message, at), nil
}

// LeasedBytes is the memory that Read will take for some messages. It does not wait for apply.
func (r *Reader) LeasedBytes(leased []*statepb.Leased) (bytes int) {
	log := r.state.Log()
	for _, at := range leased {
		bytes += log.Length(at.Position)
	}
	return bytes
}

// ReadHalf returns a transaction's half message, or nil if it has ended and been compacted.
func (r *Reader) ReadHalf(position uint64) (*apipb.Delivery, error) {
	stored, message, err := r.readUnlessCompacted(position)
	if stored == nil {
		return nil, err
	}
	return delivery(stored, message, &statepb.Leased{}), nil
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
	stored, message, err := record.ReadMessage(r.state.Log(), position)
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

func delivery(stored *statepb.Record, message *apipb.Message, at *statepb.Leased) *apipb.Delivery {
	message.Id, message.DueMs = stored.Id, stored.DueMs
	if at.DueMs != 0 { // The timer may have been rescheduled.
		message.DueMs = new(at.DueMs)
	}
	delivery := &apipb.Delivery{Message: message, Offset: at.Offset, StoredMs: stored.StoredMs, VisibleMs: at.VisibleMs, Attempt: at.Attempt}
	if stored.LiteTopic != "" {
		delivery.Offset = stored.LiteOffset
	}
	if stored.RedrivenTo == 0 {
		delivery.Origin = stored.Origin
	}
	return delivery
}
