// Command bench measures Ferry side by side with NATS JetStream and RocketMQ.
// Each system is three local processes, and one generator drives them all, one
// at a time, in interleaved rounds. It needs Linux. Run it with `make bench`.
//
// It exits 1 if a row failed or the run was cut short, and 2 on bad usage. A
// missed target is a result, not a failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/ferrymq/ferry/scripts/bench/internal/bare"
	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
	"github.com/ferrymq/ferry/scripts/bench/rocketmq"
)

func main() {
	if len(os.Args) == 3 && os.Args[1] == bare.Command {
		exit(1, bare.Serve(os.Args[2]))
	}
	options, err := parseOptions(os.Args[1:], os.Stderr)
	switch {
	case errors.Is(err, flag.ErrHelp):
	case err != nil:
		exit(2, err)
	case options.report != "":
		exit(1, redraw(options))
	default:
		exit(1, measure(options))
	}
}

func exit(code int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(code)
	}
}

func redraw(options options) error {
	results, err := report.Load(options.report)
	if err != nil {
		return err
	}
	fmt.Print(results.Text())
	return results.Save(options.out)
}

func measure(options options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A closed pipe must not skip the cleanup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if slices.ContainsFunc(plan(options), func(j job) bool { return j.subject.Kind == system.RocketMQ }) {
		if err := rocketmq.Isolate(ctx); err != nil {
			return fmt.Errorf("%w; --systems can leave rocketmq out", err)
		}
	}
	results, err := runAll(ctx, options)
	if results == nil || len(results.Cells) == 0 {
		return err
	}
	fmt.Print(results.Text())
	if err := errors.Join(err, results.Save(options.out)); err != nil {
		return err
	}
	progress("saved results.json, results.md and ratios.svg in %s", options.out)
	if failures := results.Failures(); failures > 0 {
		return fmt.Errorf("%d measurements failed; the notes above say why", failures)
	}
	return nil
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
