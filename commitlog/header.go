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
