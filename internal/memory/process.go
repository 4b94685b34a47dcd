package memory

import (
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// LeastBytes is the smallest budget that may be asked for.
	LeastBytes = 128 << 20
	// The ballast counts as live heap, so a small heap is not collected many times a
	// second. Its pages are never touched, so it uses no physical memory.
	ballastBytes = 64 << 20
)

var ballast []byte

// Default is the budget of a process that is given none: its container's limit, or else
// half of the machine's memory.
func Default() int64 {
	// Either is zero if the system does not say.
	container, _ := memlimit.FromCgroup()
	machine, _ := memlimit.FromSystem()
	return defaultOf(container, machine)
}

func defaultOf(container, machine uint64) int64 {
	switch {
	case container > 0 && (container < machine || machine == 0):
		return int64(container)
	case machine > 0:
		return int64(machine / 2)
	default:
		return defaultBytes
	}
}

// TuneCollector sets the garbage collector's target, unless GOGC is set. Call
// TuneCollector and LimitProcess from the main goroutine only.
func TuneCollector() {
	// Most of the heap is pointer-free tables and caches, which are cheap to mark. The
	// default, 100, would let garbage double the heap.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
		ballast = make([]byte, ballastBytes)
	}
}

// LimitProcess has the collector keep the process within a budget, or within GOMEMLIMIT if
// that is less. An eighth is left for what Go does not count: the program, mapped files
// and sockets.
func LimitProcess(budget int64) {
	// The ballast counts against the limit too.
	if budget < 16*ballastBytes && ballast != nil {
		ballast = nil
		debug.FreeOSMemory()
	}
	debug.SetMemoryLimit(min(budget-budget/8, debug.SetMemoryLimit(-1)))
}
