package raftstore

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*Store
	t         *testing.T
	config    Config
	failures  []error
	conflicts []uint64
}

// eachLog holds both kinds of log to one contract.
func eachLog(t *testing.T, test func(t *testing.T, bolt bool)) {
	t.Run("segments", func(t *testing.T) { test(t, false) })
	t.Run("bolt", func(t *testing.T) { test(t, true) })
}

// newFixture returns a store at term 9 with an empty log.
func newFixture(t *testing.T, bolt bool) *fixture {
	f := &fixture{t: t}
	f.config = Config{
		Layout: Layout{Dir: filepath.Join(t.TempDir(), "raft"), Bolt: bolt, SegmentBytes: 256 << 10}, Fresh: true,
		Fail:     func(err error) { f.failures = append(f.failures, err) },
		Conflict: func(from uint64) error { f.conflicts = append(f.conflicts, from); return nil },
		Synced:   func(time.Duration) {},
	}
	must(t, f.reopen())
	t.Cleanup(f.close)
	f.config.Fresh = false
	must(t, f.Votes.SetUint64([]byte(termKey), 9))
	return f
}

func (f *fixture) close() {
	if f.Store != nil {
		must(f.t, f.Close())
		f.Store = nil
	}
}

func (f *fixture) reopen() (err error) {
	f.close()
	f.Store, err = Open(f.config)
	return err
}

func body(index uint64) []byte { return fmt.Appendf(nil, "<entry %d>", index) }

func (f *fixture) append(from, through, term uint64, padding int) {
	f.t.Helper()
	var entries []*raft.Log
	for index := from; index <= through; index++ {
		entries = append(entries, &raft.Log{Index: index, Term: term, Data: append(body(index), make([]byte, padding)...)})
	}
	must(f.t, f.Log.StoreLogs(entries))
}

func (f *fixture) snapshot(index, term uint64) {
	must(f.t, f.Snapshots.Commit(&Snapshot{Index: index, Term: term, Manifest: []byte("<manifest>")}))
}

func (f *fixture) wantBounds(wantFirst, wantLast uint64) {
	f.t.Helper()
	if first, last := f.Log.Bounds(); first != wantFirst || last != wantLast {
		f.t.Fatalf("the log runs from %d to %d, want %d to %d", first, last, wantFirst, wantLast)
	}
}

// theLog names bolt's file, or the newest segment.
const theLog = "log"

func (f *fixture) path(name string) string {
	if name != theLog {
		return f.config.path(name)
	}
	if f.config.Bolt {
		return f.config.logPath()
	}
	segments, err := filepath.Glob(filepath.Join(f.config.logPath(), "*.seg"))
	must(f.t, err)
	return segments[len(segments)-1]
}

func (f *fixture) read(name string) []byte {
	data, err := os.ReadFile(f.path(name))
	must(f.t, err)
	return data
}

// flip damages each copy of text in a file, in place.
func (f *fixture) flip(name string, text []byte) {
	data := f.read(name)
	if !bytes.Contains(data, text) {
		f.t.Fatalf("%s does not hold %q", name, text)
	}
	flipped := slices.Clone(text)
	flipped[1] ^= 1
	file, err := os.OpenFile(f.path(name), os.O_WRONLY, 0)
	must(f.t, err)
	_, err = file.WriteAt(bytes.ReplaceAll(data, text, flipped), 0)
	must(f.t, errors.Join(err, file.Close()))
}

func TestLogAgreesWithAModel(t *testing.T) { eachLog(t, logAgreesWithAModel) }

func logAgreesWithAModel(t *testing.T, bolt bool) {
	f := newFixture(t, bolt)
	random := rand.New(rand.NewPCG(1, 2))
	var model []raft.Log
	next := uint64(1)
	for range 150 {
		covered := f.Snapshots.Newest().Index
		switch step := random.IntN(10); {
		case step < 5:
			entry := raft.Log{Index: next, Term: 1, Data: append(body(random.Uint64()), make([]byte, random.IntN(2)*random.IntN(2<<20))...)}
			must(t, f.Log.StoreLog(&entry))
			model, next = append(model, entry), next+1
		case step == 5 && next-1 > covered:
			from := covered + 1 + random.Uint64N(next-1-covered)
			must(t, f.Log.DeleteRange(from, next-1))
			if got := f.conflicts[len(f.conflicts)-1]; got != from {
				t.Fatalf("a cut from %d was reported from %d", from, got)
			}
			model, next = model[:len(model)-int(next-from)], from
		case step == 6 && next-1 > covered:
			covered += 1 + random.Uint64N(next-1-covered)
			f.snapshot(covered, 1)
			must(t, f.Log.Compact(covered))
			model = model[covered-model[0].Index:]
		case step == 7 && random.IntN(4) == 0:
			f.snapshot(next+3, 1)
			must(t, f.Log.Reset(next+3))
			model, next = nil, next+4
		case step == 8:
			must(t, f.reopen())
		}

		var weight int64
		var got raft.Log
		for _, want := range model {
			must(t, f.Log.GetLog(want.Index, &got))
			if !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("entry %d has other data", want.Index)
			}
			weight += Weight(&want)
		}
		if got := f.Log.Bytes(0, next); got != weight {
			t.Fatalf("the log weighs %d, want %d", got, weight)
		}
		for _, outside := range []uint64{next - uint64(len(model)) - 1, next} {
			if err := f.Log.GetLog(outside, &got); !errors.Is(err, raft.ErrLogNotFound) {
				t.Fatalf("entry %d, which does not exist: %v", outside, err)
			}
		}
	}
	if len(f.failures) > 0 {
		t.Fatal(f.failures)
	}
}

