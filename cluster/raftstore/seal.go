package raftstore

import (
	"encoding/binary"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk"
)

// A leader seals each entry as it first stores it. The seal lives in the entry's
// Extensions, so it guards the entry on the wire and on every disk.
//
//	0        4         5
//	+--------+---------+
//	| crc32c | version |
//	+--------+---------+
//
// The checksum covers the version, type, index, term and data, in that order.
const sealBytes = 5

// Seal sets the entry's checksum.
func Seal(entry *raft.Log) {
	seal := binary.LittleEndian.AppendUint32(make([]byte, 0, sealBytes), entryChecksum(entry, formatVersion))
	entry.Extensions = append(seal, formatVersion)
}

// CheckSeal refuses an entry that has changed since it was sealed.
func CheckSeal(entry *raft.Log) error {
	seal := entry.Extensions
	if len(seal) != sealBytes || binary.LittleEndian.Uint32(seal) != entryChecksum(entry, seal[4]) {
		return errChecksum
	}
	return checkVersion(seal[4])
}

func entryChecksum(entry *raft.Log, version byte) uint32 {
	header := [18]byte{version, byte(entry.Type)}
	binary.LittleEndian.PutUint64(header[2:], entry.Index)
	binary.LittleEndian.PutUint64(header[10:], entry.Term)
	return disk.Checksum(disk.Checksum(0, header[:]), entry.Data)
}
