package cluster

import (
	"testing"

	"github.com/ferrymq/ferry/cluster/raftstore"
)

func TestLongBatchThatAdvancesIsNotAHungDisk(t *testing.T) {
	var applied uint64
	w := watch{activity: &raftstore.Activity{}, steps: func() uint64 { return applied }}
	w.activity.Begin()
	for applied = range 5 {
		w.tick()
	}
	if w.stuck != 0 {
		t.Fatalf("stuck for %d ticks while entries were applied", w.stuck)
	}
	if w.tick(); w.stuck != 1 {
		t.Fatalf("stuck for %d ticks after one with no progress", w.stuck)
	}
}
