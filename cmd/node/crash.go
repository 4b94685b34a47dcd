package main

import (
	"os"
	"runtime/debug"
	"syscall"
)

// abortOnCrash has a panic, or a lack of memory, end the process by SIGABRT. Go would
// exit with 2, which here means bad usage, and which a supervisor therefore does not restart.
func abortOnCrash() {
	// A core holds messages and secrets, and writing it delays the restart. Linux pipes one
	// to a handler at any limit but 1. Only a limit of 0 can refuse the change.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Cur: 1, Max: 1})
	}
	debug.SetTraceback("crash")
}
