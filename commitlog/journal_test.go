package commitlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// journalRig is a journal, and what its last open replayed.
type journalRig struct {
	*Journal
	t        *testing.T
	config   JournalConfig
	replayed []string
}

func newJournal(t *testing.T, segmentBytes int64) *journalRig {
	r := &journalRig{t: t, config: JournalConfig{Dir: t.TempDir(), SegmentBytes: segmentBytes}}
	must(t, CreateJournal(r.config))
	must(t, r.reopen())
	t.Cleanup(r.close)
	return r
}

func (r *journalRig) close() {
	if r.Journal != nil {
		must(r.t, r.Close())
	}
}

func (r *journalRig) reopen() (err error) {
	r.close()
	r.replayed = nil
	r.Journal, err = OpenJournal(r.config, func(_ uint64, payload []byte) error {
		r.replayed = append(r.replayed, string(payload))
		return nil
	})
	return err
}

func (r *journalRig) add(payloads ...string) []uint64 {
	var parts []Parts
	for _, payload := range payloads {
		parts = append(parts, Parts{Head: []byte(payload[:len(payload)/2]), Body: []byte(payload[len(payload)/2:])})
	}
	positions, err := r.Append(parts...)
	must(r.t, err)
	return positions
}

func (r *journalRig) wantAfterOpen(want ...string) {
	r.t.Helper()
	if must(r.t, r.reopen()); !slices.Equal(r.replayed, want) {
		r.t.Fatalf("replayed %q, want %q", r.replayed, want)
	}
}

func (r *journalRig) paths() []string {
	paths, err := filepath.Glob(filepath.Join(r.config.Dir, "*"))
	must(r.t, err)
	return paths
}

func (r *journalRig) content(path string) []byte {
	content, err := os.ReadFile(path)
	must(r.t, err)
	return content
}

func TestJournalKeepsWhatItWasGiven(t *testing.T) {
	for _, segmentBytes := range []int64{1, 500, 1 << 16} {
		r, random := newJournal(t, segmentBytes), rand.New(rand.NewPCG(3, 4))
		var payloads []string
		var positions []uint64
		for range 120 {
			switch roll := random.IntN(10); {
			case roll < 7:
				batch := make([]string, 1+random.IntN(3))
				for i := range batch {
					batch[i] = string(bytes.Repeat([]byte{byte(random.IntN(3))}, random.IntN(200)))
				}
				payloads, positions = append(payloads, batch...), append(positions, r.add(batch...)...)
			case roll == 7 && len(positions) > 0:
				keep := random.IntN(len(positions))
				must(t, r.DeleteBefore(positions[keep]))
				payloads, positions = payloads[keep:], positions[keep:]
			default:
				must(t, r.reopen())
				if older := len(r.replayed) - len(payloads); older < 0 || !slices.Equal(r.replayed[older:], payloads) {
					t.Fatalf("replayed %q, which does not end in %q", r.replayed, payloads)
				}
			}
			for i, position := range positions {
				if got, err := r.Read(position); err != nil || string(got) != payloads[i] {
					t.Fatalf("read %q, %v; want %q", got, err, payloads[i])
				}
			}
		}
		must(t, r.Check())
		if must(t, r.DeleteBefore(r.End())); len(r.paths()) != 1 {
			t.Fatalf("these are left: %v", r.paths())
		}
	}
}

// A power cut keeps any set of the last append's sectors.
func TestJournalDropsATornAppend(t *testing.T) {
	const sector = 512
	random := rand.New(rand.NewPCG(5, 6))
	batch := []string{string(bytes.Repeat([]byte("a"), 900)), string(bytes.Repeat([]byte("b"), 900)), "c"}
	seen := map[int]bool{}
	for range 60 {
		r := newJournal(t, 8<<10)
		r.add("kept")
		path := r.paths()[0]
		before := r.content(path)
		r.add(batch...)
		torn := r.content(path)
		for at := 0; at < len(torn); at += sector {
			if random.IntN(4) == 0 {
				copy(torn[at:at+sector], before[at:])
			}
		}
		must(t, os.WriteFile(path, torn, 0o600))
		must(t, r.reopen())
		whole := len(r.replayed) - 1
		seen[whole] = true
		want := append([]string{"kept"}, batch[:whole]...)
		if whole < len(batch) {
			// It ends just where the torn append's next record may still lie.
			again := string(bytes.Repeat([]byte("x"), len(batch[whole])))
			r.add(again)
			want = append(want, again)
		}
		r.wantAfterOpen(want...)
	}
	if !seen[0] || !seen[1] || !seen[3] {
		t.Fatalf("the cuts left only these counts: %v", seen)
	}
}

