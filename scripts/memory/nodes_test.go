//go:build memory && linux

package memory_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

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
			wrapper = []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, newCgroup(t, limit)}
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

// newCgroup creates a memory cgroup with no swap, and returns its cgroup.procs file.
func newCgroup(t *testing.T, limit int64) string {
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	// In version 2, a cgroup that has processes can have no children with limits.
	parent, settings := "/sys/fs/cgroup", [][2]string{{"memory.max", fmt.Sprint(limit)}, {"memory.swap.max", "0"}}
	if path := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); path != nil {
		parent, settings = "/sys/fs/cgroup/memory"+string(path[1]), [][2]string{{"memory.limit_in_bytes", fmt.Sprint(limit)}, {"memory.swappiness", "0"}}
	}
	dir, err := os.MkdirTemp(parent, "ferry-test-")
	if err != nil {
		t.Fatalf("%v; this test needs root, and cgroups with the memory controller", err)
	}
	t.Cleanup(func() { must(t, os.Remove(dir)) })
	must(t, os.WriteFile(filepath.Join(dir, settings[0][0]), []byte(settings[0][1]), 0))
	_ = os.WriteFile(filepath.Join(dir, settings[1][0]), []byte(settings[1][1]), 0) // A system with no swap may lack it.
	return filepath.Join(dir, "cgroup.procs")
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
