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

// ErrCompacted says that compaction has dropped a record, or left only its dedup stub.
var ErrCompacted = errors.New("compaction has taken the message")

func read(log *commitlog.Log, position uint64) (*statepb.Record, error) {
	payload, err := log.Read(position, nil)
	if err != nil {
		return nil, err
	}
	record := &statepb.Record{}
	if err := record.UnmarshalVTUnsafe(payload); err != nil {
		return nil, fmt.Errorf("decode the record at position %d: %w", position, err)
	}
	return record, nil
}

// ReadLive reads a record that the state refers to, so its absence is damage.
func ReadLive(log *commitlog.Log, position uint64) (*statepb.Record, error) {
	record, err := read(log, position)
	return record, AsDamage(err)
}

// ReadMessage reads a record that compaction may have dropped, and decodes its message.
func ReadMessage(log *commitlog.Log, position uint64) (*statepb.Record, *apipb.Message, error) {
	record, err := read(log, position)
	if errors.Is(err, commitlog.ErrRemoved) || err == nil && len(record.Message) == 0 {
		return nil, nil, ErrCompacted
	} else if err != nil {
		return nil, nil, err
	}
	message, err := Message(record)
	return record, message, err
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
	stored := &statepb.Stored{Position: position, Offset: record.Offset, DueMs: record.DueMs, Half: record.Half}
	if record.LiteTopic != "" {
		stored.Offset = new(record.LiteOffset)
	}
	return stored
}
