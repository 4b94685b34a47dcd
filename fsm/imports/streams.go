package imports

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Stream returns the topic's position in a stream, or nil.
func (t Topic) Stream(name string) *statepb.ImportStream {
	if stream := (&statepb.ImportStream{}); t.kv.Read(t.prefix.Byte('s').Text(name), stream) {
		return stream
	}
	return nil
}

// SetStream stores a position.
func (t Topic) SetStream(name string, stream *statepb.ImportStream) {
	t.kv.Write(t.prefix.Byte('s').Text(name), stream)
}

// ForgetReaders drops some groups' offsets in every stream.
func (t Topic) ForgetReaders(groups map[uint64]bool) {
	prefix := t.prefix.Byte('s')
	t.kv.ScanPrefix(prefix, func(key kv.Key, value []byte) bool {
		stream := &statepb.ImportStream{}
		t.kv.Fail(stream.UnmarshalVT(value))
		before := len(stream.Readers)
		stream.Readers = slices.DeleteFunc(stream.Readers, func(reader *statepb.ImportStream_Reader) bool { return groups[reader.GroupId] })
		if name, _ := key.CutText(); len(stream.Readers) < before {
			t.SetStream(name, stream)
		}
		return true
	})
}

// ReaderOf returns a group's entry in a stream, and adds one if there is none.
func ReaderOf(stream *statepb.ImportStream, group uint64) *statepb.ImportStream_Reader {
	at, found := slices.BinarySearchFunc(stream.Readers, group, func(reader *statepb.ImportStream_Reader, id uint64) int {
		return cmp.Compare(reader.GroupId, id)
	})
	if !found {
		stream.Readers = slices.Insert(stream.Readers, at, &statepb.ImportStream_Reader{GroupId: group})
	}
	return stream.Readers[at]
}

// Describe gives a position as the API shows it. NameOf returns "" for a group that is gone.
func Describe(name string, stream *statepb.ImportStream, nameOf func(group uint64) string) *apipb.ImportPosition {
	if stream == nil {
		return nil
	}
	position := &apipb.ImportPosition{Stream: name, Next: stream.Next, Oldest: stream.Oldest, LastChecksum: stream.LastChecksum, Held: stream.Held}
	for _, reader := range stream.Readers {
		if group := nameOf(reader.GroupId); group != "" {
			position.Readers = append(position.Readers, &apipb.ImportReader{Group: group, Offset: reader.Offset, Held: stream.Held - reader.Passed})
		}
	}
	return position
}

// Status reads a topic's totals, and about pageBytes of its positions after a stream.
func Status(rows *kv.View, topic uint64, after string, pageBytes int, nameOf func(group uint64) string) (*apipb.ImportStatus, error) {
	var decodeErr error
	ledger, ledgerKey, streams := newLedger(), prefixOf(topic).Byte('l'), prefixOf(topic).Byte('s')
	ledgerErr := rows.Scan(ledgerKey, ledgerKey.End(), func(_ kv.Key, value []byte) bool {
		decodeErr = ledger.UnmarshalVT(value)
		return false
	})
	status := &apipb.ImportStatus{Scheduled: ledger.Scheduled, Refused: ledger.Refused}
	err := rows.Scan(streams.Text(after).End(), streams.End(), func(key kv.Key, value []byte) bool {
		stream := &statepb.ImportStream{}
		decodeErr = cmp.Or(decodeErr, stream.UnmarshalVT(value))
		name, _ := key[len(streams):].CutText()
		position := Describe(name, stream, nameOf)
		status.Positions, pageBytes = append(status.Positions, position), pageBytes-position.SizeVT()
		return pageBytes > 0
	})
	return status, cmp.Or(ledgerErr, err, decodeErr)
}
