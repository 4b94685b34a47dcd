package cluster_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
)

// Looking for a copy can take longer than a repair waits for a leader.
func TestASlowRepairStillAsksTheLeader(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	r.send(1, 10)
	c := r.nodes[2]
	r.awaitApplied(c)
	before := c.id()
	c.stop()
	indexes, err := filepath.Glob(filepath.Join(c.path, "shard-0", "state", "index", "*"))
	must(t, err)
	file, err := os.OpenFile(indexes[0], os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte("wrong"), 20)
	must(t, err)
	must(t, file.Close())

	r.network.onFetch.Store(new(func(ctx context.Context) { <-ctx.Done() }))
	c.repairs, c.tuning.ElectionTimeout = true, 15*time.Millisecond
	if c.start(); c.id() == before {
		t.Fatal("the node opened with its damage, though a leader was up")
	}
}
