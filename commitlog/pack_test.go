package commitlog

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func filled(t *testing.T) (*Log, Config, map[uint64]string) {
	config := Config{Dir: t.TempDir(), SegmentBytes: 200}
	l, records := open(t, config), make(map[uint64]string)
	for i := range 50 {
		payload := fmt.Sprintf("record %02d of fifty", i)
		records[appendTo(t, l, payload)] = payload
	}
	config.Synced = l.Extents()
	must(t, l.Sync())
	return l, config, records
}

func wantRecords(t *testing.T, l *Log, want map[uint64]string) {
	t.Helper()
	var scanned []uint64
	must(t, l.Scan(0, l.End(), func(position uint64, payload []byte) error {
		if again, err := l.Read(position, nil); string(payload) != want[position] || string(again) != want[position] {
			return fmt.Errorf("position %d scans as %q and reads as %q: %w", position, payload, again, err)
		}
		scanned = append(scanned, position)
		return nil
	}))
	if !slices.Equal(scanned, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("scanned %v of %v", scanned, want)
	}
}

func TestPackKeepsPositions(t *testing.T) {
	l, config, records := filled(t)
	before, end := maps.Clone(records), l.End()
	// Pack some segments, then that pack with its neighbours, then down to nothing.
	for _, step := range []struct{ first, after, keepEvery int }{{1, 3, 2}, {0, 4, 3}, {1, 2, 0}} {
		extents, seen := l.Extents(), 0
		_, err := l.Pack(extents[step.first].Start, extents[step.after].Start, func(position uint64, payload []byte) ([]byte, error) {
			if seen++; step.keepEvery == 0 || seen%step.keepEvery != 0 {
				delete(records, position)
				return nil, nil
			}
			records[position] = string(payload[1:])
			return payload[1:], nil
		})
		must(t, err)
		wantRecords(t, l, records)
	}
	_, err := l.Read(0, nil)
	wantError(t, err, ErrRemoved)
	wantError(t, l.truncate(0), ErrOutOfBounds)

	packed := Config{Dir: config.Dir, Synced: l.Extents()}
	must(t, l.Sweep(func(name string) bool { return name == config.Synced[0].Name }))
	if files, _ := os.ReadDir(config.Dir); len(files) != len(packed.Synced)+1 || len(records) == len(before) {
		t.Fatalf("%d files hold %d segments and one that was spared", len(files), len(packed.Synced))
	}
	must(t, l.Close())
	l = open(t, packed)
	if wantRecords(t, l, records); appendTo(t, l, "next") != end {
		t.Fatal("packing moved the end of the log")
	}
}

func TestOldExtentsOutliveAPack(t *testing.T) {
	l, config, records := filled(t)
	_, err := l.Pack(0, config.Synced[2].Start, func(uint64, []byte) ([]byte, error) { return nil, nil })
	must(t, errors.Join(err, l.Close()))
	wantRecords(t, open(t, config), records)
}

func TestFailedPackChangesNothing(t *testing.T) {
	l, config, records := filled(t)
	keepAll := func(_ uint64, payload []byte) ([]byte, error) { return payload, nil }
	second := config.Synced[1].Start
	for _, run := range [][2]uint64{{0, 0}, {1, second}, {0, second + 1}, {0, l.End()}} {
		_, err := l.Pack(run[0], run[1], keepAll)
		wantError(t, err, ErrOutOfBounds)
	}
	_, err := l.Pack(0, second, func(uint64, []byte) ([]byte, error) { return nil, os.ErrInvalid })
	wantError(t, err, os.ErrInvalid)
	if _, err := l.Pack(0, second, func(_ uint64, payload []byte) ([]byte, error) { return append(payload, 0), nil }); err == nil {
		t.Fatal("a record grew")
	}
	wantRecords(t, l, records)

	// Damage must not be given a fresh checksum.
	l.segments[0].mapping[30] ^= 1
	_, err = l.Pack(0, second, keepAll)
	wantError(t, err, ErrCorrupt)
	if files, _ := os.ReadDir(config.Dir); len(files) != len(config.Synced) {
		t.Fatalf("%d files for %d segments", len(files), len(config.Synced))
	}
}

func TestDamagedPackServesNoWrongRecord(t *testing.T) {
	l, config, records := filled(t)
	extent, err := l.Pack(0, config.Synced[1].Start, func(_ uint64, payload []byte) ([]byte, error) { return payload, nil })
	config.Synced = l.Extents()
	must(t, errors.Join(err, l.Close()))
	path := filepath.Join(config.Dir, extent.Name)
	content, err := os.ReadFile(path)
	must(t, err)
	for at := range content {
		damaged := slices.Clone(content)
		damaged[at] ^= 0x41
		must(t, os.WriteFile(path, damaged, 0o600))
		l, err := Open(config)
		if err != nil {
			continue
		}
		failed := 0
		for position, want := range records {
			if payload, err := l.Read(position, nil); err != nil {
				failed++
			} else if string(payload) != want {
				t.Fatalf("with byte %d damaged, position %d reads %q", at, position, payload)
			}
		}
		if must(t, l.Close()); failed == 0 {
			t.Fatalf("damage to byte %d went unnoticed", at)
		}
	}
}

// A wrong slot hides its record from a scan, and the new pack's checksum would be sound.
func TestAPackWithADamagedTableIsNotRewritten(t *testing.T) {
	l, err := Open(Config{Dir: t.TempDir(), SegmentBytes: 4096})
	must(t, err)
	defer func() { must(t, l.Close()) }()
	for range 100 {
		_, err := l.Append(make([]byte, 100))
		must(t, err)
	}
	first, all := l.Extents()[0], func(_ uint64, payload []byte) ([]byte, error) { return payload, nil }
	_, err = l.Pack(first.Start, first.End, all)
	must(t, err)
	packed := l.segments[0]
	slot := packed.mapping[packed.pack.tableAt+20*packSlotBytes:]
	slot[1] &= slot[1] - 1
	if _, err := l.Pack(first.Start, first.End, all); !errors.Is(err, ErrCorrupt) {
		t.Fatalf("packing it again gave %v", err)
	}
}
