package raftstore

import (
	"encoding/binary"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk"
)

// A leader checksums each entry as it first stores it. The checksum lives in the entry's
// Extensions, so it guards the entry on the wire and on every disk.
//
//	0        4         5
//	+--------+---------+
//	| crc32c | version |
//	+--------+---------+
//
// The checksum covers the version, type, index, term and data, in that order.
const checksumBytes = 5

// SetChecksum fills the entry's Extensions.
func SetChecksum(entry *raft.Log) {
	sum := binary.LittleEndian.AppendUint32(make([]byte, 0, checksumBytes), entryChecksum(entry, formatVersion))
	entry.Extensions = append(sum, formatVersion)
}

// VerifyChecksum refuses an entry that has changed since SetChecksum.
func VerifyChecksum(entry *raft.Log) error {
	sum := entry.Extensions
	if len(sum) != checksumBytes || binary.LittleEndian.Uint32(sum) != entryChecksum(entry, sum[4]) {
		return errChecksum
	}
	return checkVersion(sum[4])
}

func entryChecksum(entry *raft.Log, version byte) uint32 {
	header := [18]byte{version, byte(entry.Type)}
	binary.LittleEndian.PutUint64(header[2:], entry.Index)
	binary.LittleEndian.PutUint64(header[10:], entry.Term)
	return disk.Checksum(disk.Checksum(0, header[:]), entry.Data)
}
