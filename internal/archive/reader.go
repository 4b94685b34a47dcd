package archive

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Reader yields an archive's files as one stream. Its own errors have the code BAD_REQUEST
// for input that is not an archive, UNSUPPORTED for a newer version, and otherwise
// DAMAGED.
type Reader struct {
	Header *statepb.ArchiveHeader
	// Size is the size of the whole archive.
	Size int64

	source io.Reader
	digest hash.Hash
	offset int64
	// err is sticky. It is io.EOF once the whole archive has been verified.
	err error
}

// NewReader reads and checks the header.
func NewReader(source io.Reader) (*Reader, error) {
	r := &Reader{Header: &statepb.ArchiveHeader{}, source: source, digest: sha256.New()}
	// Grow the buffer as bytes arrive; the length field is not trusted.
	var start bytes.Buffer
	err := r.take(&start, preambleBytes)
	if err == nil || fault.CodeOf(err) == apipb.Code_DAMAGED {
		if foreign := checkMagic(start.Bytes()); foreign != nil {
			err = foreign
		}
	}
	if err != nil {
		return nil, err
	}
	found, length := binary.LittleEndian.Uint32(start.Bytes()[8:]), int64(binary.LittleEndian.Uint32(start.Bytes()[12:]))
	switch {
	case !hasValidChecksum(start.Bytes()) || found == 0:
		return nil, Damaged("its first bytes fail their checksum")
	case found > splitVersion:
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the backup has format version %d, and this program reads up to %d; use a newer ferry", found, splitVersion)
	case length > longestHeader:
		return nil, Damaged("it claims a header of %d bytes, and the limit is %d", length, longestHeader)
	}
	if err := r.take(&start, length+sumBytes); err != nil {
		return nil, err
	}
	if !hasValidChecksum(start.Bytes()) {
		return nil, Damaged("its header fails its checksum")
	}
	if err := r.Header.UnmarshalVT(start.Bytes()[preambleBytes:][:length]); err != nil {
		return nil, Damaged("its header does not parse (%v)", err)
	}
	if r.Header.FilesBytes < 0 || r.Header.FilesBytes > longestFiles {
		return nil, Damaged("it claims %d bytes of files", r.Header.FilesBytes)
	}
	if found != versionOf(r.Header) {
		return nil, Damaged("its header is not one of format version %d", found)
	}
	if err := checkParts(r.Header); err != nil {
		return nil, err
	}
	r.Size = r.offset + r.Header.FilesBytes + sha256.Size
	return r, nil
}

// compressors maps the magic numbers of common compression formats to their names.
var compressors = map[string]string{"\x1f\x8b": "gzip", "\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2"}

func checkMagic(start []byte) error {
	if len(start) == 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "it is empty, so it is no backup; give a file that `ferry backup` wrote")
	}
	if bytes.HasPrefix([]byte(magic), start[:min(len(start), len(magic))]) {
		return nil
	}
	for prefix, program := range compressors {
		if bytes.HasPrefix(start, []byte(prefix)) {
			return fault.New(apipb.Code_BAD_REQUEST, "it is compressed; unpack it, as in `%s -dc FILE | ferry restore - --data DIR`", program)
		}
	}
	return fault.New(apipb.Code_BAD_REQUEST, "it is not a Ferry backup, or its first bytes are damaged; give a file that `ferry backup` wrote")
}

func hasValidChecksum(data []byte) bool {
	end := len(data) - sumBytes
	return binary.LittleEndian.Uint32(data[end:]) == disk.Checksum(0, data[:end])
}

// Damaged returns a DAMAGED error for an archive.
func Damaged(format string, args ...any) error {
	return fault.New(apipb.Code_DAMAGED, "the backup is damaged: "+format+"; use another copy, or another backup", args...)
}

// Read implements io.Reader.
func (r *Reader) Read(into []byte) (count int, _ error) {
	left := r.Size - sha256.Size - r.offset
	switch {
	case r.err != nil || len(into) == 0:
	case left == 0:
		r.err = r.checkEnd()
	default:
		count, r.err = r.read(into[:min(int64(len(into)), left)])
	}
	return count, r.err
}

func (r *Reader) checkEnd() error {
	want := r.digest.Sum(nil)
	var stored bytes.Buffer
	if err := r.take(&stored, sha256.Size); err != nil {
		return err
	}
	if !bytes.Equal(stored.Bytes(), want) {
		return Damaged("it fails its checksum")
	}
	if _, err := io.ReadFull(r.source, make([]byte, 1)); err != nil {
		return err
	}
	return Damaged("more bytes follow its end, at byte %d", r.Size)
}

// read reads and hashes bytes that must be present.
func (r *Reader) read(into []byte) (int, error) {
	count, err := r.source.Read(into)
	_, _ = r.digest.Write(into[:count])
	r.offset += int64(count)
	switch {
	case !errors.Is(err, io.EOF):
		return count, err
	case count > 0:
		return count, nil
	case r.Size == 0:
		return 0, Damaged("it is cut short, after %d bytes", r.offset)
	}
	return 0, Damaged("it is cut short, after %d of its %d bytes", r.offset, r.Size)
}

func (r *Reader) take(into *bytes.Buffer, count int64) error {
	_, err := io.CopyN(into, readerFunc(r.read), count)
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }
