package workload

import (
	"fmt"
	"strings"
)

// Names lists the workloads.
var Names = []string{
	"queue", "timers", "fifo", "runs", "lite", "txn", "ids", "keys", "replace", "schedules", "filters", "priority", "redrive", "retention",
	"push", "crash", "broadcast", "remoting", "go-client", "topics",
}

// New returns the named workload.
func New(name string, env Env) (Workload, error) {
	switch name {
	case "queue":
		return newQueue(env), nil
	case "timers":
		return newTimers(env), nil
	case "fifo":
		return newFIFO(env), nil
	case "runs":
		return newRuns(env), nil
	case "lite":
		return newLite(env), nil
	case "txn":
		return newTxn(env), nil
	case "ids":
		return newIDs(env), nil
	case "keys":
		return newTimerKeys(env), nil
	case "replace":
		return newReplace(env), nil
	case "schedules":
		return newSchedules(env), nil
	case "filters":
		return newFilters(env), nil
	case "priority":
		return newPriority(env), nil
	case "redrive":
		return newRedrive(env), nil
	case "retention":
		return newRetention(env), nil
	case "push":
		return newPush(env), nil
	case "crash":
		return newCrash(env), nil
	case "broadcast":
		return newBroadcast(env), nil
	case "remoting":
		return newRemoting(env), nil
	case "go-client":
		return newGoClient(env), nil
	case "topics":
		return newTopics(env), nil
	default:
		return nil, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(Names, ", "))
	}
}
