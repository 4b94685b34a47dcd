//go:build memory && linux

package memory_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/scripts/internal/cgroup"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

var (
	must  = launchtest.Must
	probe = launch.NewProbe(nil, launchtest.Timeout)
)

// start runs count processes of `ferry serve` as a cluster that the first leads, or one
// of `ferry dev`. With a limit, each has a memory cgroup of its own.
func start(t *testing.T, count int, limit int64, command string, flags ...string) (nodes []*launch.Node) {
	for i := range count {
		// The cgroup is made first, so that the node is killed before it is removed.
		var wrapper []string
		if limit > 0 {
			group, err := cgroup.Memory(limit)
			must(t, err)
			t.Cleanup(func() { must(t, group.Remove()) })
			wrapper = group.Wrapper()
		}
		n := launchtest.NewNode(t, *binary, t.TempDir(), fmt.Sprint("n", i+1))
		n.Dev, n.Flags, n.Wrapper = command == "dev", flags, wrapper
		nodes = append(nodes, n)
	}
	if nodes[0].Dev {
		must(t, nodes[0].Start())
	} else {
		_, err := launch.StartCluster(t.Context(), nodes)
		must(t, err)
	}
	return nodes
}

// procStatus returns a field of /proc/PID/status in bytes, or 0 once the process has exited.
func procStatus(n *launch.Node, name string) int64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	_, rest, _ := strings.Cut(string(text), name+":")
	var kibibytes int64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// resetPeak resets VmHWM, the peak resident size.
func resetPeak(n *launch.Node) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", n.PID()), []byte("5"), 0)
}
