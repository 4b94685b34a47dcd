package commitlog

import (
	"errors"
	"os"
	"syscall"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	blockBytes = 4 << 10
	// A write of at least directBytes uses O_DIRECT, since in the page cache it would only evict
	// messages. Below that, the cache is as fast.
	directBytes = 32 << 10
	// The first write to a preallocated block makes the file system flush its metadata too. So a
	// small append also writes zerosAhead bytes of zeros, which spares the next appends that.
	zerosAhead = 256 << 10
)

// A tail writes at the end of a journal's newest segment. It writes whole blocks,
// since the system would have to read the rest of one that is not cached.
type tail struct {
	file    *journalFile
	reserve *disk.Reserve
	// direct is nil where the file system lacks O_DIRECT.
	direct *os.File
	// blocks holds the file's bytes from offset from to its last record's end.
	blocks []byte
	from   int64
	// reached is the end of the blocks that are known to have been written.
	reached int64
}

// follow moves to a segment, given the bytes of it that are in use.
func (t *tail) follow(file *journalFile, used []byte) error {
	err := t.close()
	t.file, t.direct = file, disk.OpenDirect(file.Name())
	t.from, t.reached = blockStart(int64(len(used))), 0
	t.blocks = append(t.blocks[:0], used[t.from:]...)
	return err
}

func blockStart(offset int64) int64 { return offset - offset%blockBytes }

func blockEnd(offset int64) int64 { return blockStart(offset + blockBytes - 1) }

// append has fill write some bytes of records, and returns once they are durable. They must fit
// in the segment.
func (t *tail) append(bytes int, fill func(room []byte)) error {
	end := t.from + int64(len(t.blocks)+bytes)
	padded := blockEnd(end)
	if padded > t.reached && bytes < directBytes {
		padded += zerosAhead
	}
	padded = min(padded, t.file.size)
	blocks := t.withRoom(int(padded - t.from))
	fill(blocks[len(t.blocks):][:bytes])
	clear(blocks[len(t.blocks)+bytes:])
	// A copy-on-write file system needs room even for blocks that are allocated.
	err := t.reserve.WithRoom(func() error {
		if err := t.write(blocks); err != nil {
			return err
		}
		return disk.SyncData(t.file.File)
	})
	t.blocks = append(t.blocks[:0], blocks[blockStart(end)-t.from:end-t.from]...)
	t.from, t.reached = blockStart(end), max(t.reached, padded)
	return err
}

// withRoom returns the blocks, lengthened. O_DIRECT needs page-aligned memory, which every
// allocation of over 32 KiB is.
func (t *tail) withRoom(length int) []byte {
	if length <= cap(t.blocks) {
		return t.blocks[:length]
	}
	longer := make([]byte, length, length+directBytes)
	copy(longer, t.blocks)
	if length <= keptBufferBytes {
		t.blocks = longer[:len(t.blocks)]
	}
	return longer
}

func (t *tail) write(blocks []byte) error {
	if t.direct != nil && len(blocks) >= directBytes && len(blocks)%blockBytes == 0 {
		// A device with larger blocks refuses it, and has written nothing.
		if _, err := t.direct.WriteAt(blocks, t.from); !errors.Is(err, syscall.EINVAL) {
			return err
		}
	}
	_, err := t.file.WriteAt(blocks, t.from)
	return err
}

func (t *tail) close() (err error) {
	if t.direct != nil {
		err, t.direct = t.direct.Close(), nil
	}
	return err
}