func TestJournalFindsEveryFlipBeforeItsLastAppend(t *testing.T) {
	r := newJournal(t, 330)
	for range 9 {
		r.add("one", "two")
	}
	last := r.add("last")[0]
	used := map[string]int64{}
	for i, f := range r.files {
		if used[f.Name()] = f.offsetOf(last); i+1 < len(r.files) {
			used[f.Name()] = f.offsetOf(r.files[i+1].base)
		}
	}
	if len(used) < 2 || r.newest().offsetOf(last) == openingBytes {
		t.Fatalf("the test needs several files, and an earlier append in the last: %v", used)
	}
	for path, length := range used {
		whole := r.content(path)
		for at := range length {
			must(t, r.reopen())
			spoiled := bytes.Clone(whole)
			spoiled[at] ^= 1 << (at % 8)
			must(t, os.WriteFile(path, spoiled, 0o600))
			wantError(t, r.Check(), ErrCorrupt)
			wantError(t, r.reopen(), ErrCorrupt)
			if !bytes.Equal(r.content(path), spoiled) {
				t.Fatalf("a refused open changed %s", path)
			}
			must(t, os.WriteFile(path, whole, 0o600))
		}
	}
}

func TestJournalFindsLostFiles(t *testing.T) {
	for name, harm := range map[string]func(paths []string) error{
		"a gap":           func(paths []string) error { return os.Remove(paths[1]) },
		"a shorter last":  func(paths []string) error { return os.Truncate(paths[2], openingBytes) },
		"an emptied last": func(paths []string) error { return os.Truncate(paths[2], 0) },
		"none": func(paths []string) error {
			return errors.Join(os.Remove(paths[0]), os.Remove(paths[1]), os.Remove(paths[2]))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newJournal(t, 1)
			r.add("one")
			r.add("two")
			must(t, harm(r.paths()))
			if r.Check() == nil {
				t.Error("the check passed")
			}
			wantError(t, r.reopen(), ErrCorrupt)
		})
	}
}

func TestJournalRefusesANewerFormatAndIgnoresAnUnfinishedFile(t *testing.T) {
	r := newJournal(t, 200)
	position := r.add("one")[0]
	path, offset := r.newest().Name(), r.newest().offsetOf(position)
	must(t, os.WriteFile(filepath.Join(r.config.Dir, segmentName(r.End())+".tmp"), []byte("FL"), 0o600))
	if r.wantAfterOpen("one"); len(r.paths()) != 1 {
		t.Fatalf("these are left: %v", r.paths())
	}
	content := r.content(path)
	record := content[offset:][:RecordBytes(startBytes+len("one"))]
	record[8]++
	binary.LittleEndian.PutUint32(record, recordChecksum(position, record))
	must(t, os.WriteFile(path, content, 0o600))
	wantError(t, r.reopen(), ErrNewerFormat)
}

// At one position in 2^32, the zeros after the last record have the right checksum.
func TestVersionZeroIsNoRecord(t *testing.T) {
	record := make([]byte, recordHeaderBytes)
	binary.LittleEndian.PutUint32(record, recordChecksum(7, record))
	_, err := decodeRecord(record, 7, nil)
	wantError(t, err, ErrCorrupt)
}

func TestLargeAppendsLeaveLittleOfASegmentUnused(t *testing.T) {
	const segmentBytes, appends = 4000, 10
	r, payload := newJournal(t, segmentBytes), string(make([]byte, segmentBytes/2+1))
	for range appends {
		r.add(payload)
	}
	var size int
	for _, path := range r.paths() {
		size += len(r.content(path))
	}
	if size > appends*len(payload)*5/4 {
		t.Fatalf("%d bytes take %d", appends*len(payload), size)
	}
}

func TestJournalReadThatLosesItsSegmentIsOutOfBounds(t *testing.T) {
	r := newJournal(t, 1)
	position := r.add("old")[0]
	r.add("new")
	// As DeleteBefore does, between a reader's finding the file and reading it.
	held := r.fileWith(position)
	must(t, held.Close())
	if _, err := r.Read(position); !errors.Is(err, ErrOutOfBounds) {
		t.Errorf("got %v", err)
	}
	var err error
	held.File, err = os.Open(held.Name())
	must(t, err)
}
