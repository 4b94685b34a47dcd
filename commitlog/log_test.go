package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/internal/disk"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, config Config) *Log {
	t.Helper()
	l, err := Open(config)
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

func appendTo(t testing.TB, l *Log, payload string) uint64 {
	t.Helper()
	position, err := l.Append([]byte(payload))
	must(t, err)
	return position
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// One workload gives the same positions and payloads whatever the segment size,
// through restarts and cuts.
func TestAgainstAList(t *testing.T) {
	type record struct {
		position uint64
		payload  []byte
	}
	for _, segmentBytes := range []int64{1, 100, 1000, 1 << 20} {
		random := rand.New(rand.NewPCG(7, 7))
		config := Config{Dir: t.TempDir(), SegmentBytes: segmentBytes}
		l := open(t, config)
		var records []record
		var end uint64
		for range 500 {
			switch roll := random.IntN(100); {
			case roll < 80 || len(records) == 0:
				payload := bytes.Repeat([]byte{byte(roll)}, random.IntN(300))
				if position, err := l.Append(payload); err != nil || position != end {
					t.Fatalf("append gave %d, %v; want %d", position, err, end)
				}
				records, end = append(records, record{end, payload}), end+uint64(RecordBytes(len(payload)))
			case roll < 87:
				keep := max(0, len(records)-1-random.IntN(5))
				records, end = records[:keep], records[keep].position
				must(t, l.truncate(end))
			default:
				config.Synced = l.Extents()
				must(t, l.Sync())
				appendTo(t, l, string(make([]byte, 200))) // Never synced, so it must not come back.
				must(t, l.Close())
				l = open(t, config)
			}
			if l.End() != end {
				t.Fatalf("the log ends at %d, want %d", l.End(), end)
			}
			for _, r := range records {
				if payload, err := l.Read(r.position, nil); err != nil || !bytes.Equal(payload, r.payload) {
					t.Fatalf("position %d holds %v, %v", r.position, payload, err)
				}
			}
		}
		files, _ := os.ReadDir(config.Dir)
		if len(files) != len(l.Extents()) {
			t.Fatalf("%d files hold %d segments", len(files), len(l.Extents()))
		}
		for _, extent := range l.Extents() {
			content, err := os.ReadFile(filepath.Join(config.Dir, extent.Name))
			must(t, err)
			if disk.Checksum(0, content[:extent.Length]) != extent.Checksum || len(bytes.Trim(content[extent.Length:], "\x00")) > 0 {
				t.Fatalf("%s does not match its extent, or has bytes past it", extent.Name)
			}
		}
	}
}

func TestReadOutOfBounds(t *testing.T) {
	config := Config{Dir: t.TempDir(), SegmentBytes: 1}
	l := open(t, config)
	_, err := l.Read(0, nil)
	wantError(t, err, ErrOutOfBounds)
	first, second := appendTo(t, l, "first"), appendTo(t, l, "second")
	config.Synced = l.Extents()[1:]
	must(t, errors.Join(l.Sync(), l.Close()))
	l = open(t, config)
	for _, position := range []uint64{first, second - 1, l.End(), 1 << 63} {
		_, err := l.Read(position, nil)
		wantError(t, err, ErrOutOfBounds)
	}
	for position := second + 1; position < l.End(); position++ {
		_, err := l.Read(position, nil)
		wantError(t, err, ErrCorrupt)
		wantError(t, l.truncate(position), ErrCorrupt)
	}
	wantError(t, l.truncate(l.End()+1), ErrOutOfBounds)
	must(t, l.Close())
	_, err = l.Read(second, nil)
	wantError(t, err, ErrClosed)
	_, err = l.Append(nil)
	wantError(t, err, ErrClosed)
}

func TestNoDamagedRecordIsServed(t *testing.T) {
	l := open(t, Config{Dir: t.TempDir(), SegmentBytes: 1 << 20})
	first, second := appendTo(t, l, "the same"), appendTo(t, l, "size too")
	s := l.segments[0]
	record := s.mapping[s.offsetOf(first):s.offsetOf(second)]
	for bit := range 8 * len(record) {
		record[bit/8] ^= 1 << (bit % 8)
		_, err := l.Read(first, nil)
		wantError(t, err, ErrCorrupt)
		record[bit/8] ^= 1 << (bit % 8)
	}
	copy(s.mapping[s.offsetOf(second):], record)
	_, err := l.Read(second, nil)
	wantError(t, err, ErrCorrupt)

	// A file cut short from outside would otherwise end the process with SIGBUS.
	must(t, os.Truncate(s.path, 0))
	_, err = l.Read(first, nil)
	wantError(t, err, ErrCorrupt)
	_, err = l.Append([]byte("more"))
	wantError(t, err, ErrCorrupt)
}

func TestOpenRefusesWhatWasSyncedAndIsWrong(t *testing.T) {
	overwrite := func(offset int64, value byte) func(string, *Config) error {
		return func(path string, _ *Config) error { return disk.WriteAtDurable(path, offset, []byte{value}) }
	}
	for name, test := range map[string]struct {
		harm func(path string, config *Config) error
		want error
	}{
		"missing": {func(path string, _ *Config) error { return os.Remove(path) }, ErrCorrupt},
		"short":   {func(path string, c *Config) error { return os.Truncate(path, c.Synced[0].Length-1) }, ErrCorrupt},
		"gap":     {func(_ string, c *Config) error { c.Synced[1] = c.Synced[2]; return nil }, ErrCorrupt},
		"name":    {func(_ string, c *Config) error { c.Synced[0].Name = "../0.seg"; return nil }, ErrCorrupt},
		"magic":   {overwrite(0, 'X'), ErrCorrupt},
		"base":    {overwrite(8, 1), ErrCorrupt},
		"newer":   {overwrite(4, segmentVersion+1), ErrNewerFormat},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config{Dir: t.TempDir(), SegmentBytes: 1}
			l := open(t, config)
			for range 3 {
				appendTo(t, l, "a record")
			}
			config.Synced = l.Extents()
			must(t, errors.Join(l.Sync(), l.Close(), test.harm(filepath.Join(config.Dir, segmentName(0)), &config)))
			before, _ := os.ReadDir(config.Dir)
			_, err := Open(config)
			wantError(t, err, test.want)
			if after, _ := os.ReadDir(config.Dir); len(after) != len(before) {
				t.Fatalf("a refused log went from %d files to %d", len(before), len(after))
			}
		})
	}
}

