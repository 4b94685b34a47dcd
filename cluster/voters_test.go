package cluster

import (
	"testing"
	"time"
)

func TestOnlyAnUnbrokenSilenceCostsAVote(t *testing.T) {
	began := time.Now()
	var silent absences
	for second, round := range [][]string{{"a", "b"}, {"b"}, {"a", "b"}, {"a", "b"}} {
		silent = silent.update(round, began.Add(time.Duration(second)*time.Second))
	}
	if early, gone := silent.since(began), silent.since(began.Add(time.Second)); early != "" || gone != "b" {
		t.Fatalf("%q and %q are gone", early, gone)
	}
	if gone := silent.update([]string{"a"}, began.Add(time.Minute)).since(began.Add(time.Second)); gone != "" {
		t.Fatalf("%q is gone", gone)
	}
}