func TestLostDataIsRefusedAtStart(t *testing.T) { eachLog(t, lostDataIsRefusedAtStart) }

func lostDataIsRefusedAtStart(t *testing.T, bolt bool) {
	remove := func(name string) func(*fixture) {
		return func(f *fixture) { must(f.t, os.Remove(f.path(name))) }
	}
	cut := func(name string, length int64) func(*fixture) {
		return func(f *fixture) { must(f.t, os.Truncate(f.path(name), length)) }
	}
	rollBack := func(name string, change func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			old := f.read(name)
			must(f.t, f.reopen())
			change(f)
			f.close()
			must(f.t, os.WriteFile(f.path(name), old, 0o600))
		}
	}
	for name, test := range map[string]struct {
		damage func(*fixture)
		says   string
	}{
		"flipped entry": {func(f *fixture) { f.flip(theLog, body(15)) }, map[bool]string{true: "entry 15: checksum", false: "is unsound"}[bolt]},
		"flipped last entry": {func(f *fixture) {
			must(f.t, f.reopen())
			f.append(21, 21, 2, 0)
			f.close()
			f.flip(theLog, body(21))
		}, "21"},
		"flipped vote":     {func(f *fixture) { f.flip(voteFile, []byte("<candidate>")) }, "checksum"},
		"flipped snapshot": {func(f *fixture) { f.flip(snapshotFile, []byte("<manifest>")) }, "checksum"},
		"shorter log":      {rollBack(theLog, func(f *fixture) { f.append(21, 21, 2, 0) }), "ends at entry 20, but it once reached 21"},
		"older term": {rollBack(voteFile, func(f *fixture) {
			must(f.t, f.Votes.SetUint64([]byte(termKey), 10))
			f.append(21, 21, 10, 0)
		}), "at term 9"},
		"emptied log":          {cut(theLog, 0), theLog},
		"truncated log":        {cut(theLog, 4*int64(os.Getpagesize())), theLog},
		"truncated last index": {cut(lastIndexName, 7), lastIndexName},
		"no log":               {remove(theLog), theLog},
		"no last index":        {remove(lastIndexName), lastIndexName},
		"no vote":              {remove(voteFile), voteFile},
		"no snapshot":          {remove(snapshotFile), "starts at entry 10"},
		"no cluster id":        {func(f *fixture) { f.config.Fresh = true }, "names no cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, bolt)
			f.append(1, 20, 2, os.Getpagesize())
			must(t, f.Votes.Set([]byte(candidateKey), []byte("<candidate>")))
			f.snapshot(10, 2)
			must(t, f.Log.Compact(10))
			f.close()
			test.damage(f)
			if err := f.reopen(); fault.CodeOf(err) != apipb.Code_DAMAGED || !strings.Contains(err.Error(), test.says) {
				t.Fatalf("got %v, want damage saying %q", err, test.says)
			}
		})
	}
}

func TestNewerFormatIsNotCalledDamage(t *testing.T) { eachLog(t, newerFormatIsNotCalledDamage) }

func newerFormatIsNotCalledDamage(t *testing.T, bolt bool) {
	entry := &raft.Log{Index: 1}
	sum := entryChecksum(entry, formatVersion+1)
	entry.Extensions = []byte{byte(sum), byte(sum >> 8), byte(sum >> 16), byte(sum >> 24), formatVersion + 1}
	f := newFixture(t, bolt)
	must(t, f.Log.StoreLog(entry))
	if err := f.reopen(); fault.CodeOf(err) != apipb.Code_UNSUPPORTED {
		t.Fatalf("got %v", err)
	}
}

func TestDamageFoundByAReadStopsTheStore(t *testing.T) { eachLog(t, damageFoundByAReadStopsTheStore) }

func damageFoundByAReadStopsTheStore(t *testing.T, bolt bool) {
	f := newFixture(t, bolt)
	f.append(1, 12, 1, 1<<20) // Enough to push the first out of memory.
	f.flip(theLog, body(1))
	var entry raft.Log
	must(t, f.Log.GetLog(1, &entry))
	if len(f.failures) != 1 || fault.CodeOf(f.failures[0]) != apipb.Code_DAMAGED || entry.Data != nil {
		t.Fatalf("failures %v, and %d bytes were served", f.failures, len(entry.Data))
	}
	if f.Log.StoreLog(&raft.Log{Index: 13, Term: 1}) == nil {
		t.Fatal("the log went on taking entries")
	}
}

