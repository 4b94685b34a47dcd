package commitlog

import (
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
	budget       int64
	logs         func() int64
	limit, bytes atomic.Int64
	// counted has, plus one, the numbers of some blocks of faultBytes that bytes includes.
	counted [mostResidentBytes / faultBytes]atomic.Uint64
}

func (r *residentSet) setLimit() {
	part := r.budget
	if r.logs != nil {
		part /= r.logs()
	}
	r.limit.Store(min(part, mostResidentBytes))
}

// noteRead is note for a read, which maps the pages around it unless an earlier one did.
func (l *Log) noteRead(s *segment, position uint64, bytes int) {
	for block := position / faultBytes; block <= (position+uint64(bytes))/faultBytes; block++ {
		if slot := &l.resident.counted[block%uint64(len(l.resident.counted))]; slot.Load() != block+1 || !s.touched.Load() {
			slot.Store(block + 1)
			l.note(s, faultBytes)
		}
	}
}

// note counts an access, and at the limit unmaps every page. They stay in the system's
// cache, and dirty ones stay dirty. The caller holds mu, to read or to write.
func (l *Log) note(s *segment, bytes int64) {
	if !s.touched.Load() {
		s.touched.Store(true)
	}
	if limit := l.resident.limit.Load(); l.resident.bytes.Add(bytes) < limit || l.resident.bytes.Swap(0) < limit {
		return
	}
	l.resident.setLimit()
	for i := range l.resident.counted {
		l.resident.counted[i].Store(0)
	}
	for _, s := range l.segments {
		if s.touched.Swap(false) {
			_ = unix.Madvise(s.mapping, unix.MADV_DONTNEED) // It is only advice.
		}
	}
}
