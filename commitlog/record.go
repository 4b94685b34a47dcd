package commitlog

import (
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	recordVersion     = 1
	recordHeaderBytes = 9
	maxPayloadBytes   = 1 << 30
)

// RecordBytes is how far a payload of this size moves the end of the log.
func RecordBytes(payloadBytes int) int { return recordHeaderBytes + payloadBytes }

func recordChecksum(position uint64, record []byte) uint32 {
	return disk.Checksum(uint32(position)^uint32(position>>32), record[4:])
}

// encodeRecord fills record, which has exactly the room for the payload.
func encodeRecord(record []byte, position uint64, payload []byte) {
	copy(record[recordHeaderBytes:], payload)
	writeHeader(record, position)
}

// writeHeader writes the header before a payload that is in place.
func writeHeader(record []byte, position uint64) {
	binary.LittleEndian.PutUint32(record[4:], uint32(len(record)-recordHeaderBytes))
	record[8] = recordVersion
	binary.LittleEndian.PutUint32(record, recordChecksum(position, record))
}

// decodeRecord returns the payload of the record at the front of data. It
// checks a copy, made in buffer if that has room, so the bytes that it returns
// are the bytes that it checked.
func decodeRecord(data []byte, position uint64, buffer []byte) ([]byte, error) {
	if len(data) < recordHeaderBytes {
		return nil, fmt.Errorf("%w: position %d is %d bytes from the end of its segment", ErrCorrupt, position, len(data))
	}
	length := int64(binary.LittleEndian.Uint32(data[4:]))
	if length > int64(len(data)-recordHeaderBytes) {
		return nil, fmt.Errorf("%w: the record at position %d claims %d bytes, past the end of its segment", ErrCorrupt, position, length)
	}
	record := append(buffer[:0], data[:recordHeaderBytes+length]...)
	if binary.LittleEndian.Uint32(record) != recordChecksum(position, record) || record[8] == 0 {
		return nil, fmt.Errorf("%w: the record at position %d fails its checksum", ErrCorrupt, position)
	}
	if record[8] != recordVersion {
		return nil, fmt.Errorf("%w: the record at position %d has version %d, and this program reads %d; run a newer Ferry",
			ErrNewerFormat, position, record[8], recordVersion)
	}
	return record[recordHeaderBytes:], nil
}