func TestInterruptedInstallIsFinishedAtStart(t *testing.T) {
	eachLog(t, interruptedInstallIsFinishedAtStart)
}

func interruptedInstallIsFinishedAtStart(t *testing.T, bolt bool) {
	for name, test := range map[string]struct {
		index, term uint64
		wiped       bool
	}{
		"log ends before the snapshot":    {30, 3, true},
		"log ends just before it":         {21, 3, true},
		"log has another term there":      {15, 3, true},
		"log holds the snapshot's entry":  {15, 2, false},
		"log ends at the snapshot's term": {20, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, bolt)
			f.append(1, 20, 2, 0)
			f.snapshot(test.index, test.term)
			must(t, f.reopen())
			if !test.wiped {
				f.wantBounds(1, 20)
				return
			}
			f.wantBounds(0, 0)
			f.append(test.index+1, test.index+1, 3, 0)
			must(t, f.reopen())
			f.wantBounds(test.index+1, test.index+1)
		})
	}
}

func TestCutLogIsNotMistakenForAShortOne(t *testing.T) { eachLog(t, cutLogIsNotMistakenForAShortOne) }

func cutLogIsNotMistakenForAShortOne(t *testing.T, bolt bool) {
	f := newFixture(t, bolt)
	f.append(1, 20, 1, 0)
	must(t, f.Log.DeleteRange(11, 20))
	must(t, f.reopen())
	f.wantBounds(1, 10)
}

func TestLogRefusesGapsAndCutsInTheMiddle(t *testing.T) { eachLog(t, logRefusesGapsAndCutsInTheMiddle) }

func logRefusesGapsAndCutsInTheMiddle(t *testing.T, bolt bool) {
	for name, misuse := range map[string]func(*Log) error{
		"gap":    func(l *Log) error { return l.StoreLog(&raft.Log{Index: 7, Term: 1}) },
		"repeat": func(l *Log) error { return l.StoreLog(&raft.Log{Index: 5, Term: 1}) },
		"prefix": func(l *Log) error { return l.DeleteRange(1, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, bolt)
			f.append(1, 5, 1, 0)
			if misuse(f.Log) == nil || len(f.failures) != 1 {
				t.Fatalf("failures: %v", f.failures)
			}
			must(t, f.reopen())
			f.wantBounds(1, 5)
		})
	}
}

type deletionCounter struct {
	backend
	sizes *[]uint64
}

func (c deletionCounter) DeleteRange(from, through uint64) error {
	*c.sizes = append(*c.sizes, through-from+1)
	return c.backend.DeleteRange(from, through)
}

func TestCompactionGoesInStepsAndIsNoConflict(t *testing.T) {
	eachLog(t, compactionGoesInStepsAndIsNoConflict)
}

func compactionGoesInStepsAndIsNoConflict(t *testing.T, bolt bool) {
	f := newFixture(t, bolt)
	var sizes []uint64
	f.Log.backend = deletionCounter{f.Log.backend, &sizes}
	f.append(1, 10, 1, compactionStep/2)
	f.snapshot(10, 1)
	must(t, f.Log.Compact(f.Log.Reach(10, 3*compactionStep/2)))
	f.wantBounds(9, 10)
	if slices.Max(sizes) > 2 || len(f.conflicts) > 0 {
		t.Fatalf("deleted %v entries at a time, with conflicts %v", sizes, f.conflicts)
	}
}

func TestVoteIsStoredWhole(t *testing.T) {
	f := newFixture(t, false)
	must(t, f.Votes.SetUint64([]byte(voteTermKey), 8))
	must(t, f.Votes.Set([]byte(candidateKey), []byte("old")))
	// The process ends between the two halves of the next vote.
	must(t, f.Votes.SetUint64([]byte(voteTermKey), 9))
	must(t, f.reopen())
	term, err := f.Votes.GetUint64([]byte(voteTermKey))
	must(t, err)
	candidate, err := f.Votes.Get([]byte(candidateKey))
	must(t, err)
	if term != 8 || string(candidate) != "old" || f.Votes.Term() != 9 {
		t.Fatalf("voted for %q in term %d, and is in term %d", candidate, term, f.Votes.Term())
	}
}

func TestFailedTermWriteStopsTheStoreWithoutAPanic(t *testing.T) {
	f := newFixture(t, false)
	must(t, f.Votes.bolt.Close())
	must(t, f.Votes.SetUint64([]byte(termKey), 10))
	if len(f.failures) != 1 || f.Votes.Term() != 9 {
		t.Fatalf("at term %d with failures %v", f.Votes.Term(), f.failures)
	}
}
