package commitlog

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Appends on both sides of directBytes take turns, so cached and direct writes share blocks.
func TestJournalMixesSmallAndLargeAppends(t *testing.T) {
	for _, segmentBytes := range []int64{300_001, 1 << 20} {
		r, random := newJournal(t, segmentBytes), rand.New(rand.NewPCG(7, 8))
		var payloads []string
		for i := range 100 {
			size := []int{0, 100, blockBytes, directBytes - 100, 3 * directBytes}[random.IntN(5)] + random.IntN(200)
			if i == 80 {
				size = keptBufferBytes + 1
			}
			payloads = append(payloads, strings.Repeat(string(rune('a'+i%26)), size))
			if got, err := r.Read(r.add(payloads[i])[0]); err != nil || string(got) != payloads[i] {
				t.Fatalf("append %d of %d bytes reads as %d bytes, %v", i, size, len(got), err)
			}
			if rest := r.content(r.newest().Name())[r.newest().offsetOf(r.end):]; len(bytes.Trim(rest, "\x00")) > 0 {
				t.Fatalf("append %d left something after its end", i)
			}
			if info, err := r.newest().Stat(); err != nil || info.Size() != r.newest().size {
				t.Fatalf("append %d changed the segment's size: %v", i, err)
			}
			if random.IntN(25) == 0 {
				must(t, r.reopen())
				if len(r.replayed) != len(payloads) {
					t.Fatalf("replayed %d of %d records", len(r.replayed), len(payloads))
				}
			}
		}
		must(t, r.Check())
	}
}

// A scrub pulls blocks into the page cache just as a direct write replaces them.
func TestJournalReadsNoStaleBlockBesideAScrub(t *testing.T) {
	r := newJournal(t, 1<<20)
	var scrubs sync.WaitGroup
	done := make(chan struct{})
	defer scrubs.Wait()
	defer close(done)
	scrubs.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				paths, _ := filepath.Glob(filepath.Join(r.config.Dir, "*.seg"))
				_, _ = os.ReadFile(paths[len(paths)-1])
			}
		}
	})
	for i := range 300 {
		payload := strings.Repeat(string(rune('a'+i%26)), directBytes+i)
		if got, err := r.Read(r.add(payload)[0]); err != nil || string(got) != payload {
			t.Fatalf("append %d reads as %d bytes, %v", i, len(got), err)
		}
	}
	must(t, r.Check())
}

func TestJournalWritesDirectlyFromItsOwnMemory(t *testing.T) {
	r := newJournal(t, 1<<20)
	if r.tail.direct == nil {
		t.Skipf("this file system on %s has no direct writes", runtime.GOOS)
	}
	for _, length := range []int{directBytes, directBytes + blockBytes, zerosAhead} {
		fresh := tail{}
		if _, err := r.tail.direct.WriteAt(fresh.withRoom(length), blockBytes); err != nil {
			t.Errorf("%d bytes would go through the cache: %v", length, err)
		}
	}
}

func TestJournalDoesWithoutDirectWrites(t *testing.T) {
	r := newJournal(t, 1<<20)
	must(t, r.tail.close())
	large := strings.Repeat("x", 2*directBytes)
	r.add("small")
	r.add(large)
	r.wantAfterOpen("small", large)
}
