package broker_test

import (
	"runtime/pprof"
	"strings"
	"testing"
)

// It is not parallel, since it looks at every goroutine of the process.
func TestANodeAsksOthersForALeaderOnlyAfterTheSplit(t *testing.T) {
	asks := func() bool {
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		return strings.Contains(stacks.String(), "askForLeader")
	}
	c, _ := alone(t)
	if asks() {
		t.Error("the node of an unsplit cluster asks")
	}
	if c.AddShard(); !asks() {
		t.Error("the node of a split cluster does not ask")
	}
}
