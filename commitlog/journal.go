package commitlog

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"sync"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	defaultJournalBytes = 16 << 20
	// firstJournalBytes keeps a journal that is hardly used small, and quick to open.
	firstJournalBytes = 1 << 20
	// startBytes is the part of each payload that says where its append began.
	startBytes = 8
	// openingBytes is a segment's header and its opening record.
	openingBytes = segmentHeaderBytes + recordHeaderBytes + startBytes + 8
	// keptBufferBytes bounds the buffer that is reused, so an unusually large append does not pin
	// its memory.
	keptBufferBytes = 4 << 20
)

// JournalConfig says where a Journal lives.
type JournalConfig struct {
	Dir string
	// SegmentBytes is the size of a new segment, 16 MiB if zero or more. It is less
	// on a small or nearly full volume. A larger append gets a segment of its size.
	SegmentBytes int64
	// ReadOnly changes no file, and allows neither Append nor DeleteBefore.
	ReadOnly bool
	// Reserve, if set, gives space to a write that finds the disk full.
	Reserve *disk.Reserve
}

// Journal is a log of segments that flushes once for each append, and finds its
// own end after a crash. One goroutine appends and deletes; any number may read.
type Journal struct {
	config JournalConfig
	tail   tail
	// failure is permanent, because after a failed fsync the kernel may have dropped the pages.
	failure error

	mu    sync.RWMutex
	files []*journalFile
	end   uint64
}

// A journalFile is written through its descriptor, and not mapped. Flushing a mapping would
// rewrite each large folio that was touched, whole, at every append.
type journalFile struct {
	*os.File
	base uint64
	size int64
}

func (f *journalFile) offsetOf(position uint64) int64 {
	return int64(position-f.base) + segmentHeaderBytes
}

// CreateJournal makes an empty journal in a folder that has none.
func CreateJournal(config JournalConfig) error {
	if err := config.Reserve.MkdirDurable(config.Dir); err != nil {
		return err
	}
	// The first position is random, so that no payload can be crafted to pass for a record.
	j := &Journal{config: config, tail: tail{reserve: config.Reserve}, end: rand.Uint64() >> 2}
	j.config.SegmentBytes = min(cmp.Or(config.SegmentBytes, firstJournalBytes), firstJournalBytes)
	return errors.Join(j.startSegment(0), j.Close())
}

// End is a position past every record, and at or before the next one.
func (j *Journal) End() uint64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.end
}

// Parts is a payload in pieces, which spares its owner joining them.
type Parts struct{ Head, Body []byte }

func (p Parts) recordBytes() int { return recordHeaderBytes + startBytes + len(p.Head) + len(p.Body) }

