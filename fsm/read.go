package fsm

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// readRecord's texts and bytes may share the buffer's memory.
func readRecord(log *commitlog.Log, position uint64, buffer []byte) (*statepb.Record, error) {
	payload, err := log.Read(position, buffer)
	if err != nil {
		return nil, err
	}
	record := &statepb.Record{}
	if err := record.UnmarshalVTUnsafe(payload); err != nil {
		return nil, fmt.Errorf("decode the record at position %d: %w", position, err)
	}
	return record, nil
}

var errCompacted = errors.New("compaction has taken the message")

func (f *FSM) readMessage(position uint64) (*statepb.Record, *apipb.Message, error) {
	record, err := readRecord(f.log.Load(), position, nil)
	if errors.Is(err, commitlog.ErrRemoved) || err == nil && len(record.Message) == 0 {
		return nil, nil, errCompacted
	} else if err != nil {
		return nil, nil, err
	}
	message := &apipb.Message{}
	return record, message, message.UnmarshalVTUnsafe(record.Message)
}

// Read returns the message that a lease or DeadLetters named in a topic, or nil
// if the topic has lost it to retention or deletion since. It does not wait for
// apply. A read outside the commit log, or of a damaged record, fails at once.
func (f *FSM) Read(topicID uint64, at *statepb.Leased) (*apipb.Delivery, error) {
	record, message, err := f.readMessage(at.Position)
	if errors.Is(err, errCompacted) {
		if gone, _ := query(f, func() (bool, error) {
			index := f.queues.Index(topicID)
			return index == nil || at.Offset < index.Next() && !index.Holds(at.Offset), nil
		}); gone {
			return nil, nil
		}
	}
	if err != nil {
		return nil, f.unreadable(at.Position, err)
	}
	return delivery(record, message, at), nil
}

func delivery(record *statepb.Record, message *apipb.Message, at *statepb.Leased) *apipb.Delivery {
	message.Id, message.DueMs = record.Id, record.DueMs
	if at.DueMs != 0 { // It may have been rescheduled.
		message.DueMs = new(at.DueMs)
	}
	delivery := &apipb.Delivery{Message: message, Offset: at.Offset, StoredMs: record.StoredMs, VisibleMs: at.VisibleMs, Attempt: at.Attempt}
	if record.LiteTopic != "" {
		delivery.Offset = record.LiteOffset
	}
	if record.RedrivenTo == 0 {
		delivery.Origin = record.Origin
	}
	return delivery
}

// mustRead is for apply, where a record that the state names has to be there. It
// returns nil after a failure, which sticks.
func (f *FSM) mustRead(position uint64) *statepb.Record {
	record, err := readRecord(f.log.Load(), position, nil)
	f.keyed.Fail(asDamage(err))
	return record
}

// asDamage is for a read of a record that must be there.
func asDamage(err error) error {
	if errors.Is(err, commitlog.ErrRemoved) || errors.Is(err, commitlog.ErrOutOfBounds) {
		return fmt.Errorf("%w: %w", commitlog.ErrCorrupt, err)
	}
	return err
}

// mustDecode is mustRead for the message in a record, which may be nil.
func (f *FSM) mustDecode(record *statepb.Record) *apipb.Message {
	message := &apipb.Message{}
	f.keyed.Fail(message.UnmarshalVTUnsafe(record.GetMessage()))
	return message
}

// entryAt is mustRead for an index entry.
func (f *FSM) entryAt(topic, offset uint64) queue.Entry {
	entry, err := f.queues.Index(topic).Get(offset)
	f.keyed.Fail(err)
	return entry
}

func (f *FSM) unreadable(position uint64, err error) error {
	if errors.Is(err, commitlog.ErrClosed) {
		return fault.New(apipb.Code_UNAVAILABLE, "this node is stopping or loading a snapshot; try again")
	}
	f.metrics.DamagedReads.Inc()
	f.config.Suspect(f.segmentAt(position))
	f.unreadableLog.Do(func() { f.logger.Error("cannot read a message", "position", position, "error", err) })
	return fault.New(apipb.Code_DAMAGED, "this node's copy of a message is damaged (%v); it is repaired from another node, if there is one", err)
}
