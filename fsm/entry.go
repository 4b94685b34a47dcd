package fsm

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	entryVersion     = 1
	entryHeaderBytes = 17
)

// Entry is a committed Raft entry.
type Entry struct {
	Index, Term uint64
	// Data is what Flight.Data returned, or nil for an entry of Raft's own.
	Data []byte
}

type decodedEntry struct {
	stamp    int64
	flight   uint64
	commands []*statepb.Command
}

func encodeEntry(stamp int64, flight uint64, requests []*Request) []byte {
	size := entryHeaderBytes
	for _, request := range requests {
		size += binary.MaxVarintLen32 + len(request.command)
	}
	data := append(make([]byte, 0, size), entryVersion)
	data = binary.LittleEndian.AppendUint64(data, uint64(stamp))
	data = binary.LittleEndian.AppendUint64(data, flight)
	for _, request := range requests {
		data = append(binary.AppendUvarint(data, uint64(len(request.command))), request.command...)
	}
	return data
}

func decodeEntry(data []byte) (entry decodedEntry, err error) {
	if len(data) < entryHeaderBytes {
		return entry, fmt.Errorf("%d bytes are too few for an entry", len(data))
	}
	if data[0] != entryVersion {
		return entry, fmt.Errorf("the entry has version %d, and this program reads %d; run a newer Ferry", data[0], entryVersion)
	}
	entry.stamp = int64(binary.LittleEndian.Uint64(data[1:]))
	entry.flight = binary.LittleEndian.Uint64(data[9:])
	for rest := data[entryHeaderBytes:]; len(rest) > 0; {
		length, size := binary.Uvarint(rest)
		if size <= 0 || length > uint64(len(rest)-size) {
			return entry, errors.New("a command runs past the end of the entry")
		}
		command, err := decodeCommand(rest[size:][:length])
		if err != nil {
			return entry, err
		}
		entry.commands, rest = append(entry.commands, command), rest[size:][length:]
	}
	return entry, nil
}

// decodeCommand lets a produce share the entry's memory, which saves copying
// its bodies, and an ack has only numbers. The other commands are small, and the
// state keeps parts of them.
func decodeCommand(data []byte) (*statepb.Command, error) {
	command := &statepb.Command{}
	if err := command.UnmarshalVTUnsafe(data); err != nil || command.GetProduce() != nil || command.GetAck() != nil {
		return command, err
	}
	command = &statepb.Command{}
	return command, command.UnmarshalVT(data)
}
