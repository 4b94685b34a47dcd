package keyindex

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// rig is a log, its index, and what the log holds.
type rig struct {
	*Index
	t     testing.TB
	terms map[uint64][]Term
}

var smallSizes = sizes{tailBytes: 1 << 10, newEntries: 300, newBytes: 1 << 20, fullEntries: 20_000, scanBytes: 16 << 10, scanEntries: 2000}

func newRig(t testing.TB) *rig {
	log, err := commitlog.Open(commitlog.Config{Dir: t.TempDir(), SegmentBytes: 32 << 10})
	r := &rig{t: t, terms: map[uint64][]Term{}}
	r.must(err)
	r.open(filepath.Join(t.TempDir(), "lookup"), log)
	t.Cleanup(func() {
		r.Close()
		r.must(log.Close())
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open(dir string, log *commitlog.Log) {
	r.Index = Open(Config{Dir: dir, Log: log, Logger: hclog.NewNullLogger()})
	r.sizes = smallSizes
}

func (r *rig) reopen() {
	r.Close()
	r.open(r.dir, r.log)
}

func encode(topic uint64, id string, body []byte, keys ...string) []byte {
	message, _ := (&apipb.Message{Body: body, Keys: keys, Properties: map[string]string{"a": "b"}}).MarshalVT()
	payload, _ := (&statepb.Record{TopicId: topic, Id: id, Offset: new(uint64), Message: message}).MarshalVT()
	return payload
}

func (r *rig) add(id string, keys ...string) {
	position, err := r.log.Append(encode(1, id, []byte("common"), keys...))
	r.must(err)
	r.terms[position] = []Term{{id, true}}
	for _, key := range keys {
		r.terms[position] = append(r.terms[position], Term{Text: key})
	}
}

func (r *rig) fill(prefix string, count int) {
	for i := range count {
		r.add(fmt.Sprint(prefix, i), fmt.Sprint("key-", i))
	}
}

func (r *rig) settle() {
	for worked := true; worked; {
		var err error
		worked, err = r.Step(r.t.Context())
		r.must(err)
	}
}

// compact drops the records that keep does not claim from a full segment.
func (r *rig) compact(extent commitlog.Extent, keep func() bool) {
	_, err := r.log.Pack(extent.Start, extent.End, func(position uint64, payload []byte) ([]byte, error) {
		if keep() {
			return payload, nil
		}
		delete(r.terms, position)
		return nil, nil
	})
	r.must(err)
	r.Compacted(extent.Start, extent.End)
}

func (r *rig) find(term Term, before uint64) (positions []uint64, err error) {
	for err = ErrBuilding; errors.Is(err, ErrBuilding); {
		err = r.Search(r.t.Context(), term, func(s *Search) error {
			positions = nil
			for entry, err := range s.Before(before) {
				if err != nil {
					return err
				} else if r.log.Holds(entry.Position) {
					positions = append(positions, entry.Position)
				}
			}
			return nil
		})
	}
	return positions, err
}

func (r *rig) check(term Term, before uint64) {
	r.t.Helper()
	var want []uint64
	for position, terms := range r.terms {
		if position < before && slices.Contains(terms, term) {
			want = append(want, position)
		}
	}
	slices.Sort(want)
	slices.Reverse(want)
	got, err := r.find(term, before)
	if r.must(err); !slices.Equal(got, want) {
		r.t.Fatalf("%v below %d is at %v, want %v", term, before, got, want)
	}
}

func (r *rig) files() []string {
	files, _ := filepath.Glob(filepath.Join(r.dir, "*"))
	return files
}

func (r *rig) diskBytes() (bytes int64) {
	for _, name := range r.files() {
		info, err := os.Stat(name)
		r.must(err)
		bytes += info.Size()
	}
	return bytes
}

func (r *rig) spoil(random *rand.Rand, name string) {
	data, err := os.ReadFile(name)
	r.must(err)
	switch at := random.IntN(max(len(data), 1)); {
	case len(data) == 0 || random.IntN(4) == 0:
		r.must(os.Remove(name))
		return
	case random.IntN(3) == 0:
		data = data[:at]
	case random.IntN(2) == 0:
		clear(data[at:])
	default:
		data[at] ^= 1 << random.IntN(8)
	}
	r.must(os.WriteFile(name, data, 0o600))
}

func TestSearchesMatchTheLogWhateverBefallsTheIndex(t *testing.T) {
	for seed := range uint64(4) {
		r, random := newRig(t), rand.New(rand.NewPCG(seed, 1))
		text := func() string {
			return []string{"common", fmt.Sprint(random.IntN(20)), fmt.Sprint(random.IntN(3000))}[random.IntN(3)]
		}
		for range 250 {
			switch extents, files := r.log.Extents(), r.files(); random.IntN(12) {
			case 0, 1, 2, 3:
				for range random.IntN(150) {
					r.add(text(), []string{text(), text(), text()}[:random.IntN(4)]...)
				}
			case 4, 5, 6, 7:
				_, err := r.Step(t.Context())
				r.must(err)
			case 8:
				if share := random.Float64(); len(extents) > 1 {
					r.compact(extents[random.IntN(len(extents)-1)], func() bool { return random.Float64() < share })
				}
			case 9:
				if len(files) > 0 {
					r.spoil(random, files[random.IntN(len(files))])
				}
			case 10:
				r.reopen()
			case 11:
				if random.IntN(10) == 0 {
					r.must(r.log.Skip(1 << 48))
				}
			}
			r.check(Term{text(), random.IntN(2) == 0}, math.MaxUint64)
			if positions := slices.Sorted(maps.Keys(r.terms)); len(positions) > 0 {
				r.check(Term{Text: text()}, positions[random.IntN(len(positions))]+random.Uint64N(2))
			}
		}
	}
}

func TestASearchByKeyKnowsTheIdsOfItsRecords(t *testing.T) {
	r := newRig(t)
	r.add("m", "k")
	r.fill("other-", 100)
	r.settle()
	r.add("m", "k")
	var found int
	r.must(r.Search(t.Context(), Term{Text: "k"}, func(s *Search) error {
		for entry, err := range s.WithID("m") {
			if found++; err != nil || entry.IsCopy() || !entry.MayBeIn(1) || entry.MayBeIn(2) {
				t.Errorf("got %v, %v", entry, err)
			}
		}
		return nil
	}))
	if found != 2 {
		t.Errorf("found %d of an indexed record and an unindexed one", found)
	}
}

func TestTheIndexIsFewFilesAndGoesWithItsMessages(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	r.sizes.fullEntries = defaultSizes.fullEntries
	r.fill("m-", 30_000) // That is 200 new runs.
	for _, share := range []float64{1, 0.8, 0.8, 0.8, 0.5} {
		extents := r.log.Extents()
		for _, extent := range extents[:len(extents)-1] {
			if share < 1 {
				r.compact(extent, func() bool { return random.Float64() < share })
			}
		}
		r.settle()
		bytes, unindexed := r.Usage()
		if each := bytes / int64(2*len(r.terms)); each >= 32 || bytes != r.diskBytes() || unindexed >= r.sizes.tailBytes || len(r.files()) > 3*mergeWidth {
			t.Fatalf("%d messages take %d files, of %d bytes (%d by its count), and %d bytes are unindexed", len(r.terms), len(r.files()), r.diskBytes(), bytes, unindexed)
		}
	}
}

func TestAnIndexOfAnotherLogIsBuiltAgain(t *testing.T) {
	r, other := newRig(t), newRig(t)
	r.fill("ours-", 1000)
	other.fill("them-", 1000) // Each record is where one of ours is.
	other.settle()
	r.must(os.CopyFS(r.dir, os.DirFS(other.dir)))
	r.check(Term{"ours-7", true}, math.MaxUint64)
}

func TestACrashInAMergeLeavesNoFileBehind(t *testing.T) {
	r, parts := newRig(t), t.TempDir()
	r.fill("m-", 1000)
	r.settle()
	r.must(os.CopyFS(parts, os.DirFS(r.dir)))
	r.fill("n-", 400)
	r.settle()
	want := r.files()
	r.must(os.CopyFS(r.dir, os.DirFS(parts)))
	r.must(os.WriteFile(filepath.Join(r.dir, "123.tmp"), nil, 0o600))
	r.reopen()
	if r.check(Term{Text: "key-7"}, math.MaxUint64); !slices.Equal(r.files(), want) {
		t.Errorf("the folder has %v, want %v", r.files(), want)
	}
}

func TestASearchWorksWhenTheIndexCannotBeWritten(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(r.dir, nil, 0o600))
	r.fill("m-", 2000)
	if _, err := r.Step(t.Context()); err == nil {
		t.Fatal("a run was written inside a file")
	}
	r.check(Term{Text: "key-7"}, math.MaxUint64)
	for range r.sizes.scanEntries {
		r.add("m", "k")
	}
	if found, err := r.find(Term{Text: "k"}, math.MaxUint64); !errors.Is(err, ErrTooCommon) {
		t.Errorf("a search kept %d records in memory, and gave %v", len(found), err)
	}
}

func TestTheIndexLeavesTheLastOfTheDisk(t *testing.T) {
	r := newRig(t)
	r.fill("m-", 10_000)
	volume := func() disk.Volume {
		return disk.Volume{Used: 1<<20 + r.diskBytes(), Available: 300<<10 - r.diskBytes()}
	}
	r.measure = func() (disk.Volume, error) { return volume(), nil }
	for worked := true; worked; {
		worked, _ = r.Step(t.Context())
	}
	if left := volume(); r.diskBytes() == 0 || left.Available < disk.Floor(left) {
		t.Errorf("the index took %d bytes, and left %d", r.diskBytes(), left.Available)
	}
	r.check(Term{Text: "key-9999"}, math.MaxUint64)
}

func TestSearchesRunBesideAppendsAndMerges(t *testing.T) {
	r := newRig(t)
	r.add("first", "k")
	ctx, stop := context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for ctx.Err() == nil {
			if _, err := r.Step(ctx); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
	})
	tasks.Go(func() {
		for ctx.Err() == nil {
			if got, err := r.find(Term{Text: "k"}, math.MaxUint64); err != nil || len(got) != 1 {
				t.Errorf("found %v, %v", got, err)
			}
		}
	})
	for i := range 6 {
		r.fill(fmt.Sprint(i, "-"), 1000)
		r.check(Term{Text: "key-999"}, math.MaxUint64)
	}
	stop()
	tasks.Wait()
}

// BenchmarkBuild measures the index's work for one message of 1 KiB with one key, merges included.
func BenchmarkBuild(b *testing.B) {
	const messages = 1_000_000
	log, err := commitlog.Open(commitlog.Config{Dir: b.TempDir()})
	r := &rig{t: b}
	r.must(err)
	defer func() { r.must(log.Close()) }()
	for i := range messages {
		_, err := log.Append(encode(1, fmt.Sprintf("%034d", i), make([]byte, 1024), fmt.Sprint("order-", i)))
		r.must(err)
	}
	r.must(log.Sync())
	for b.Loop() {
		r.Index = Open(Config{Dir: b.TempDir(), Log: log, Logger: hclog.NewNullLogger()})
		r.settle()
		r.Close()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/messages, "ns/message")
	b.ReportMetric(float64(r.diskBytes())/(2*messages), "bytes/term")
}