// Append adds records, and returns their positions once they are durable. After a crash during
// the call, the journal has a prefix of the records.
func (j *Journal) Append(payloads ...Parts) ([]uint64, error) {
	if j.failure != nil {
		return nil, j.failure
	}
	total := 0
	for _, payload := range payloads {
		if payload.recordBytes() > maxPayloadBytes {
			return nil, fmt.Errorf("a record of %d bytes is over the limit of %d", payload.recordBytes(), maxPayloadBytes)
		}
		total += payload.recordBytes()
	}
	if last := j.newest(); last.offsetOf(j.end)+int64(total) > last.size {
		if err := j.startSegment(int64(total)); err != nil {
			return nil, fmt.Errorf("start a journal segment: %w", err)
		}
	}
	positions := make([]uint64, len(payloads))
	j.failure = j.tail.append(total, func(room []byte) {
		position := j.end
		for i, payload := range payloads {
			record := room[position-j.end:][:payload.recordBytes()]
			parts := record[recordHeaderBytes+startBytes:]
			copy(parts[copy(parts, payload.Head):], payload.Body)
			writeJournalHeader(record, position, j.end)
			positions[i], position = position, position+uint64(len(record))
		}
	})
	if j.failure != nil {
		return nil, j.failure
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.end += uint64(total)
	return positions, nil
}

func writeJournalHeader(record []byte, position, start uint64) {
	binary.LittleEndian.PutUint64(record[recordHeaderBytes:], start)
	writeHeader(record, position)
}

func (j *Journal) newest() *journalFile { return j.files[len(j.files)-1] }

// startSegment gives a segment its name only once it is whole.
func (j *Journal) startSegment(room int64) (err error) {
	wanted := min(cmp.Or(j.config.SegmentBytes, defaultJournalBytes), defaultJournalBytes)
	f := &journalFile{base: j.end, size: fileBytes(j.config.Dir, j.config.Reserve, wanted, openingBytes+room)}
	if room > f.size/8 {
		// More appends of this size are likely, and none is split between segments.
		f.size -= (f.size - openingBytes) % room
	}
	if room >= directBytes {
		f.size = blockEnd(f.size)
	}
	path := filepath.Join(j.config.Dir, segmentName(f.base))
	opening := append(segmentHeader(segmentMagic, f.base), make([]byte, recordHeaderBytes+startBytes)...)
	opening = binary.LittleEndian.AppendUint64(opening, uint64(f.size))
	writeJournalHeader(opening[segmentHeaderBytes:], f.base, f.base)
	if err := j.config.Reserve.CreateAllocated(path, opening, f.size); err != nil {
		return err
	}
	if f.File, j.failure = os.OpenFile(path, os.O_RDWR, 0); j.failure != nil {
		return j.failure
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.files, j.end = append(j.files, f), f.base+openingBytes-segmentHeaderBytes
	return j.tail.follow(f, opening)
}

// Read returns the payload at a position that Append or OpenJournal gave.
func (j *Journal) Read(position uint64) ([]byte, error) {
	// No lock is held while the disk works, since an append would wait for it.
	f := j.fileWith(position)
	if f == nil {
		return nil, fmt.Errorf("%w: %d", ErrOutOfBounds, position)
	}
	offset, record := f.offsetOf(position), make([]byte, recordHeaderBytes)
	_, err := f.ReadAt(record, offset)
	if size := recordHeaderBytes + int64(binary.LittleEndian.Uint32(record[4:])); err == nil && size <= f.size-offset {
		record = make([]byte, size)
		_, err = f.ReadAt(record, offset)
	}
	switch {
	case errors.Is(err, os.ErrClosed):
		return nil, fmt.Errorf("%w: %d has just been deleted", ErrOutOfBounds, position)
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%w: %s has been cut short", ErrCorrupt, f.Name())
	case err != nil:
		return nil, err
	}
	return journalPayload(record, position)
}

func (j *Journal) fileWith(position uint64) *journalFile {
	j.mu.RLock()
	defer j.mu.RUnlock()
	if i := j.indexOf(position); i >= 0 && position < j.end {
		return j.files[i]
	}
	return nil
}

// journalPayload checks the record at the front of data, and shares its memory.
func journalPayload(data []byte, position uint64) ([]byte, error) {
	payload, err := decodeRecord(data, position, data)
	if err != nil {
		return nil, err
	}
	if len(payload) < startBytes {
		return nil, fmt.Errorf("%w: the record at position %d is too short", ErrCorrupt, position)
	}
	return payload[startBytes:], nil
}

func (j *Journal) indexOf(position uint64) int {
	return sort.Search(len(j.files), func(i int) bool { return j.files[i].base > position }) - 1
}

// DeleteBefore removes the segments whose records all lie before a position. The
// newest always stays.
func (j *Journal) DeleteBefore(position uint64) error {
	for j.failure == nil && j.indexOf(position) > 0 {
		oldest := j.files[0]
		j.mu.Lock()
		j.files = slices.Clone(j.files[1:])
		j.mu.Unlock()
		// One at a time, so that a power cut leaves no gap.
		j.failure = errors.Join(oldest.Close(), j.config.Reserve.WithRoom(func() error { return os.Remove(oldest.Name()) }), disk.SyncDir(j.config.Dir))
	}
	return j.failure
}

// Close must not overlap Append or DeleteBefore.
func (j *Journal) Close() (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	err = j.tail.close()
	for _, f := range j.files {
		err = errors.Join(err, f.Close())
	}
	j.files, j.failure = nil, ErrClosed
	return err
}
