package keyindex

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sort"
	"sync/atomic"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
)

const (
	runMagic      = "FKEY"
	runVersion    = 1
	headerBytes   = 1024
	entryBytes    = 16
	blockEntries  = 255
	checksumBytes = 4
	blockBytes    = blockEntries*entryBytes + checksumBytes
	maxSamples    = 80
)

// span is the positions from From, inclusive, to To.
type span struct{ From, To uint64 }

func (s span) fileName() string { return fmt.Sprintf("%020d-%020d.run", s.From, s.To) }

func (s span) overlaps(other span) bool { return s.From < other.To && other.From < s.To }

type sample struct {
	Position uint64
	Checksum uint32
}

// header is laid out as in the file.
type header struct {
	Magic       [4]byte
	Version     uint32
	Span        span
	Count       int64
	Salt        uint32
	SampleCount uint32
	Samples     [maxSamples]sample
}

func (h *header) samples() []sample { return h.Samples[:h.SampleCount] }
func (h *header) blocks() int64     { return (h.Count + blockEntries - 1) / blockEntries }

func fileBytes(entries int64) int64 {
	return headerBytes + entries*entryBytes + (entries+blockEntries-1)/blockEntries*checksumBytes
}

// run is an open file of the index, which never changes.
type run struct {
	header
	file *os.File
	// users counts the index, while it lists the run, and each search and merge that reads it.
	users atomic.Int32
	// measured is cleared when compaction may have dropped some of its records.
	measured atomic.Bool
}

func (r *run) acquire() { r.users.Add(1) }

func (r *run) release() {
	if r.users.Add(-1) == 0 {
		_ = r.file.Close() // Its checksums would show a lost write.
	}
}

// damage is a failure to read a run, which is then dropped.
type damage struct {
	run   *run
	cause error
}

func (d *damage) Error() string { return fmt.Sprintf("read %s: %v", d.run.Span.fileName(), d.cause) }

var errChecksum = errors.New("it fails its checksum")

// openRun refuses a file that is not a whole run of this log.
func openRun(path string, log *commitlog.Log) (*run, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &run{file: file}
	r.acquire()
	if err := r.load(log); err != nil {
		r.release()
		return nil, err
	}
	return r, nil
}

func (r *run) load(log *commitlog.Log) error {
	data, err := r.readChecked(make([]byte, headerBytes), 0, 0)
	if err == nil {
		_, err = binary.Decode(data, binary.LittleEndian, &r.header)
	}
	info, statErr := r.file.Stat()
	switch {
	case err != nil || statErr != nil:
		return errors.Join(err, statErr)
	case string(r.Magic[:]) != runMagic || r.Version != runVersion || r.SampleCount > maxSamples:
		return errors.New("it has another format")
	case info.Size() != fileBytes(r.Count) || filepath.Base(r.file.Name()) != r.Span.fileName():
		return errors.New("its size or name is wrong")
	case r.Span.To > log.End() || !r.isOf(log):
		return errOtherLog
	}
	return nil
}

var errOtherLog = errors.New("the commit log has other records")

// isOf allows for some changed records, since compaction shortens a dead one to a stub.
func (r *run) isOf(log *commitlog.Log) bool {
	const enough = 8
	var same, changed int
	for _, s := range r.samples() {
		if now := log.Header(s.Position); now.Checksum == s.Checksum {
			same++
		} else if log.Holds(s.Position) {
			changed++
		}
		if same+changed == enough {
			break
		}
	}
	return same >= changed
}

// isStale reports whether compaction has dropped about a quarter of the run's records, or more.
func (r *run) isStale(log *commitlog.Log) bool {
	dropped := 0
	for _, s := range r.samples() {
		if !log.Holds(s.Position) {
			dropped++
		}
	}
	return 4*dropped > len(r.samples())
}

// readChecked fills a buffer from an offset, and returns it without the checksum at its end.
func (r *run) readChecked(buffer []byte, offset int64, seed uint32) ([]byte, error) {
	if _, err := r.file.ReadAt(buffer, offset); err != nil {
		return nil, err
	}
	data := buffer[:len(buffer)-checksumBytes]
	if disk.Checksum(seed, data) != binary.LittleEndian.Uint32(buffer[len(data):]) {
		return nil, errChecksum
	}
	return data, nil
}

// block is some entries, as in the file.
type block []byte

func (b block) len() int { return len(b) / entryBytes }

func (b block) at(i int) Entry {
	return Entry{binary.LittleEndian.Uint64(b[i*entryBytes:]), binary.LittleEndian.Uint64(b[i*entryBytes+8:])}
}

// cursor reads a run's entries in order. Once it is done, err says whether that was early.
type cursor struct {
	run    *run
	buffer [blockBytes]byte
	// rest is what is left of the block before the one numbered following.
	rest      block
	following int64
	err       error
}

func (c *cursor) load(number int64) bool {
	size := min(c.run.Count-number*blockEntries, blockEntries)*entryBytes + checksumBytes
	data, err := c.run.readChecked(c.buffer[:size], headerBytes+number*blockBytes, c.run.Salt+uint32(number))
	if c.rest, c.following = data, number+1; err != nil {
		c.err = &damage{c.run, err}
	}
	return err == nil
}

func (c *cursor) next() (entry Entry, ok bool) {
	if len(c.rest) == 0 && (c.err != nil || c.following >= c.run.blocks() || !c.load(c.following)) {
		return entry, false
	}
	entry, c.rest = c.rest.at(0), c.rest[entryBytes:]
	return entry, true
}

// seek moves to the first entry of a run that is not before target. It guesses the block from the
// hash, and bisects at every third step, since a common key makes guesses poor.
func (c *cursor) seek(r *run, target Entry) {
	c.run, c.err = r, nil
	low, high, lowHash, highHash := int64(0), r.blocks(), uint64(0), uint64(1<<hashBits)
	for step := 1; low < high; step++ {
		share := 0.5
		if step%3 != 0 && lowHash < highHash {
			share = float64(target.hash()-lowHash) / float64(highHash-lowHash)
		}
		number := min(low+int64(share*float64(high-low)), high-1)
		if !c.load(number) {
			return
		}
		switch before := sort.Search(c.rest.len(), func(i int) bool { return compare(c.rest.at(i), target) >= 0 }); before {
		case 0:
			high, highHash = number, c.rest.at(0).hash()
		case c.rest.len():
			low, lowHash = number+1, c.rest.at(before-1).hash()
		default:
			c.rest = c.rest[before*entryBytes:]
			return
		}
	}
	c.rest, c.following = nil, low
}
