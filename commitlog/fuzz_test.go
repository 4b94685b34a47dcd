package commitlog

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// A checksum keeps random bytes from reaching far into the decoder, so this
// starts from an intact record.
func FuzzDamagedRecord(f *testing.F) {
	for at := range uint16(recordHeaderBytes + 2) {
		f.Add([]byte("payload"), uint64(at)<<30, at, byte(0x80))
	}
	f.Add([]byte{}, uint64(0), uint16(4), byte(1))
	f.Fuzz(func(t *testing.T, payload []byte, position uint64, at uint16, flip byte) {
		size := RecordBytes(len(payload))
		data := make([]byte, size+16)
		encodeRecord(data[:size], position, payload)
		if got, err := decodeRecord(data, position, nil); err != nil || !bytes.Equal(got, payload) {
			t.Fatalf("%q came back as %q, %v", payload, got, err)
		}
		_, err := decodeRecord(data[:int(at)%size], position, nil)
		wantError(t, err, ErrCorrupt)
		_, err = decodeRecord(data, position^1<<(at%64), nil)
		wantError(t, err, ErrCorrupt)
		data[int(at)%size] ^= max(flip, 1)
		_, err = decodeRecord(data, position, nil)
		wantError(t, err, ErrCorrupt)
	})
}

// Whatever follows a pack's header, reading it ends, and gives only records that
// were written, each at its own position.
func FuzzPack(f *testing.F) {
	dir, records := f.TempDir(), make(map[uint64]string)
	l := open(f, Config{Dir: dir, SegmentBytes: 64})
	for _, payload := range []string{"first", "dropped", "third", "the fourth", "fifth", "one that starts a new segment"} {
		records[appendTo(f, l, payload)] = payload
	}
	extent, err := l.Pack(0, l.SegmentStart(l.End()-1), func(_ uint64, payload []byte) ([]byte, error) {
		if string(payload) == "dropped" {
			return nil, nil
		}
		return payload, nil
	})
	must(f, err)
	file, err := os.ReadFile(filepath.Join(dir, extent.Name))
	must(f, err)
	header, sound := file[:segmentHeaderBytes], file[segmentHeaderBytes:]
	f.Add(sound)
	for at := range sound {
		damaged := slices.Clone(sound)
		damaged[at] ^= 0x41
		f.Add(damaged)
		f.Add(sound[:at])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		dir, extent := t.TempDir(), extent
		extent.Length = int64(len(header) + len(body))
		must(t, os.WriteFile(filepath.Join(dir, extent.Name), slices.Concat(header, body), 0o600))
		s, err := openSegment(device{Disk: SystemDisk{}}, dir, extent)
		if err != nil {
			wantError(t, err, ErrCorrupt)
			return
		}
		defer func() { must(t, s.unmap()) }()
		seen := make(map[uint64]bool)
		for position := range min(s.end(), extent.End) {
			for _, seek := range []bool{false, true} {
				switch found, payload, err := s.read(position, seek, nil); {
				case errors.Is(err, ErrCorrupt), errors.Is(err, ErrRemoved) && !seek:
				case err != nil, found < position, !seek && found != position:
					t.Fatalf("position %d led to %d, %v", position, found, err)
				case payload != nil && string(payload) != records[found]:
					t.Fatalf("position %d reads as %q, which was never written there", found, payload)
				case payload != nil:
					seen[found] = true
				}
			}
		}
		if bytes.Equal(body, sound) && len(seen) != len(records)-2 {
			t.Fatalf("a sound pack gave the records at %v", seen)
		}
	})
}
