package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/disk"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrOutOfBounds = errors.New("position outside the commit log")
	ErrRemoved     = errors.New("record dropped from the commit log")
	ErrCorrupt     = fmt.Errorf("commit log %w", disk.ErrDamaged)
	ErrNewerFormat = errors.New("commit log format too new")
	ErrClosed      = errors.New("commit log closed")
)

const (
	defaultSegmentBytes = 64 << 20
	firstSegmentBytes   = 1 << 20
	// maxSegmentBytes keeps a pack's offsets within 32 bits.
	maxSegmentBytes = 2 << 30
)

// Config says where a log lives and how much of it to trust.
type Config struct {
	Dir string
	// Synced is what Extents returned before a Sync that succeeded. Open cuts
	// every other byte in Dir.
	Synced []Extent
	// SegmentBytes is the size of a new segment, 64 MiB if zero and 2 GiB at
	// most. It is less on a small or nearly full volume. A larger record gets a
	// segment of its own size.
	SegmentBytes int64
	// ResidentBytes is about how much of the log stays mapped in: 32 MiB at most, and if zero.
	ResidentBytes int64
	// Logs, if set, counts the logs that share ResidentBytes now.
	Logs func() int64
	// Disk is SystemDisk if nil.
	Disk Disk
	// Reserve, if set, gives space to a write that finds the disk full.
	Reserve *disk.Reserve
}

// Extent is the used prefix of one segment file.
type Extent struct {
	Name   string
	Length int64
	// Checksum is the CRC-32C of the prefix.
	Checksum uint32

	// Open ignores the rest: the positions that it covers, and whether Pack made it.
	Start, End uint64
	Packed     bool
}

// Log is an open commit log.
type Log struct {
	dir          string
	segmentBytes int64
	disk         device
	resident     residentSet

	// syncing lets Sync work on mappings without blocking appends. Code that unmaps a segment
	// takes syncing, and then mu.
	syncing sync.Mutex
	// syncErr is permanent: after a failed fsync the kernel may have dropped the pages, and a
	// second fsync would report success.
	syncErr error

	mu       sync.RWMutex
	segments []*segment
	closed   bool
	end      atomic.Uint64
}

// Open opens a log, or makes an empty one, as of config.Synced.
func Open(config Config) (*Log, error) {
	l := &Log{dir: config.Dir, segmentBytes: min(config.SegmentBytes, maxSegmentBytes), disk: device{config.Disk, config.Reserve}}
	if l.segmentBytes <= 0 {
		l.segmentBytes = defaultSegmentBytes
	}
	l.resident.budget, l.resident.logs = cmp.Or(config.ResidentBytes, mostResidentBytes), config.Logs
	l.resident.setLimit()
	if config.Disk == nil {
		l.disk.Disk = SystemDisk{}
	}
	if err := l.load(config.Synced); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) load(extents []Extent) error {
	if err := l.disk.reserve.MkdirDurable(l.dir); err != nil {
		return err
	}
	synced := make(map[string]bool, len(extents))
	for i, extent := range extents {
		s, err := openSegment(l.disk, l.dir, extent)
		if err != nil {
			return err
		}
		l.segments = append(l.segments, s)
		if i > 0 && s.base != l.End() {
			return fmt.Errorf("%w: %s follows a segment that ends at %d", ErrCorrupt, s.path, l.End())
		}
		l.end.Store(s.end())
		synced[extent.Name] = true
	}
	if err := disk.RemoveAllBut(l.dir, func(name string) bool { return synced[name] }); err != nil {
		return err
	}
	return l.truncate(l.End())
}

// End is the position that the next record gets.
func (l *Log) End() uint64 { return l.end.Load() }

func (l *Log) start() uint64 {
	if len(l.segments) == 0 {
		return 0
	}
	return l.segments[0].base
}

// Append adds a record and returns its position. A failure adds nothing.
func (l *Log) Append(payload []byte) (position uint64, err error) {
	return l.AppendWith(len(payload), func(to []byte) { copy(to, payload) })
}

