package commitlog

import (
	"fmt"
	"io"
	"os"

	"github.com/ferrymq/ferry/internal/disk"
)

// Appends collect in the newest segment's write buffer, and reach its file in one write. Stores
// through the mapping would cost twice as much: each page would be zeroed, faulted in, and
// write-protected again at the next sync.

// writeBufferBytes is small enough to stay in the processor's cache. A larger record is
// buffered alone.
const writeBufferBytes = 256 << 10

// written is how many of the segment's used bytes its file has.
func (s *segment) written() int64 { return s.used - int64(len(s.buffer)) }

// bufferRoom returns the memory for the next record, which the buffer does not count yet.
func (s *segment) bufferRoom(reserve *disk.Reserve, size int) ([]byte, error) {
	if len(s.buffer)+size > cap(s.buffer) {
		if err := s.flush(reserve); err != nil {
			return nil, err
		}
		if size > cap(s.buffer) {
			s.buffer = make([]byte, 0, max(size, min(writeBufferBytes, len(s.mapping))))
		}
	}
	return s.buffer[len(s.buffer):][:size], nil
}

// flush writes the buffer to the file. A failure leaves the buffer as it was.
func (s *segment) flush(reserve *disk.Reserve) error {
	if len(s.buffer) == 0 {
		return nil
	}
	// A copy-on-write file system needs room even for blocks that are allocated.
	if err := reserve.WithRoom(s.writeBuffer); err != nil {
		return err
	}
	s.checksum, s.buffer = disk.Checksum(s.checksum, s.buffer), s.buffer[:0]
	if cap(s.buffer) > keptBufferBytes {
		s.buffer = nil
	}
	return nil
}

func (s *segment) writeBuffer() (err error) {
	if s.file == nil {
		if s.file, err = os.OpenFile(s.path, os.O_WRONLY, 0); err != nil {
			return err
		}
	}
	size, err := s.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size < s.used { // The write would hide that behind a hole.
		return fmt.Errorf("%w: %s has been cut short", ErrCorrupt, s.path)
	}
	_, err = s.file.WriteAt(s.buffer, s.written())
	return err
}

// retire is flush for a segment that takes no more records.
func (s *segment) retire(reserve *disk.Reserve) error {
	if err := s.flush(reserve); err != nil {
		return err
	}
	s.buffer = nil
	return s.closeFile()
}

func (s *segment) closeFile() (err error) {
	if s.file != nil {
		err, s.file = s.file.Close(), nil
	}
	return err
}

// Flush writes what has been appended to the files, and does not sync them.
func (l *Log) Flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.flush()
}

// flush needs mu. Only the newest segment has a buffer.
func (l *Log) flush() error {
	if len(l.segments) == 0 {
		return nil
	}
	return l.segments[len(l.segments)-1].flush(l.disk.reserve)
}
