package commitlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/edsrzf/mmap-go"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	segmentMagic       = "FLOG"
	segmentVersion     = 1
	segmentHeaderBytes = 16
)

// Disk is the part of the file system that can run out or fail. Tests replace it.
type Disk interface {
	// Allocate grows a file to size with real blocks.
	Allocate(file *os.File, size int64) error
	// Sync makes a file durable, with what was stored through its mapping.
	Sync(path string, mapping []byte) error
}

// SystemDisk is the real Disk.
type SystemDisk struct{}

// Allocate implements Disk.
func (SystemDisk) Allocate(file *os.File, size int64) error { return disk.Allocate(file, size) }

// Sync implements Disk.
func (SystemDisk) Sync(path string, mapping []byte) error {
	// The Raft log's fsyncs wait for what the disk has queued, so it is given a step at a time.
	const stepBytes = 256 << 10
	for step := range slices.Chunk(mapping, stepBytes) {
		if err := mmap.MMap(step).Flush(); err != nil {
			return fmt.Errorf("flush %s: %w", path, err)
		}
	}
	return disk.SyncFile(path)
}

// device is a Disk, with the reserve that its writes draw on.
type device struct {
	Disk
	reserve *disk.Reserve
}

// A segment holds no file descriptor, only its mapping, so a large log needs
// no raised limit.
type segment struct {
	path    string
	base    uint64
	mapping mmap.MMap
	// These three count the header too.
	used, synced int64
	checksum     uint32
	// pack is set once the segment has been rewritten, and then it never changes.
	pack *pack
	// touched is set while some of its pages may be mapped in.
	touched atomic.Bool
}

func segmentName(base uint64) string { return fmt.Sprintf("%020d.seg", base) }

func baseOf(name string) (base uint64, ok bool) {
	const digits = 20
	base, err := strconv.ParseUint(name[:min(digits, len(name))], 10, 64)
	return base, err == nil
}

func segmentHeader(magic string, base uint64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32([]byte(magic), segmentVersion), base)
}

func (s *segment) end() uint64 {
	if s.pack != nil {
		return s.pack.end
	}
	return s.base + uint64(s.used-segmentHeaderBytes)
}

func (s *segment) extent() Extent {
	return Extent{Name: filepath.Base(s.path), Length: s.used, Checksum: s.checksum, Start: s.base, End: s.end(), Packed: s.pack != nil}
}

// read returns the record at a position, or if it seeks, the first one from
// there. It gives the segment's end, and no payload, if there is none.
func (s *segment) read(position uint64, seek bool, buffer []byte) (found uint64, payload []byte, err error) {
	if fault := s.touch(func() {
		var data []byte
		if found, data = s.locate(position); found != position && !seek {
			err = fmt.Errorf("%w: position %d", ErrRemoved, position)
		} else if found != s.end() {
			payload, err = decodeRecord(data, found, buffer)
		}
	}); fault != nil {
		return 0, nil, fault
	}
	return found, payload, err
}

// locate returns the first record from a position, and all that follows it. The caller is inside touch.
func (s *segment) locate(position uint64) (found uint64, data []byte) {
	if s.pack != nil {
		return s.seekPacked(position)
	}
	return position, s.mapping[s.offsetOf(position):s.used]
}

func (s *segment) offsetOf(position uint64) int64 {
	return int64(position-s.base) + segmentHeaderBytes
}

func createSegment(device device, dir string, base uint64, size int64) (*segment, error) {
	s := &segment{path: filepath.Join(dir, segmentName(base)), base: base}
	header := segmentHeader(segmentMagic, base)
	s.used, s.checksum = segmentHeaderBytes, disk.Checksum(0, header)
	err := device.reserve.WithRoom(func() error { return os.WriteFile(s.path, header, disk.FileMode) })
	if err == nil {
		err = s.resize(device, size)
	}
	if err != nil {
		_ = os.Remove(s.path) // Open removes it if this fails too.
		return nil, err
	}
	return s, nil
}

func openSegment(device device, dir string, extent Extent) (*segment, error) {
	base, numbered := baseOf(extent.Name)
	packed := extent.Name == packName(base, extent.Checksum)
	if !numbered || !packed && extent.Name != segmentName(base) || extent.Length < segmentHeaderBytes {
		return nil, fmt.Errorf("%w: %q of %d bytes is not a segment", ErrCorrupt, extent.Name, extent.Length)
	}
	s := &segment{
		path: filepath.Join(dir, extent.Name), base: base,
		used: extent.Length, synced: extent.Length, checksum: extent.Checksum,
	}
	magic := segmentMagic
	if packed {
		magic = packMagic
	}
	if err := s.checkFile(magic); err != nil {
		return nil, err
	}
	err := s.resize(device, s.used)
	if err == nil && packed {
		err = s.loadPack()
	}
	if err != nil {
		return nil, errors.Join(err, s.unmap())
	}
	return s, nil
}

// checkFile runs before anything is cut, so a file that is refused stays whole.
func (s *segment) checkFile(magic string) (err error) {
	file, err := os.Open(s.path)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	var header [segmentHeaderBytes]byte
	if _, err := file.ReadAt(header[:1], s.used-1); err != nil {
		return fmt.Errorf("%w: %s lacks some of its %d synced bytes: %w", ErrCorrupt, s.path, s.used, err)
	}
	if _, err := file.ReadAt(header[:], 0); err != nil {
		return err
	}
	version := binary.LittleEndian.Uint32(header[4:])
	switch {
	case string(header[:4]) != magic || version == 0 || binary.LittleEndian.Uint64(header[8:]) != s.base:
		return fmt.Errorf("%w: %s has a wrong header", ErrCorrupt, s.path)
	case version > segmentVersion:
		return fmt.Errorf("%w: %s has version %d, and this program reads %d; run a newer Ferry",
			ErrNewerFormat, s.path, version, segmentVersion)
	}
	return nil
}

// resize cuts the file to its used bytes, grows it with zeros to size, and maps it.
func (s *segment) resize(device device, size int64) (err error) {
	file, err := os.OpenFile(s.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := file.Truncate(s.used); err != nil {
		return err
	}
	if size > s.used {
		if err := device.reserve.WithRoom(func() error { return device.Allocate(file, size) }); err != nil {
			return errors.Join(err, s.remap(file, s.used))
		}
	}
	return s.remap(file, size)
}

func (s *segment) remap(file *os.File, size int64) error {
	mapping, err := mmap.MapRegion(file, int(size), mmap.RDWR, 0, 0)
	if err != nil {
		return fmt.Errorf("map %s: %w", s.path, err)
	}
	err = s.unmap()
	s.mapping = mapping
	return err
}

func (s *segment) unmap() error {
	if s.mapping == nil {
		return nil
	}
	return s.mapping.Unmap()
}

// touch runs an access to the mapping. A bad sector, or a file cut short from
// outside, raises SIGBUS there, which it turns into an error.
func (s *segment) touch(access func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("%w: the system could not reach a page of %s", ErrCorrupt, s.path)
		default:
			panic(cause)
		}
	}()
	access()
	return nil
}