// AppendWith is Append for a payload that fill writes straight into the mapping.
func (l *Log) AppendWith(payloadBytes int, fill func(to []byte)) (position uint64, err error) {
	if payloadBytes > maxPayloadBytes {
		return 0, fmt.Errorf("a record of %d bytes is over the limit of %d", payloadBytes, maxPayloadBytes)
	}
	size := int64(RecordBytes(payloadBytes))
	l.mu.Lock()
	defer l.mu.Unlock()
	s, err := l.segmentWithRoom(size)
	if err != nil {
		return 0, err
	}
	position = s.end()
	err = s.touch(func() {
		record := s.mapping[s.used : s.used+size]
		fill(record[recordHeaderBytes:])
		writeHeader(record, position)
		s.checksum = disk.Checksum(s.checksum, record)
	})
	if err != nil {
		return 0, err
	}
	s.used += size
	l.note(s, size)
	l.end.Store(s.end())
	return position, nil
}

func (l *Log) segmentWithRoom(size int64) (*segment, error) {
	if l.closed {
		return nil, ErrClosed
	}
	if len(l.segments) > 0 {
		last := l.segments[len(l.segments)-1]
		if last.used+size <= int64(len(last.mapping)) {
			return last, nil
		}
		if last.used == segmentHeaderBytes {
			// Only truncate leaves an empty segment, and its successor would
			// have its name. Sync may be using its mapping, so keep lock order.
			l.mu.Unlock()
			l.syncing.Lock()
			defer l.syncing.Unlock()
			l.mu.Lock()
			if l.closed {
				return nil, ErrClosed
			}
			return last, last.resize(l.disk, l.fileBytes(segmentHeaderBytes+size))
		}
	}
	s, err := createSegment(l.disk, l.dir, l.End(), l.fileBytes(segmentHeaderBytes+size))
	if err != nil {
		return nil, fmt.Errorf("start a commit log segment: %w", err)
	}
	l.segments = append(l.segments, s)
	return s, nil
}

// fileBytes is the size to give a segment that must hold some bytes. A log that shares its folder
// with others doubles as it grows, so that one that is hardly used takes little.
func (l *Log) fileBytes(least int64) int64 {
	wanted := l.segmentBytes
	if l.disk.reserve.Users() > 1 {
		var held int64
		for _, s := range l.segments {
			held += int64(len(s.mapping))
		}
		wanted = min(wanted, max(held, firstSegmentBytes))
	}
	return fileBytes(l.dir, l.disk.reserve, wanted, least)
}

func fileBytes(dir string, reserve *disk.Reserve, wanted, least int64) int64 {
	volume, err := disk.MeasureVolume(dir)
	if err != nil || volume.Capacity() == 0 {
		return max(least, wanted)
	}
	return max(least, volume.ShareAmong(reserve.Users(), wanted))
}

// Read returns a copy of the payload at a position. It uses buffer's memory if
// the record fits there.
func (l *Log) Read(position uint64, buffer []byte) ([]byte, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if err := l.checkBounds(position, l.End()); err != nil {
		return nil, err
	}
	s := l.segments[l.indexOf(position)]
	_, payload, err := s.read(position, false, buffer)
	l.noteRead(s, position, RecordBytes(len(payload)))
	return payload, err
}

// Scan visits, in order, the records in [from, to). From must be a record's position. A
// payload is valid only during its visit.
func (l *Log) Scan(from, to uint64, visit func(position uint64, payload []byte) error) error {
	buffer := make([]byte, 0, 64<<10)
	for from < to {
		position, payload, next, err := l.seek(from, buffer)
		if err == nil && payload != nil && position < to {
			err = visit(position, payload)
		}
		if err != nil {
			return err
		}
		from = next
	}
	return nil
}

