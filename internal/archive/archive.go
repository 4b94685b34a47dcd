// Package archive writes and reads a backup as one stream. A Reader reaches io.EOF
// only if every byte is as it was written, and none follows. Memory is bounded by
// the header. Each value is for one goroutine.
//
//	0            8         12              16       20
//	+------------+---------+---------------+--------+--------+--------+-------+---------+
//	| "FERRYBAK" | version | header length | crc32c | header | crc32c | files | SHA-256 |
//	+------------+---------+---------------+--------+--------+--------+-------+---------+
//
// Integers are little-endian. Each checksum covers all the bytes before it. The
// first 20 keep their form in every version, so a wrong bit cannot pass for a newer one.
//
// The header is a statepb.ArchiveHeader. The files are those of its manifest, in
// that order, with nothing between them.
//
// Version 1 is the archive of one Raft group. Version 2 is that of a split cluster: its header
// lists parts and has no manifest, and its files are the parts, each an archive of version 1.
package archive

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	magic = "FERRYBAK"
	// A cluster that has not been split keeps the version that earlier releases read.
	groupVersion, splitVersion = 1, 2

	sumBytes      = 4
	preambleBytes = 20
	// longestHeader has room for a manifest of a million files.
	longestHeader = 64 << 20
	// longestFiles keeps every size far from overflow.
	longestFiles = 1 << 60
)

// Stream is an archive that is being written.
type Stream struct {
	io.Reader
	// Closer may be called during a Read, and twice.
	io.Closer
	Size int64
	// Header is nil if another node writes the archive.
	Header *statepb.ArchiveHeader
}

// Encode returns the archive of a header and its files. Closing that closes the files.
func Encode(header *statepb.ArchiveHeader, files io.ReadCloser) (*Stream, error) {
	encoded, err := header.MarshalVT()
	if err != nil {
		return nil, err
	}
	if len(encoded) > longestHeader {
		return nil, fmt.Errorf("the list of the backup's files takes %d bytes, and the limit is %d", len(encoded), longestHeader)
	}
	start := binary.LittleEndian.AppendUint32([]byte(magic), versionOf(header))
	start = appendChecksum(binary.LittleEndian.AppendUint32(start, uint32(len(encoded))))
	start = appendChecksum(append(start, encoded...))
	digest := sha256.New()
	return &Stream{
		Reader: io.MultiReader(io.TeeReader(io.MultiReader(bytes.NewReader(start), files), digest), &trailer{digest: digest}),
		Closer: files, Size: int64(len(start)) + header.FilesBytes + sha256.Size, Header: header,
	}, nil
}

func versionOf(header *statepb.ArchiveHeader) uint32 {
	if len(header.Parts) > 0 {
		return splitVersion
	}
	return groupVersion
}

func appendChecksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, disk.Checksum(0, data))
}

// trailer is a reader of the digest's sum, which it takes at the first Read.
type trailer struct {
	digest hash.Hash
	sum    *bytes.Reader
}

func (t *trailer) Read(into []byte) (int, error) {
	if t.sum == nil {
		t.sum = bytes.NewReader(t.digest.Sum(nil))
	}
	return t.sum.Read(into)
}
