package nodetest

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
)

// Serve is Start for one node, n1, on a folder that the caller has made. Its wall clock
// starts at now.
func Serve(t testing.TB, dir string, now time.Time, tune ...func(name string, tuning *cluster.Tuning)) *Cluster {
	t.Helper()
	c := &Cluster{t: t, tune: tune}
	c.ahead.Store(int64(time.Until(now)))
	t.TempDir() // Its removal must come after the nodes stop.
	t.Cleanup(c.close)
	c.Nodes = []*Node{{Name: "n1", Dir: dir, cluster: c, Address: freeAddress(t), HTTPAddress: freeAddress(t), peerAddress: freeAddress(t)}}
	c.Nodes[0].Start()
	return c
}