type faultyDisk struct {
	SystemDisk
	allocateErr, syncErr error
	synced               []string
}

func (d *faultyDisk) Allocate(file *os.File, size int64) error {
	if d.allocateErr != nil {
		return d.allocateErr
	}
	return d.SystemDisk.Allocate(file, size)
}

func (d *faultyDisk) Sync(path string, mapping []byte) error {
	d.synced = append(d.synced, path)
	return errors.Join(d.syncErr, d.SystemDisk.Sync(path, mapping))
}

func TestSegmentsArePreallocatedAndAFullDiskAddsNothing(t *testing.T) {
	disk := &faultyDisk{}
	l := open(t, Config{Dir: t.TempDir(), SegmentBytes: 1 << 20, Disk: disk})
	appendTo(t, l, "small")
	info, err := os.Stat(l.segments[0].path)
	must(t, err)
	if blocks := info.Sys().(*syscall.Stat_t).Blocks; blocks*512 < 1<<20 {
		t.Fatalf("a segment of 1 MiB has %d blocks", blocks)
	}
	end, large := l.End(), string(make([]byte, 1<<20))
	disk.allocateErr = syscall.ENOSPC
	_, err = l.Append([]byte(large))
	wantError(t, err, syscall.ENOSPC)
	disk.allocateErr = nil
	if position := appendTo(t, l, large); position != end {
		t.Fatalf("the next record is at %d, want %d", position, end)
	}
}

func TestSyncCoversWhatChangedAndIsNeverRetried(t *testing.T) {
	disk := &faultyDisk{}
	l := open(t, Config{Dir: t.TempDir(), SegmentBytes: 1, Disk: disk})
	for _, records := range []int{3, 1, 0} {
		disk.synced = nil
		for range records {
			appendTo(t, l, "a segment each")
		}
		must(t, l.Sync())
		if len(disk.synced) != records {
			t.Fatalf("%d new segments, and synced %v", records, disk.synced)
		}
	}
	appendTo(t, l, "lost")
	disk.syncErr = syscall.EIO
	wantError(t, l.Sync(), syscall.EIO)
	disk.syncErr = nil
	wantError(t, l.Sync(), syscall.EIO)
}

func TestReadersAndSyncRunBesideTheWriter(t *testing.T) {
	l := open(t, Config{Dir: t.TempDir(), SegmentBytes: 4096})
	payloadAt := func(position uint64) string { return fmt.Sprintf("%031d", position) }
	size := uint64(RecordBytes(len(payloadAt(0))))
	done := make(chan struct{})
	var group sync.WaitGroup
	repeat := func(step func() error) {
		group.Go(func() {
			for err := error(nil); err == nil; {
				select {
				case <-done:
					return
				default:
				}
				if err = step(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	repeat(l.Sync)
	repeat(func() error {
		position := rand.Uint64N(l.End()/size+1) * size
		payload, err := l.Read(position, nil)
		if errors.Is(err, ErrOutOfBounds) || string(payload) == payloadAt(position) {
			return nil
		}
		return fmt.Errorf("position %d holds %q: %w", position, payload, err)
	})
	for i := range 3000 {
		appendTo(t, l, payloadAt(l.End()))
		if i%300 == 299 {
			must(t, l.truncate(l.End()-150*size))
		}
	}
	close(done)
	group.Wait()
}

func FuzzDecodeRecord(f *testing.F) {
	sound := make([]byte, RecordBytes(5))
	encodeRecord(sound, 40, []byte("hello"))
	f.Add(sound, uint64(40))
	f.Add(sound[:10], uint64(40))
	f.Fuzz(func(t *testing.T, data []byte, position uint64) {
		payload, err := decodeRecord(data, position, nil)
		if err != nil {
			return
		}
		again := make([]byte, RecordBytes(len(payload)))
		if encodeRecord(again, position, payload); !bytes.HasPrefix(data, again) {
			t.Fatalf("%x decoded to %x, which encodes to %x", data, payload, again)
		}
	})
}
