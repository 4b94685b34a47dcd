// Package launchtest ties the nodes of package launch to a test.
package launchtest

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// Timeout bounds each wait. It only turns a hang into a failure.
const Timeout = time.Minute

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// NewNode is launch.NewNode. When the test ends the node is killed, and a failed test prints the end of its log.
func NewNode(t *testing.T, binary, dir, name string) *launch.Node {
	t.Helper()
	n, err := launch.NewNode(binary, dir, name)
	Must(t, err)
	t.Cleanup(func() {
		if n.Process == nil {
			return
		}
		if n.Kill(); t.Failed() {
			t.Logf("the log of %s:\n%s", name, n.LogTail(6<<10))
		}
	})
	return n
}

// ExpectRunning fails the test if a node that was started has exited.
func ExpectRunning(t *testing.T, nodes []*launch.Node) {
	t.Helper()
	for _, n := range nodes {
		if n.Process != nil && !n.Running() {
			t.Fatalf("node %s has died: %v", n.Name, n.State())
		}
	}
}

// Eventually repeats check until it returns nil. It ends the test after Timeout, when one
// of the nodes exits, or when the test has failed in another goroutine.
func Eventually(t *testing.T, nodes []*launch.Node, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		ExpectRunning(t, nodes)
		switch {
		case t.Failed():
			t.FailNow()
		case err == nil:
			return
		case time.Now().After(deadline):
			t.Fatalf("after %s: %v", Timeout, err)
		}
	}
}
