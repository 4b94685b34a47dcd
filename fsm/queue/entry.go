package queue

import (
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/internal/disk"
)

const entryBytes = 58

// An entry's flags.
const (
	flagLite = 1 << iota
	flagOnly
)

// Entry is what a poll needs to know of a message without reading it.
type Entry struct {
	Position uint64
	// Visible is when it entered the topic, in Unix milliseconds. Clock is
	// the same moment on the lease clock, which never steps back.
	Visible, Clock int64
	// Due is when it was due, if it fired as a timer, and else 0.
	Due int64
	// Only is the one group that a redriven message is for, and else 0. It is
	// stored in Due's place.
	Only uint64
	// Tag and Order are hashes of the tag and of the message group or lite
	// topic, or 0 for none.
	Tag, Order uint64
	Length     uint32
	// Queue is the queue that its sender chose, plus one, or 0.
	Queue    uint16
	Priority uint8
	Lite     bool
}

// SentTo returns the Queue of a message whose sender may have chosen one.
func SentTo(queue *uint32) uint16 {
	if queue == nil {
		return 0
	}
	return uint16(*queue + 1)
}

// IsFor reports whether a group may be handed the message.
func (e Entry) IsFor(group uint64) bool { return e.Only == 0 || e.Only == group }

// AppendTo encodes the entry as it is stored at an offset.
func (e Entry) AppendTo(data []byte, offset uint64) []byte {
	start, due, flags := len(data), uint64(e.Due), byte(0)
	if e.Only != 0 {
		due, flags = e.Only, flagOnly
	}
	if e.Lite {
		flags |= flagLite
	}
	for _, field := range [...]uint64{e.Position, uint64(e.Visible), uint64(e.Clock), due, e.Tag, e.Order} {
		data = binary.LittleEndian.AppendUint64(data, field)
	}
	data = append(binary.LittleEndian.AppendUint32(data, e.Length), e.Priority|byte(e.Queue)<<4, flags|byte(e.Queue>>4)<<2)
	return binary.LittleEndian.AppendUint32(data, disk.Checksum(uint32(offset), data[start:]))
}

func decodeEntry(data []byte, offset uint64) (Entry, error) {
	const summed = entryBytes - 4
	if binary.LittleEndian.Uint32(data[summed:]) != disk.Checksum(uint32(offset), data[:summed]) {
		return Entry{}, fmt.Errorf("the entry at offset %d is %w: it fails its checksum", offset, disk.ErrDamaged)
	}
	entry := Entry{
		Position: binary.LittleEndian.Uint64(data),
		Visible:  int64(binary.LittleEndian.Uint64(data[8:])),
		Clock:    int64(binary.LittleEndian.Uint64(data[16:])),
		Due:      int64(binary.LittleEndian.Uint64(data[24:])),
		Tag:      binary.LittleEndian.Uint64(data[32:]),
		Order:    binary.LittleEndian.Uint64(data[40:]),
		Length:   binary.LittleEndian.Uint32(data[48:]),
		Queue:    uint16(data[53]>>2)<<4 | uint16(data[52]>>4),
		Priority: data[52] & 0xf,
		Lite:     data[53]&flagLite != 0,
	}
	if data[53]&flagOnly != 0 {
		entry.Only, entry.Due = uint64(entry.Due), 0
	}
	return entry, nil
}
