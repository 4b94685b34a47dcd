package commitlog

import (
	"encoding/binary"
	"errors"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/disk"
)

// Skip leaves some positions unused for good: they read as dropped, and the next
// record comes after them. Nothing may run beside it. After a failure the log must
// be closed; Open with the earlier Extents undoes what was done.
func (l *Log) Skip(positions uint64) error {
	start := l.End()
	gap, err := l.createEmptyPack(start, start+positions)
	if err != nil {
		return err
	}
	defer l.lockAll()()
	// An empty segment would start where the gap does.
	if last := len(l.segments) - 1; last >= 0 && l.segments[last].base == start {
		err = l.segments[last].unmap()
		l.segments = l.segments[:last]
	}
	l.segments = append(l.segments, gap)
	l.end.Store(gap.end())
	// The newest segment is never a pack.
	next, createErr := createSegment(l.disk, l.dir, gap.end(), segmentHeaderBytes)
	if createErr == nil {
		l.segments = append(l.segments, next)
	}
	return errors.Join(err, createErr)
}

func (l *Log) createEmptyPack(start, end uint64) (*segment, error) {
	content := binary.LittleEndian.AppendUint64(segmentHeader(packMagic, start), end)
	content = append(content, make([]byte, packFooterBytes)...)
	extent := Extent{Length: int64(len(content)), Checksum: disk.Checksum(0, content)}
	extent.Name = packName(start, extent.Checksum)
	if err := l.disk.reserve.WriteFileAtomic(filepath.Join(l.dir, extent.Name), content); err != nil {
		return nil, err
	}
	return openSegment(l.disk, l.dir, extent)
}
