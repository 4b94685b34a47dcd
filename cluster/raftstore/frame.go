package raftstore

import (
	"encoding/binary"
	"errors"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Every file but the log itself holds one frame:
//
//	0        4         5
//	+--------+---------+---------+
//	| crc32c | version | payload |
//	+--------+---------+---------+
//
// Integers are little-endian, here and in every payload. The checksum covers all
// that follows it.
const (
	formatVersion = 1
	frameHeader   = 5
)

var errChecksum = errors.New("checksum mismatch")

func frame(payload []byte) []byte {
	framed := append(make([]byte, frameHeader, frameHeader+len(payload)), payload...)
	framed[4] = formatVersion
	binary.LittleEndian.PutUint32(framed, disk.Checksum(0, framed[4:]))
	return framed
}

// unframe returns a payload of at least shortest bytes.
func unframe(framed []byte, shortest int) ([]byte, error) {
	if len(framed) < frameHeader || binary.LittleEndian.Uint32(framed) != disk.Checksum(0, framed[4:]) {
		return nil, errChecksum
	}
	if err := checkVersion(framed[4]); err != nil {
		return nil, err
	}
	if len(framed) < frameHeader+shortest {
		return nil, errors.New("the record is too short")
	}
	return framed[frameHeader:], nil
}

func checkVersion(version byte) error {
	if version != formatVersion {
		return fault.New(apipb.Code_UNSUPPORTED, "it has format version %d, and this binary reads %d; use a newer ferry", version, formatVersion)
	}
	return nil
}
