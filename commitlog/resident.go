package commitlog

import (
	"encoding/binary"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	mostResidentBytes = 32 << 20
	// faultBytes is how much the system may map when one page is touched.
	faultBytes = 64 << 10
)

// residentSet estimates how much of the log the process has mapped in. Unchecked, that grows
// with the log, and counts towards the process's RSS although the kernel could reclaim it.
type residentSet struct {
	limit int64
	bytes atomic.Int64
	// lastRead is where the latest read ended.
	lastRead atomic.Uint64
}

// noteRead is note for a read, which maps the pages around it unless the last one did.
func (l *Log) noteRead(s *segment, position uint64, bytes int) {
	if last := l.resident.lastRead.Swap(position + uint64(bytes)); last/faultBytes != position/faultBytes {
		bytes += faultBytes
	}
	l.note(s, int64(bytes))
}

// note counts an access, and at the limit unmaps every page. They stay in the system's
// cache, and dirty ones stay dirty. The caller holds mu, to read or to write.
func (l *Log) note(s *segment, bytes int64) {
	if !s.touched.Load() {
		s.touched.Store(true)
	}
	if l.resident.bytes.Add(bytes) < l.resident.limit || l.resident.bytes.Swap(0) < l.resident.limit {
		return
	}
	for _, s := range l.segments {
		if s.touched.Swap(false) {
			_ = unix.Madvise(s.mapping, unix.MADV_DONTNEED) // It is only advice.
		}
	}
}

// Length is the size that the record at a position claims, unchecked, or 0 if Read would
// find none. Read takes no more memory than that.
func (l *Log) Length(position uint64) (bytes int) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.checkBounds(position, l.End()) != nil {
		return 0
	}
	s := l.segments[l.indexOf(position)]
	_ = s.touch(func() { // Read will report it.
		if found, data := s.locate(position); found == position && len(data) >= recordHeaderBytes {
			bytes = int(min(int64(binary.LittleEndian.Uint32(data[4:])), int64(len(data))))
		}
	})
	return bytes
}
