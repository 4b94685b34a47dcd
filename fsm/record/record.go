// Package record reads the commit log's payloads, each of which is a statepb.Record.
// It has no state, and its functions may run beside apply.
package record

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// ErrCompacted says that compaction has dropped a record, or left only a stub.
var ErrCompacted = errors.New("compaction has taken the message")

func read(log *commitlog.Log, position uint64, buffer []byte, record *statepb.Record) error {
	payload, err := log.Read(position, buffer)
	if err != nil {
		return err
	}
	if err := record.UnmarshalVTUnsafe(payload); err != nil {
		return fmt.Errorf("decode the record at position %d: %w", position, err)
	}
	return nil
}

// ReadLive reads a record that the state refers to, so its absence is damage.
func ReadLive(log *commitlog.Log, position uint64) (*statepb.Record, error) {
	record := &statepb.Record{}
	if err := read(log, position, nil, record); err != nil {
		return nil, AsDamage(err)
	}
	return record, nil
}

// ReadMessage reads a record that compaction may have dropped, and decodes its message.
func ReadMessage(log *commitlog.Log, position uint64) (*statepb.Record, *apipb.Message, error) {
	record, message := &statepb.Record{}, &apipb.Message{}
	if err := ReadInto(log, position, nil, record, message); err != nil {
		return nil, nil, err
	}
	return record, message, nil
}

// ReadSearchable is ReadMessage that also returns a removed message of which only the keys are left.
func ReadSearchable(log *commitlog.Log, position uint64) (*statepb.Record, *apipb.Message, error) {
	record, message := &statepb.Record{}, &apipb.Message{}
	err := ReadInto(log, position, nil, record, message)
	if record.KeysOnly {
		err = message.UnmarshalVTUnsafe(record.Message)
	}
	if err != nil {
		return nil, nil, err
	}
	return record, message, nil
}

// ReadInto is ReadMessage with the caller's memory. The record and the message share buffer, if that has room.
func ReadInto(log *commitlog.Log, position uint64, buffer []byte, record *statepb.Record, message *apipb.Message) error {
	err := read(log, position, buffer, record)
	if errors.Is(err, commitlog.ErrRemoved) || err == nil && (len(record.Message) == 0 || record.KeysOnly) {
		return ErrCompacted
	} else if err != nil {
		return err
	}
	return message.UnmarshalVTUnsafe(record.Message)
}

// Message decodes a record's message, which shares the record's memory.
func Message(record *statepb.Record) (*apipb.Message, error) {
	message := &apipb.Message{}
	return message, message.UnmarshalVTUnsafe(record.Message)
}

// AsDamage marks the absence of a record that must exist as corruption.
func AsDamage(err error) error {
	if errors.Is(err, commitlog.ErrRemoved) || errors.Is(err, commitlog.ErrOutOfBounds) {
		return fmt.Errorf("%w: %w", commitlog.ErrCorrupt, err)
	}
	return err
}

// IsCopy reports whether a record was copied from another, and not stored by a send. Dead
// letters, redriven messages and committed transactions are copies.
func IsCopy(record *statepb.Record) bool { return record.Origin != nil || record.Committed }

// Receipt is the answer to the send that stored a record.
func Receipt(position uint64, record *statepb.Record) *statepb.Stored {
	stored := &statepb.Stored{Position: position, Offset: record.Offset, DueMs: record.DueMs, Half: record.Half, Replaced: record.Replaced, Unfinished: record.Unfinished}
	if record.LiteTopic != "" {
		stored.Offset = new(record.LiteOffset)
	}
	return stored
}
