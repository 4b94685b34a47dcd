// Command node is built as `ferry`: a broker, and the commands that talk to one.
// Build it with make; `go install` would name it after this folder.
package main

import (
	"os"

	"github.com/ferrymq/ferry/internal/cli"
	"github.com/ferrymq/ferry/internal/memory"
)

// version is stamped by the Makefile.
var version = "dev"

func main() {
	abortOnCrash()
	memory.TuneCollector()
	os.Exit(cli.Main(version))
}
