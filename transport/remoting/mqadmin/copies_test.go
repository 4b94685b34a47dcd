package mqadmin

import (
	"slices"
	"testing"
	"time"
)

func TestOneCopyOfEachSearchIsAnswered(t *testing.T) {
	copies, now := &searchCopies{open: map[uint64]awaitedCopies{}}, time.Now()
	var answered []bool
	for _, key := range []uint64{1, 1, 2, 1, 2, 2, 1} {
		answered = append(answered, copies.admit(key, 2, now))
	}
	if want := []bool{true, false, true, false, false, false, true}; !slices.Equal(answered, want) {
		t.Fatalf("got %v, want %v", answered, want)
	}
	if !copies.admit(1, 2, now.Add(2*copyWait)) {
		t.Fatal("a later search was taken for a copy that never came")
	}
	for key := range uint64(2 * openSearches) {
		copies.admit(key, 2, now)
	}
	if len(copies.open) > openSearches {
		t.Fatalf("%d searches are remembered", len(copies.open))
	}
}
