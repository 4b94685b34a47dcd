package commitlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferrymq/ferry/internal/disk"
)

var errReadOnly = errors.New("the journal is open for reading only")

// OpenJournal visits every record in order, and drops what a crash left of the last append. A
// payload is valid only during its visit. Corruption is ErrCorrupt, except in the last append,
// where it looks like a torn write: the caller must know how far the journal should reach. A
// journal that is refused stays as it was.
func OpenJournal(config JournalConfig, visit func(position uint64, payload []byte) error) (*Journal, error) {
	j := &Journal{config: config, tail: tail{reserve: config.Reserve}}
	if config.ReadOnly {
		j.failure = errReadOnly
	}
	if err := j.load(visit); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

func (j *Journal) load(visit func(position uint64, payload []byte) error) error {
	names, err := os.ReadDir(j.config.Dir)
	if err != nil {
		return err
	}
	mode := os.O_RDWR
	if j.config.ReadOnly {
		mode = os.O_RDONLY
	}
	var found scanned
	for _, name := range names {
		base, ok := baseOf(name.Name())
		if !ok || name.Name() != segmentName(base) {
			continue
		}
		if len(j.files) > 0 && base != j.end {
			return fmt.Errorf("%w: the records of %s end at %d, and the next segment starts at %d", ErrCorrupt, j.newest().Name(), j.end, base)
		}
		f := &journalFile{base: base}
		if f.File, err = os.OpenFile(filepath.Join(j.config.Dir, name.Name()), mode, 0); err != nil {
			return err
		}
		j.files = append(j.files, f)
		if found, err = scanSegment(f.Name(), base, found.content, visit); err != nil {
			return err
		}
		f.size, j.end = int64(len(found.content)), found.position(found.end)
	}
	if len(j.files) == 0 {
		return fmt.Errorf("%w: %s has no segment", ErrCorrupt, j.config.Dir)
	}
	return j.recoverTail(found)
}

// recoverTail checks and clears what follows the last intact record.
func (j *Journal) recoverTail(last scanned) error {
	written := max(last.end, len(bytes.TrimRight(last.content, "\x00")))
	// An append begins only once the one before it is durable.
	for offset := last.end + 1; offset < written; offset++ {
		if last.beginsAppend(offset) {
			return fmt.Errorf("%w: the record at byte %d of %s is unsound, and later ones were written", ErrCorrupt, last.end, j.newest().Name())
		}
	}
	if j.config.ReadOnly {
		return nil
	}
	// The remains of a torn append could pass for the end of the next one, so they are zeroed. And
	// a whole append may be only in the page cache, even marked clean if its fsync failed, so it
	// is written again.
	clear(last.content[last.end:written])
	err := errors.Join(
		j.tail.follow(j.newest(), last.content[:last.lastAppend]),
		j.tail.append(written-last.lastAppend, func(room []byte) { copy(room, last.content[last.lastAppend:]) }),
		j.tail.follow(j.newest(), last.content[:last.end]))
	if err != nil {
		return err
	}
	if err := disk.RemoveAllBut(j.config.Dir, func(name string) bool { return filepath.Ext(name) != disk.Unfinished }); err != nil {
		return err
	}
	return disk.SyncDir(j.config.Dir)
}

// scanned is a segment that has been read. Its integers are offsets.
type scanned struct {
	base    uint64
	content []byte
	// end follows the last intact record, and lastAppend is where its append began.
	end, lastAppend int
}

func (s scanned) position(offset int) uint64 { return s.base + uint64(offset-segmentHeaderBytes) }

// claimsStart is a quick test, which looks at no checksum.
func (s scanned) claimsStart(offset int) bool {
	rest := s.content[offset:]
	return len(rest) >= recordHeaderBytes+startBytes && binary.LittleEndian.Uint64(rest[recordHeaderBytes:]) == s.position(offset)
}

func (s scanned) beginsAppend(offset int) bool {
	if !s.claimsStart(offset) {
		return false
	}
	_, err := journalPayload(s.content[offset:], s.position(offset))
	return !errors.Is(err, ErrCorrupt)
}

// scanSegment reads a file into buffer, and visits its records up to the first corrupt one.
func scanSegment(path string, base uint64, buffer []byte, visit func(position uint64, payload []byte) error) (s scanned, err error) {
	s = scanned{base: base, end: openingBytes, lastAppend: segmentHeaderBytes}
	if s.content, err = readWhole(path, buffer); err != nil {
		return s, err
	}
	if err := s.checkOpening(); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	for {
		payload, err := journalPayload(s.content[s.end:], s.position(s.end))
		if errors.Is(err, ErrCorrupt) {
			return s, nil
		}
		if err == nil {
			err = visit(s.position(s.end), payload)
		}
		if err != nil {
			return s, err
		}
		if s.claimsStart(s.end) {
			s.lastAppend = s.end
		}
		s.end += RecordBytes(startBytes + len(payload))
	}
}

// checkOpening reads the record first. Its version is under a checksum, so a wrong
// bit in the header cannot pass for a newer format.
func (s scanned) checkOpening() error {
	size, err := journalPayload(s.content[min(segmentHeaderBytes, len(s.content)):], s.base)
	switch {
	case err != nil:
		return err
	case len(size) != 8 || !bytes.HasPrefix(s.content, segmentHeader(segmentMagic, s.base)):
		return fmt.Errorf("%w: it has a wrong header", ErrCorrupt)
	case binary.LittleEndian.Uint64(size) != uint64(len(s.content)):
		return fmt.Errorf("%w: it has %d of its %d bytes", ErrCorrupt, len(s.content), binary.LittleEndian.Uint64(size))
	}
	return nil
}

func readWhole(path string, buffer []byte) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	buffer = slices.Grow(buffer[:0], int(info.Size()))[:info.Size()]
	_, err = io.ReadFull(file, buffer)
	return buffer, err
}

// Check reads every file back by its name, and returns an error if one has lost a
// record. Appends and deletions go on meanwhile.
func (j *Journal) Check() error {
	j.mu.RLock()
	files, end := slices.Clone(j.files), j.end
	j.mu.RUnlock()
	var found scanned
	for _, f := range slices.Backward(files) {
		var err error
		found, err = scanSegment(f.Name(), f.base, found.content, func(uint64, []byte) error { return nil })
		if err == nil && found.position(found.end) < end {
			err = fmt.Errorf("%w: the record at byte %d of %s is unsound", ErrCorrupt, found.end, f.Name())
		}
		if err != nil && j.holds(f) {
			return err
		}
		end = f.base
	}
	return nil
}

func (j *Journal) holds(f *journalFile) bool {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return slices.Contains(j.files, f)
}
