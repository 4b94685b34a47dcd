package server_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func checkBackup(data []byte) error {
	opened, err := archive.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	return backup.Check(opened)
}

// refusal restores with no check first, as from a pipe. That must fail, and leave nothing.
func refusal(t *testing.T, data []byte) error {
	t.Helper()
	outer := t.TempDir()
	opened, err := archive.NewReader(bytes.NewReader(data))
	if err == nil {
		_, err = backup.Restore(backup.RestoreConfig{Backup: opened, Dir: filepath.Join(outer, "data"), Now: time.Now()})
	}
	if left, _ := os.ReadDir(outer); err == nil || len(left) > 0 {
		t.Fatalf("the restore gave %v, and left %v", err, left)
	}
	return err
}

func TestNoSpoiltBackupIsRestored(t *testing.T) {
	c, _ := filled(t, 1)
	data := backUp(t, c.Leader())
	check(t, checkBackup(data))
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for round := range 2000 {
		spoilt, at := slices.Clone(data), random.IntN(len(data))
		switch span := min(1+random.IntN(600), len(data)-at); round % 4 {
		case 0:
			spoilt[at] ^= 1 << random.IntN(8)
		case 1:
			spoilt = spoilt[:at]
		case 2:
			spoilt = slices.Delete(spoilt, at, at+span)
		case 3:
			spoilt = slices.Insert(spoilt, at, data[at:at+span]...)
		}
		if checkBackup(spoilt) == nil {
			t.Fatalf("round %d, at byte %d, passes the check", round, at)
		}
		if round < 20 {
			_ = refusal(t, spoilt)
		}
	}
}

// forge changes a backup, and makes its own checksums right again.
func forge(t *testing.T, data []byte, change func(*statepb.ArchiveHeader, *statepb.Manifest, []byte)) []byte {
	opened, err := archive.NewReader(bytes.NewReader(data))
	check(t, err)
	files, err := io.ReadAll(opened)
	check(t, err)
	header, manifest := opened.Header, &statepb.Manifest{}
	check(t, manifest.UnmarshalVT(header.Manifest[12:]))
	change(header, manifest, files)
	body, err := manifest.MarshalVT()
	check(t, err)
	header.Manifest = append(binary.LittleEndian.AppendUint32(header.Manifest[:8], disk.Checksum(0, body)), body...)
	encoded, err := archive.Encode(header, io.NopCloser(bytes.NewReader(files)))
	check(t, err)
	forged, err := io.ReadAll(encoded)
	check(t, err)
	return forged
}

func TestABackupThatNoNodeWroteIsRefused(t *testing.T) {
	c, _ := filled(t, 1)
	data := backUp(t, c.Leader())
	type header = statepb.ArchiveHeader
	type manifest = statepb.Manifest
	check(t, checkBackup(forge(t, data, func(*header, *manifest, []byte) {})))
	named := func(name string) func(*header, *manifest, []byte) {
		return func(_ *header, m *manifest, _ []byte) { m.Files[0].Name = name }
	}
	for _, test := range []struct {
		says   string
		change func(*header, *manifest, []byte)
	}{
		{"names the file", named("../../../escaped")},
		{"names the file", named("commitlog/../../../../escaped")},
		{"names the file", named("commitlog/..")},
		{"names the file", named(filepath.Join(t.TempDir(), "escaped"))},
		{"names the folder", func(_ *header, m *manifest, _ []byte) { m.KeyedDir = "checkpoints/../../.." }},
		{"twice", func(_ *header, m *manifest, _ []byte) { m.Files[1].Name = m.Files[0].Name }},
		{"of -1 bytes", func(_ *header, m *manifest, _ []byte) { m.Files[0].Length = -1 }},
		{"do not add up", func(_ *header, m *manifest, _ []byte) { m.Files = m.Files[1:] }},
		{"do not add up", func(_ *header, m *manifest, _ []byte) {
			// The sum would wrap round to what it was.
			m.Files[2].Length += m.Files[0].Length + m.Files[1].Length + 2
			m.Files[0].Length, m.Files[1].Length = math.MaxInt64, math.MaxInt64
		}},
		{"free space", func(h *header, m *manifest, _ []byte) {
			h.FilesBytes, m.Files[0].Length = h.FilesBytes+1<<59, m.Files[0].Length+1<<59
		}},
		{"claims to be of entry", func(h *header, _ *manifest, _ []byte) { h.Index++ }},
		{"claims to be of entry", func(h *header, m *manifest, _ []byte) { h.Index, m.Index = math.MaxUint64, math.MaxUint64 }},
		{"fails its checksum", func(_ *header, _ *manifest, files []byte) { files[40] ^= 1 }},
		{"is not a segment", named("commitlog/other")},
		{"open the keyed store", func(h *header, m *manifest, _ []byte) {
			for _, file := range m.Files {
				file.Name = strings.Replace(file.Name, "marker.", "other.", 1)
			}
		}},
		{"feature level", func(h *header, _ *manifest, _ []byte) { h.FeatureLevel = fsm.FeatureLevel + 1 }},
		{"run a newer Ferry", func(h *header, _ *manifest, _ []byte) { h.Manifest[4]++ }},
	} {
		if err := refusal(t, forge(t, data, test.change)); !strings.Contains(err.Error(), test.says) {
			t.Errorf("got %v, want an error that says %q", err, test.says)
		}
	}
}