func (l *Log) seek(from uint64, buffer []byte) (position uint64, payload []byte, next uint64, err error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if err := l.checkBounds(from, l.End()); err != nil {
		return 0, nil, 0, err
	}
	s := l.segments[l.indexOf(from)]
	position, payload, err = s.read(from, true, buffer)
	l.noteRead(s, position, RecordBytes(len(payload)))
	if payload == nil {
		return position, nil, position, err
	}
	// A pack's record may be shorter than it was, never longer.
	return position, payload, position + uint64(RecordBytes(len(payload))), err
}

// SegmentStart is the first position of the segment that covers a position
// inside the log.
func (l *Log) SegmentStart(position uint64) uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if i := l.indexOf(position); i >= 0 {
		return l.segments[i].base
	}
	return 0
}

func (l *Log) checkBounds(position, limit uint64) error {
	if l.closed {
		return ErrClosed
	}
	if position < l.start() || position >= limit {
		return fmt.Errorf("%w: %d, and the log runs from %d to %d", ErrOutOfBounds, position, l.start(), l.End())
	}
	return nil
}

// indexOf finds the last segment that starts at or before a position.
func (l *Log) indexOf(position uint64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > position }) - 1
}

// Extents describes the log as it is now.
func (l *Log) Extents() []Extent {
	l.mu.RLock()
	defer l.mu.RUnlock()
	extents := make([]Extent, len(l.segments))
	for i, s := range l.segments {
		extents[i] = s.extent()
	}
	return extents
}

// Sync makes durable every record appended before the call. Appends and reads
// go on meanwhile. After one failure it always fails.
func (l *Log) Sync() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.mu.RLock()
	closed, unsynced := l.closed, make(map[*segment]int64)
	for _, s := range l.segments {
		if s.synced < s.used {
			unsynced[s] = s.used
		}
	}
	l.mu.RUnlock()
	if closed {
		return ErrClosed
	}
	for s, used := range unsynced {
		if l.syncErr == nil {
			l.syncErr, s.synced = l.disk.Sync(s.path, s.mapping), used
		}
	}
	if l.syncErr == nil && len(unsynced) > 0 {
		l.syncErr = disk.SyncDir(l.dir)
	}
	return l.syncErr
}

func (l *Log) lockAll() (unlock func()) {
	l.syncing.Lock()
	l.mu.Lock()
	return func() {
		l.mu.Unlock()
		l.syncing.Unlock()
	}
}

// truncate removes the record at a position and all later ones. Extents taken
// before that reach past the position are no longer valid.
func (l *Log) truncate(position uint64) error {
	defer l.lockAll()()
	if err := l.checkBounds(position, l.End()+1); err != nil || len(l.segments) == 0 {
		return err
	}
	keep := l.indexOf(position) + 1
	last := l.segments[keep-1]
	if last.pack != nil {
		return fmt.Errorf("%w: %d is in a packed segment, which cannot be cut", ErrOutOfBounds, position)
	}
	if position < last.end() {
		if _, _, err := last.read(position, false, nil); err != nil {
			return fmt.Errorf("truncate at %d, where no sound record starts: %w", position, err)
		}
		used := last.offsetOf(position)
		if err := last.touch(func() { last.checksum = disk.Checksum(0, last.mapping[:used]) }); err != nil {
			return err
		}
		last.used, last.synced = used, min(last.synced, used)
	}
	cut := l.segments[keep:]
	l.segments = slices.Clip(l.segments[:keep])
	l.end.Store(position)
	return errors.Join(removeSegments(cut), last.resize(l.disk, l.fileBytes(last.used)))
}

func removeSegments(segments []*segment) (err error) {
	for _, s := range segments {
		err = errors.Join(err, s.unmap(), os.Remove(s.path))
	}
	return err
}

// Close unmaps the log, and does not sync it.
func (l *Log) Close() (err error) {
	defer l.lockAll()()
	for _, s := range l.segments {
		err = errors.Join(err, s.unmap())
	}
	l.segments, l.closed = nil, true
	return err
}
