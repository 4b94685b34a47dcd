package fsm

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"testing"

	"github.com/ferrymq/ferry/internal/proposal"
)

// releasedLog is a run of a model test on an earlier release: its entries, and the state
// hash that the release computed at each verify command. Acks have no request id, as
// when a leader proposes them.
type releasedLog struct {
	Entries []proposal.Entry
	Hashes  map[uint64]string
}

// In a rolling upgrade both versions apply the same entries. The models reach much that
// a real cluster seldom does, such as push consumers that go and clocks that step back.
func TestTheLastReleasesLogsGiveItsHashes(t *testing.T) {
	t.Parallel()
	packed, err := os.ReadFile("released/level-2.json.gz")
	if err != nil {
		t.Fatal(err)
	}
	var logs map[string]releasedLog
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = json.NewDecoder(unpacked).Decode(&logs)
	}
	if err != nil || len(logs) == 0 {
		t.Fatalf("read %d logs: %v", len(logs), err)
	}
	for name, log := range logs {
		t.Run(name, func(t *testing.T) {
			r, compared := newRig(t, 1<<20), 0
			for _, entry := range log.Entries {
				r.must(r.Apply([]proposal.Entry{entry}))
				if want := log.Hashes[entry.Index]; want != "" {
					got, err := r.Hash(t.Context(), entry.Index)
					if r.must(err); got != want {
						t.Fatalf("at entry %d the state hashes to %s, not %s; keep what changed for level %d", entry.Index, got, want, FeatureLevel)
					}
					compared++
				}
			}
			if compared == 0 {
				t.Fatal("the log has no hash")
			}
		})
	}
}
