// Package proposal pairs proposed commands with the callers that wait for their
// results. A replica packs commands into a Raft entry, and the state machine completes
// them as it applies the entry. Commands and results are opaque here. A Table is safe
// for concurrent use.
//
// An entry holds the commands of one group commit:
//
//	0         1       9       17
//	+---------+-------+-------+--------+---------+--------+-----
//	| version | stamp | batch | length | command | length | ...
//	+---------+-------+-------+--------+---------+--------+-----
//
// The stamp is the leader's cluster time in Unix milliseconds, and the batch is an id
// in the proposer's Table. Both are little-endian. A length is a varint.
package proposal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	entryVersion = 1
	headerBytes  = 17
)

// Entry is a committed Raft entry.
type Entry struct {
	Index, Term uint64
	// Data is what Batch.Data returned, or nil for an entry of Raft's own.
	Data []byte
}

// Header is what an entry holds beside its commands.
type Header struct {
	StampMillis int64
	Batch       uint64
}

func encode(header Header, requests []*Request) []byte {
	// Join does not zero the entry first, as make would.
	parts, framing := make([][]byte, 0, 1+2*len(requests)), make([]byte, 0, headerBytes+len(requests)*binary.MaxVarintLen32)
	framing = binary.LittleEndian.AppendUint64(append(framing, entryVersion), uint64(header.StampMillis))
	framing = binary.LittleEndian.AppendUint64(framing, header.Batch)
	parts = append(parts, framing)
	for _, request := range requests {
		framing = binary.AppendUvarint(framing[len(framing):], uint64(len(request.command)))
		parts = append(parts, framing, request.command)
	}
	return bytes.Join(parts, nil)
}

// Decode visits an entry's commands in order. They share the memory of data.
func Decode(data []byte, visit func(command []byte) error) (Header, error) {
	if len(data) < headerBytes {
		return Header{}, fmt.Errorf("%d bytes are too few for an entry", len(data))
	}
	if data[0] != entryVersion {
		return Header{}, fmt.Errorf("the entry has version %d, and this program reads %d; run a newer Ferry", data[0], entryVersion)
	}
	for rest := data[headerBytes:]; len(rest) > 0; {
		length, size := binary.Uvarint(rest)
		if size <= 0 || length > uint64(len(rest)-size) {
			return Header{}, errors.New("a command runs past the end of the entry")
		}
		if err := visit(rest[size:][:length]); err != nil {
			return Header{}, err
		}
		rest = rest[size:][length:]
	}
	return Header{int64(binary.LittleEndian.Uint64(data[1:])), binary.LittleEndian.Uint64(data[9:])}, nil
}
