package snapshot

import (
	"errors"
	"fmt"
	"io"
	"path"
	"syscall"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// File is one file of a snapshot.
type File struct {
	Name   string
	Length int64
	// Staged is how much of it an earlier transfer has left on this node.
	Staged int64

	listed *statepb.Manifest_File
}

func fileOf(listed *statepb.Manifest_File) File {
	return File{Name: listed.Name, Length: listed.Length, listed: listed}
}

// SegmentFile describes a segment of the commit log.
func SegmentFile(extent commitlog.Extent) File {
	return fileOf(&statepb.Manifest_File{Name: path.Join(CommitLogDir, extent.Name), Length: extent.Length, Crc32C: extent.Checksum})
}

// InSummary reports whether the file is part of the KV store, which is all that a summary reads.
func (f File) InSummary() bool { return path.Dir(path.Dir(f.Name)) == CheckpointsDir }

// SameName reports whether two checkpoints' files are one file, perhaps grown.
func (f File) SameName(other File) bool { return counterpart(f.Name) == counterpart(other.Name) }

// counterpart is where another replica would have a file. Each replica names its own
// checkpoint folders, but Pebble's tables keep their names through a snapshot.
func counterpart(name string) string {
	if isFileIn(name, CommitLogDir) || isFileIn(name, IndexDir) {
		return name
	}
	return path.Join(KVDir, path.Base(name))
}

// Checked reads the file from a stream that starts with it, and reads no further. Unless
// the length and checksum match, the reader ends with disk.ErrDamaged.
func (f File) Checked(stream io.Reader) io.Reader {
	return &checkedReader{file: f, stream: stream}
}

type checkedReader struct {
	file     File
	stream   io.Reader
	read     int64
	checksum uint32
}

func (r *checkedReader) Read(into []byte) (int, error) {
	left := r.file.Length - r.read
	if left == 0 && r.checksum != r.file.listed.Crc32C {
		return 0, r.file.damaged("it fails its checksum")
	} else if left == 0 {
		return 0, io.EOF
	}
	count, err := r.stream.Read(into[:min(int64(len(into)), left)])
	r.read, r.checksum = r.read+int64(count), disk.Checksum(r.checksum, into[:count])
	switch {
	case errors.Is(err, io.EOF) && count > 0:
		err = nil
	case errors.Is(err, io.EOF):
		err = r.file.damaged(fmt.Sprintf("it has %d of its %d bytes", r.read, r.file.Length))
	case errors.Is(err, syscall.EIO):
		err = r.file.damaged(err.Error())
	}
	return count, err
}

func (f File) damaged(why string) error {
	return fmt.Errorf("%s is %w: %s", f.Name, disk.ErrDamaged, why)
}
