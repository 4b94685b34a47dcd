package workload

import (
	"fmt"
	"strings"
)

// Names lists the workloads.
var Names = []string{"queue", "timers", "fifo", "lite", "txn"}

// New returns the named workload.
func New(name string, env Env) (Workload, error) {
	switch name {
	case "queue":
		return newQueue(env), nil
	case "timers":
		return newTimers(env), nil
	case "fifo":
		return newFIFO(env), nil
	case "lite":
		return newLite(env), nil
	case "txn":
		return newTxn(env), nil
	default:
		return nil, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(Names, ", "))
	}
}
