package commitlog

import "encoding/binary"

// Header is what a record claims of itself, unchecked.
type Header struct {
	// Length is the payload's. Read takes no more memory than a record of that length.
	Length int
	// Checksum is the same on every replica that has the same record at the position.
	Checksum uint32
}

// Header returns the header at a position, or the zero one if Read would find no record.
func (l *Log) Header(position uint64) (header Header) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.checkBounds(position, l.End()) != nil {
		return header
	}
	s := l.segments[l.indexOf(position)]
	_ = s.touch(func() { // Read will report it.
		if found, data := s.locate(position); found == position && len(data) >= recordHeaderBytes {
			header = Header{int(min(int64(binary.LittleEndian.Uint32(data[4:])), int64(len(data)))), binary.LittleEndian.Uint32(data)}
		}
	})
	l.noteRead(s, position, recordHeaderBytes)
	return header
}

// Holds reports whether the record that was appended at a position has not been dropped. It
// reads no record.
func (l *Log) Holds(position uint64) (held bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.checkBounds(position, l.End()) != nil {
		return false
	}
	s := l.segments[l.indexOf(position)]
	if held = true; s.pack != nil {
		_ = s.touch(func() { // Read will report it.
			found, _ := s.seekPacked(position)
			held = found == position
		})
		l.noteRead(s, position, 0)
	}
	return held
}

// BytesBetween is at least the size of the records between two positions, and at most that of the
// files that hold them.
func (l *Log) BytesBetween(from, to uint64) (bytes int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, s := range l.segments[max(l.indexOf(from), 0):] {
		if s.base >= to {
			break
		}
		if start, end := max(from, s.base), min(to, s.end()); start < end {
			bytes += min(s.used, int64(end-start))
		}
	}
	return bytes
}
