package main

import (
	"os"
	"runtime/debug"
	"syscall"
)

// abortOnCrash makes a panic or an out-of-memory error end the process with SIGABRT. By default Go
// exits with 2, which Ferry uses for bad usage, so a supervisor would not restart the node.
func abortOnCrash() {
	// Disable core dumps: they hold messages and secrets, and writing one delays the restart. The
	// limit is 1 because Linux pipes the core to a handler at any other limit, 0 included. The
	// call can fail only if the hard limit is 0.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Cur: 1, Max: 1})
	}
	debug.SetTraceback("crash")
}
