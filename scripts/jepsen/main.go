//go:build linux

// Command jepsen tests a real cluster in the manner of Jepsen: workloads record a history of operations while a
// nemesis injects faults, and checkers then compare that history with Ferry's guarantees. scripts/jepsen.sh
// builds and starts it.
//
// The parent process only parses the flags and waits. Each run is a child process in namespaces of its own, so
// any number of runs can share a machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

const (
	exitClean     = 0
	exitAnomalies = 1
	exitNotRun    = 2
)

func main() {
	code, err := start(os.Args[1:])
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "jepsen:", err)
		code = exitNotRun
	}
	os.Exit(code)
}

func start(args []string) (int, error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A closed pipe, as after `| head`, must not skip the cleanup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	o, err := parseOptions(args)
	switch {
	case err != nil:
		return exitClean, err
	case o.list:
		return exitClean, list(o)
	case lab.Inside():
		return runInside(ctx, o)
	}
	if err := o.prepare(); err != nil {
		return exitNotRun, err
	}
	if o.matrix {
		return matrix(ctx, o)
	}
	return isolate(ctx, o)
}

func isolate(ctx context.Context, o options) (int, error) {
	if err := makeOutDir(o.out); err != nil {
		return exitNotRun, err
	}
	fmt.Printf("%s\n  output: %s\n", o.command(), o.out)
	return lab.Isolate(ctx, append(o.args(), "--out", o.out, "--ferry", o.ferry))
}

// makeOutDir creates a run's output folder. It must be empty, so that the files of two runs never mix.
func makeOutDir(folder string) error {
	if entries, _ := os.ReadDir(folder); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; give --out an empty or new folder", folder)
	}
	return os.MkdirAll(folder, 0o755)
}
