package commitlog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	packMagic       = "FPAK"
	packSuffix      = ".pack"
	packHeaderBytes = 24
	packSlotBytes   = 12
	packFooterBytes = 4
	packingName     = "packing.tmp"
)

// PackedBytes is the room that a payload of this size takes in a pack.
func PackedBytes(payloadBytes int) int { return RecordBytes(payloadBytes) + packSlotBytes }

func packName(base uint64, checksum uint32) string {
	return fmt.Sprintf("%020d-%08x%s", base, checksum, packSuffix)
}

// pack is what a packed segment has beside its records.
type pack struct {
	end     uint64
	records int
	// tableAt is where its position table starts in the file.
	tableAt int64
}

func (s *segment) loadPack() error {
	p := &pack{}
	if s.used >= packHeaderBytes+packFooterBytes {
		if err := s.touch(func() {
			p.end = binary.LittleEndian.Uint64(s.mapping[segmentHeaderBytes:])
			p.records = int(binary.LittleEndian.Uint32(s.mapping[s.used-packFooterBytes:]))
		}); err != nil {
			return err
		}
	}
	p.tableAt = s.used - packFooterBytes - int64(p.records)*packSlotBytes
	if p.tableAt < packHeaderBytes || p.end < s.base {
		return fmt.Errorf("%w: %s has no sound position table", ErrCorrupt, s.path)
	}
	s.pack = p
	return nil
}

// seekPacked finds a pack's first record at or after a position. It returns the
// pack's end if there is none. The caller is inside touch.
func (s *segment) seekPacked(position uint64) (found uint64, data []byte) {
	slot := func(i int) []byte { return s.mapping[s.pack.tableAt+int64(i)*packSlotBytes:] }
	i := sort.Search(s.pack.records, func(i int) bool { return binary.LittleEndian.Uint64(slot(i)) >= position })
	if i == s.pack.records {
		return s.pack.end, nil
	}
	offset := min(int64(binary.LittleEndian.Uint32(slot(i)[8:])), s.pack.tableAt)
	return binary.LittleEndian.Uint64(slot(i)), s.mapping[offset:s.pack.tableAt]
}

// Pack replaces the whole segments from start to end, which must not include
// the newest, with one that holds only what keep returns: a payload that is
// no longer than it was, or nil to drop the record. Records keep their positions.
// Appends and reads go on meanwhile, but nothing else that removes segments may.
//
// The pack is durable at once. The old files stay until Sweep, since stored
// Extents may name them. A failure changes nothing.
func (l *Log) Pack(start, end uint64, keep func(position uint64, payload []byte) ([]byte, error)) (Extent, error) {
	l.mu.RLock()
	first, after := l.indexOf(start), l.indexOf(end)
	whole := first >= 0 && first < after && l.segments[first].base == start && l.segments[after].base == end
	var sources []Extent
	for i := first; whole && i < after; i++ {
		sources = append(sources, l.segments[i].extent())
	}
	l.mu.RUnlock()
	if !whole {
		return Extent{}, fmt.Errorf("%w: %d to %d is not a run of full segments", ErrOutOfBounds, start, end)
	}
	temporary := filepath.Join(l.dir, packingName)
	extent, err := l.writePack(temporary, start, end, keep)
	if err == nil {
		err = l.checkTables(sources)
	}
	if err == nil {
		err = errors.Join(os.Rename(temporary, filepath.Join(l.dir, extent.Name)), disk.SyncDir(l.dir))
	}
	var packed *segment
	if err == nil {
		packed, err = openSegment(l.disk, l.dir, extent)
	}
	if err != nil {
		_ = os.Remove(temporary) // Sweep removes it if this fails too.
		return Extent{}, fmt.Errorf("pack the commit log from %d to %d: %w", start, end, err)
	}

	defer l.lockAll()()
	if l.closed {
		return Extent{}, errors.Join(ErrClosed, packed.unmap())
	}
	for _, s := range l.segments[first:after] {
		err = errors.Join(err, s.unmap())
	}
	l.segments = slices.Replace(l.segments, first, after, packed)
	return packed.extent(), err
}

// checkTables covers what no record's checksum does. A wrong slot hides a record
// from a scan, and the new pack would be whole without it.
func (l *Log) checkTables(sources []Extent) error {
	for _, source := range sources {
		if !source.Packed {
			continue
		}
		if err := disk.CheckPrefix(filepath.Join(l.dir, source.Name), source.Length, source.Checksum); disk.IsDamage(err) {
			return fmt.Errorf("%w: %w", ErrCorrupt, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) writePack(path string, start, end uint64, keep func(uint64, []byte) ([]byte, error)) (_ Extent, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, disk.FileMode)
	if err != nil {
		return Extent{}, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	buffered := bufio.NewWriterSize(disk.SpareWriter{File: file, Reserve: l.disk.reserve}, 256<<10)
	out := &summingWriter{to: buffered}
	out.write(binary.LittleEndian.AppendUint64(segmentHeader(packMagic, start), end))

	var table, record []byte
	err = l.Scan(start, end, func(position uint64, payload []byte) error {
		kept, err := keep(position, payload)
		if kept == nil || err != nil {
			return err
		}
		if len(kept) > len(payload) || out.length > math.MaxUint32 {
			return fmt.Errorf("the record at position %d has grown, or the pack is over 4 GiB", position)
		}
		table = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(table, position), uint32(out.length))
		record = slices.Grow(record[:0], RecordBytes(len(kept)))[:RecordBytes(len(kept))]
		encodeRecord(record, position, kept)
		out.write(record)
		return nil
	})
	if err != nil {
		return Extent{}, err
	}
	out.write(binary.LittleEndian.AppendUint32(table, uint32(len(table)/packSlotBytes)))
	if err := buffered.Flush(); err != nil {
		return Extent{}, err
	}
	return Extent{Name: packName(start, out.checksum), Length: out.length, Checksum: out.checksum}, file.Sync()
}

type summingWriter struct {
	to       io.Writer
	length   int64
	checksum uint32
}

func (w *summingWriter) write(data []byte) {
	_, _ = w.to.Write(data) // A bufio.Writer reports it at Flush.
	w.length, w.checksum = w.length+int64(len(data)), disk.Checksum(w.checksum, data)
}

// Sweep deletes the files that the log no longer uses, except those that spare picks.
func (l *Log) Sweep(spare func(name string) bool) error {
	// Listed first, so that a segment which starts meanwhile is safe.
	entries, err := os.ReadDir(l.dir)
	l.mu.RLock()
	closed, used := l.closed, make(map[string]bool, len(l.segments))
	for _, s := range l.segments {
		used[s.path] = true
	}
	l.mu.RUnlock()
	if closed {
		return ErrClosed
	}
	for _, entry := range entries {
		if path := filepath.Join(l.dir, entry.Name()); !used[path] && !spare(entry.Name()) {
			if removeErr := os.Remove(path); !errors.Is(removeErr, os.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
		}
	}
	return err
}
