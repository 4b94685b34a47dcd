package raftstore

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A flip either is refused as damage, or lies where it changes nothing. A panic in
// bbolt would end the test binary.
func TestLongNoFlippedBitIsTakenForGood(t *testing.T) {
	f := newFixture(t, true)
	f.append(1, 30, 1, 300)
	f.append(31, 32, 2, 9000)
	must(t, f.Votes.SetUint64([]byte(voteTermKey), 9))
	must(t, f.Votes.Set([]byte(candidateKey), []byte("somebody")))
	f.close()
	random, pageBytes, refused := rand.New(rand.NewPCG(1, 2)), os.Getpagesize(), 0
	for _, name := range []string{logFile, voteFile} {
		whole := f.read(name)
		for range 120 {
			// The headers and the elements are what no entry's checksum covers.
			at := random.IntN(len(whole)/pageBytes)*pageBytes + random.IntN(16<<random.IntN(5))
			spoiled := bytes.Clone(whole)
			spoiled[at] ^= 1 << random.IntN(8)
			must(t, os.WriteFile(f.path(name), spoiled, 0o600))
			if err := f.reopen(); fault.CodeOf(err) == apipb.Code_DAMAGED {
				refused++
				continue
			} else if err != nil {
				t.Fatalf("byte %d of %s: %v", at, name, err)
			}
			f.wantBounds(1, 32)
			var entry raft.Log
			candidate, _ := f.Votes.Get([]byte(candidateKey))
			if must(t, f.Log.read(31, &entry, false)); string(candidate) != "somebody" || len(f.failures) > 0 {
				t.Fatalf("byte %d of %s: the vote is for %q, and the failures are %v", at, name, candidate, f.failures)
			}
			f.close()
		}
		must(t, os.WriteFile(f.path(name), whole, 0o600))
	}
	if refused < 15 {
		t.Fatalf("only %d flips hit anything", refused)
	}
}

func TestScrubFindsWhatTheCacheHides(t *testing.T) { eachLog(t, scrubFindsWhatTheCacheHides) }

func scrubFindsWhatTheCacheHides(t *testing.T, bolt bool) {
	for name, text := range map[string][]byte{theLog: body(2), voteFile: []byte(hardStateKey)} {
		f := newFixture(t, bolt)
		f.append(1, 3, 1, 0)
		if f.Scrub(t.Context()); len(f.failures) > 0 {
			t.Fatal(f.failures)
		}
		f.flip(name, text)
		if f.Scrub(t.Context()); len(f.failures) == 0 || fault.CodeOf(f.failures[0]) != apipb.Code_DAMAGED {
			t.Errorf("a flip in %s gave %v", name, f.failures)
		}
	}
}

func TestADamagedLastIndexFileIsWrittenAgain(t *testing.T) {
	f := newFixture(t, false)
	f.append(1, 3, 1, 0)
	must(t, os.Truncate(f.path(lastIndexName), 3))
	for _, want := range []bool{true, false} {
		if mended, err := f.Log.MendLastIndex(); err != nil || mended != want {
			t.Fatalf("got %t, %v", mended, err)
		}
	}
	if reached, err := readLastIndex(f.path(lastIndexName)); err != nil || reached != 3 {
		t.Fatalf("the last index is %d, %v", reached, err)
	}
}
