// Command node is built as `ferry`: a broker, and the commands that talk to one.
// Build it with make; `go install` would name it after this folder.
package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/ferrymq/ferry/internal/cli"
)

// version is stamped by the Makefile.
var version = "dev"

// The collector counts the ballast as live, so a small heap is not collected many
// times a second. It is never touched, and so takes no memory itself.
const ballastBytes = 64 << 20

func main() {
	abortOnCrash()
	var ballast []byte
	// Most of the heap is tables and caches with no pointers, which are cheap to
	// collect around. The default would keep as much again in garbage.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
		ballast = make([]byte, ballastBytes)
	}
	status := cli.Main(version)
	runtime.KeepAlive(ballast)
	os.Exit(status)
}
