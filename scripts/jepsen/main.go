//go:build linux

// Command jepsen drives a real cluster through faults, and checks Ferry's promises
// against what its clients saw. scripts/jepsen.sh builds and starts it.
//
// The first process only reads the flags and waits. Each run is a second one, in
// namespaces of its own, so any number of runs can share a machine.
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
	// A closed pipe, as after `| head`, must not skip the tidying up.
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
	if err := claim(o.out); err != nil {
		return exitNotRun, err
	}
	fmt.Printf("%s\n  output: %s\n", o.command(), o.out)
	return lab.Isolate(ctx, append(o.args(), "--out", o.out, "--ferry", o.ferry))
}

// claim makes a run's folder. One run's files must not pass for another's.
func claim(folder string) error {
	if entries, _ := os.ReadDir(folder); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; give --out an empty or new folder", folder)
	}
	return os.MkdirAll(folder, 0o755)
}
