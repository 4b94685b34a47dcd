package timer

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
)

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) splitAll() {
	for r.SplitChunks() {
		r.must(r.kv.Err())
	}
}

// reload goes on with a store that knows only what the KV store has.
func (r *rig) reload(level uint32) {
	r.Flush()
	r.Store = New(Config{KV: r.kv, Logger: r.logger, chunkTimers: r.chunkTimers})
	r.Load()
	r.SetLevel(level)
}

func (r *rig) storedChunks() (rows int) {
	r.kv.ScanPrefix(kv.TableTimerChunks.Key(), func(kv.Key, []byte) bool {
		rows++
		return true
	})
	return rows
}

// wantCounts checks a counter, and closes it.
func (r *rig) wantCounts(counter *Counter, dues, times []int64) {
	r.t.Helper()
	defer func() { r.must(counter.Close()) }()
	got, err := counter.Before(r.t.Context(), times)
	r.must(err)
	for i, time := range times {
		if want, _ := slices.BinarySearch(dues, time); got[i] != uint64(want) {
			r.t.Fatalf("%d timers are counted before %d, want %d", got[i], time, want)
		}
	}
	first, last, err := counter.Span()
	if r.must(err); (first == nil) != (len(dues) == 0) || first != nil && (*first != dues[0] || *last != dues[len(dues)-1]) {
		r.t.Fatalf("the span is wrong for %v", dues)
	}
}

func TestCountsAgainstAModel(t *testing.T) {
	for seed := range uint64(4) {
		r, random, level := newRig(t, 0), rand.New(rand.NewPCG(seed, 0)), uint32(2)
		r.chunkTimers = 4 << seed
		pending, mostChunks := make(map[uint64]int64), 0
		for step := range int64(500) {
			now := start + step
			due := func() int64 { return now + []int64{0, 100, 100, random.Int64N(20), random.Int64N(400)}[random.IntN(5)] }
			counter, err := r.Counter(1)
			r.must(err)
			dues := slices.Sorted(maps.Values(pending))
			switch action := random.IntN(20); {
			case action < 8 && step < 400:
				for range 1 + random.IntN(20) {
					added := r.add(1, due())
					pending[added.Position] = added.Due
					r.add(2, added.Due)
				}
			case action < 12:
				for range random.IntN(30) {
					if position := 1 + random.Uint64N(r.position+1); pending[position] != 0 {
						r.disturb(position, due(), random.IntN(3) > 0, pending)
					}
				}
			case action < 14:
				for _, fired := range r.Fire(1, now, random.IntN(60)) {
					delete(pending, fired.Position)
				}
			case action < 18:
				for range random.IntN(20) {
					r.SplitChunks()
				}
			case action < 19:
				if step > 150 {
					level = 3
					r.SetLevel(level)
				}
				if r.reload(level); level < 3 && r.storedChunks() > 0 {
					t.Fatal("chunks are stored below level 3")
				}
			case random.IntN(10) == 0:
				r.DeleteTopic(1)
				clear(pending)
			}
			r.must(r.kv.Commit())
			times := []int64{-1, due(), due(), due(), due(), due(), due(), 1 << 60}
			slices.Sort(times)
			r.wantCounts(counter, dues, times) // It is of the moment before the step.
			mostChunks = max(mostChunks, len(r.lane(1).chunks))
		}
		r.DeleteTopic(1)
		r.Fire(2, 1<<60, 1<<20)
		if r.Flush(); mostChunks < 5 || r.storedChunks() > 0 {
			t.Fatalf("seed %d had at most %d chunks, and left %d rows", seed, mostChunks, r.storedChunks())
		}
	}
}

// A count scans at most one chunk for each time, so its cost and the memory follow from their sizes.
func TestChunksStayNeitherLargeNorMany(t *testing.T) {
	const timers, most = 3000, 32
	random := rand.New(rand.NewPCG(1, 1))
	for name, due := range map[string]func(i int64) int64{
		"at one time": func(int64) int64 { return start },
		"in a second": func(int64) int64 { return start + random.Int64N(1000) },
		"over a year": func(int64) int64 { return start + random.Int64N(365*24*hour) },
		"descending":  func(i int64) int64 { return start - i },
		"two delays":  func(i int64) int64 { return start + i + i%2*hour },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			r.chunkTimers = most
			check := func(when string) {
				t.Helper()
				all := r.lanes[1].chunks
				if len(all) > 4*int(r.Pending())/most+2 || slices.ContainsFunc(all, func(c chunk) bool { return c.count > most && c.first.due < c.last.due }) {
					t.Fatalf("%s, %d timers are in the chunks %v", when, r.Pending(), all)
				}
			}
			for i := range int64(timers) {
				if r.add(1, due(i)); i%100 == 99 {
					r.splitAll()
				}
			}
			if check("once sent"); name == "at one time" && len(r.lanes[1].chunks) > 1 {
				t.Fatalf("one due time takes %d chunks", len(r.lanes[1].chunks))
			}
			r.reload(2)
			r.splitAll()
			check("from the last release's data")
			r.Flush()
			r.SetLevel(3)
			r.reload(3)
			check("after a restart")
			for position := range uint64(timers) {
				if position%50 != 0 {
					r.disturb(position, 0, true, nil)
				}
			}
			check("once most are cancelled")
		})
	}
}
