// Command plant shows that the fault runs can fail. It builds Ferry with one known
// bug at a time, runs scripts/jepsen.sh against it, and passes only if the run
// exits 1 and a check that the bug should trip is among the anomalies. The source
// tree is never changed: each bug is a few replacements in a build overlay.
//
// Builds take turns, and runs go side by side, each in a sandbox of its own. The
// exit code is 0 if every trial passed, 1 if one did not, and 2 if one could not run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
)

type options struct {
	plants           []plant
	control          bool
	seed             uint64
	repeat, parallel int
	out              string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code, err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "plant:", err)
		code = 2
	}
	os.Exit(code)
}

func run(ctx context.Context) (code int, err error) {
	var o options
	only := flag.String("only", "", "plant only these `NAMES`, with commas between")
	list := flag.Bool("list", false, "list the bugs, and the runs that expose them")
	flag.BoolVar(&o.control, "control", false, "also run the unplanted build on each bug's settings, which must be clean")
	flag.Uint64Var(&o.seed, "seed", 0, "the first `SEED` (default: a random one)")
	flag.IntVar(&o.repeat, "repeat", 1, "try each bug on `N` seeds, all of which must catch it")
	flag.IntVar(&o.parallel, "parallel", 3, "make up to `N` runs at a time")
	flag.StringVar(&o.out, "out", "", "the `DIR` for the runs' reports (default: a new one under bin/plants)")
	flag.Parse()
	if flag.NArg() > 0 || o.repeat < 1 || o.parallel < 1 {
		return 0, errors.New("it takes only flags, and --repeat and --parallel are at least 1; see --help")
	}
	if o.plants, err = choose(*only); err != nil {
		return 0, err
	}
	if *list {
		for _, p := range o.plants {
			fmt.Printf("%s\n  %s\n  run:    %s\n  expect: %s\n", p.name, p.story, strings.Join(p.args(), " "), strings.Join(p.expect, " or "))
		}
		return 0, nil
	}
	if o.seed == 0 {
		o.seed = 1 + rand.Uint64N(1e9)
	}
	root, err := moduleRoot(ctx)
	if err != nil {
		return 0, err
	}
	if o.out == "" {
		o.out = filepath.Join(root, "bin", "plants", time.Now().Format("20060102-150405"))
	}
	if o.out, err = filepath.Abs(o.out); err != nil {
		return 0, err
	}
	trials, err := tryAll(ctx, root, o)
	if err != nil {
		return 0, err
	}
	return conclude(os.Stdout, trials)
}

func choose(names string) ([]plant, error) {
	if names == "" {
		return plants, nil
	}
	wanted := strings.Split(names, ",")
	for _, name := range wanted {
		if !slices.ContainsFunc(plants, func(p plant) bool { return p.name == name }) {
			return nil, fmt.Errorf("no bug is called %q; see --list", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(plants), func(p plant) bool { return !slices.Contains(wanted, p.name) }), nil
}

func tryAll(ctx context.Context, root string, o options) (trials []*trial, err error) {
	scratch, err := os.MkdirTemp("", "ferry-plant-")
	if err != nil {
		return nil, err
	}
	// No binary with a planted bug outlives the command.
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()

	// All is built first, so that the compiler starves no cluster.
	var unplanted string
	if o.control {
		fmt.Println("Building the control")
		if unplanted, err = build(ctx, root, scratch, "nothing", nil); err != nil {
			return nil, err
		}
	}
	for _, p := range o.plants {
		fmt.Println("Building", p.name)
		planted, err := build(ctx, root, scratch, p.name, p.edits)
		if err != nil {
			return nil, err
		}
		for i := range uint64(o.repeat) {
			trials = append(trials, newTrial(p, planted, o.seed+i, false, o.out))
			if o.control {
				trials = append(trials, newTrial(p, unplanted, o.seed+i, true, o.out))
			}
		}
	}

	var running sync.WaitGroup
	turns := make(chan struct{}, o.parallel)
	for _, t := range trials {
		if turns <- struct{}{}; ctx.Err() != nil {
			break
		}
		running.Go(func() {
			fmt.Println("Running", filepath.Base(t.dir))
			t.run(ctx, filepath.Join(root, "scripts", "jepsen.sh"))
			<-turns
		})
	}
	running.Wait()
	return trials, context.Cause(ctx)
}

// conclude prints the table, and returns the exit code.
func conclude(w io.Writer, trials []*trial) (code int, err error) {
	rows, notes := []string{"\nBUG\tWORKLOAD\tFAULTS\tSEED\tTIME\tRESULT\tCHECKS THAT FIRED (* expected)"}, []string{""}
	for _, t := range trials {
		result, severity := t.result()
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%d\t%s\t%s\t%s",
			t.plant.name, t.plant.workload, t.plant.faults, t.seed, t.took.Round(time.Second), result, t.describeChecks()))
		if code = max(code, severity); t.err != nil {
			notes = append(notes, fmt.Sprintf("%s: %v", result, t.err))
		} else if severity > 0 {
			notes = append(notes, fmt.Sprintf("%s: see %s", result, t.logPath()))
		}
	}
	notes = append(notes, "The reports are in "+filepath.Dir(trials[0].dir))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err = fmt.Fprintln(table, strings.Join(append(rows, notes...), "\n"))
	return code, errors.Join(err, table.Flush())
}
