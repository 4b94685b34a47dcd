//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/nemesis"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/workload"
)

type options struct {
	workloads, faults, scenario     string
	nodes, shards                   int
	duration                        time.Duration
	seed                            uint64
	sizes                           nemesis.Sizes
	raftLog                         string
	out, ferry                      string
	list, matrix, expectCorrections bool
	secured, moving                 bool

	// plan is derived from faults or scenario.
	plan nemesis.Plan
}

func parseOptions(args []string) (options, error) {
	o := options{sizes: nemesis.Sizes{Bytes: 2 << 30}}
	flags := flag.NewFlagSet("scripts/jepsen.sh", flag.ContinueOnError)
	flags.StringVar(&o.workloads, "workload", "all", "a comma `list` of workloads to run at once, all or none; a scenario that measures has queue")
	flags.StringVar(&o.faults, "faults", "mixed", "a comma `list` of faults that take turns, none, or mixed for all in random order")
	flags.StringVar(&o.scenario, "scenario", "", "the `name` of a scenario, in place of --faults")
	flags.StringVar(&o.raftLog, "raft-log", "segments", "the nodes' `store` for Raft's log: segments or bolt")
	flags.BoolVar(&o.secured, "secured", false, "use TLS and users (default: only with --faults mixed)")
	flags.IntVar(&o.nodes, "nodes", 3, "3 or 5; with several shards, 5 to 9, and 6 by default")
	flags.IntVar(&o.shards, "shards", 1, "how many shards the cluster has, up to 8")
	flags.BoolVar(&o.moving, "moving", false, "keep replicas moving during the faults (default: only with --faults mixed and several shards)")
	flags.DurationVar(&o.duration, "duration", 30*time.Second, "how long the faults go on, or longer if each has not had a turn")
	flags.Uint64Var(&o.seed, "seed", 0, "decides the faults and the workloads' choices (default: a fresh one)")
	flags.StringVar(&o.out, "out", "", "an empty or new `folder` for the report and the logs (default: one under bin/jepsen)")
	flags.StringVar(&o.ferry, "ferry", "", "the node's `binary`, built with -tags faults (default: build it)")
	flags.IntVar(&o.sizes.Kills, "kills", 9, "leaders that the failover scenario kills")
	flags.Func("bytes", "the `size` of the catch-up scenario's backlog, in MiB or GiB (default 2GiB)", func(text string) (err error) {
		o.sizes.Bytes, err = parseSize(text)
		return err
	})
	flags.BoolVar(&o.list, "list", false, "list the workloads, faults and scenarios")
	flags.BoolVar(&o.matrix, "matrix", false, "make one run for each fault, and print a table")
	flags.BoolVar(&o.expectCorrections, "expect-corrections", false, "fail unless the correction path ran for each of its four causes")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return o, err
	} else if err != nil {
		return o, errors.New("bad usage; the flags are listed above")
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if o.shards > 1 && !given["nodes"] {
		o.nodes = 6
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("%q is not a flag; --help lists them", flags.Arg(0))
	case o.shards < 1 || o.shards > 8:
		return o, fmt.Errorf("--shards is %d, and must be from 1 to 8", o.shards)
	case o.shards > 1 && (o.nodes < 5 || o.nodes > 9):
		return o, fmt.Errorf("--nodes is %d, and with several shards must be from 5 to 9", o.nodes)
	case o.moving && o.shards == 1:
		return o, errors.New("--moving needs --shards above 1")
	case o.shards == 1 && o.nodes != 3 && o.nodes != 5:
		return o, fmt.Errorf("--nodes is %d, and must be 3 or 5", o.nodes)
	case o.raftLog != "segments" && o.raftLog != "bolt":
		return o, fmt.Errorf("--raft-log is %q, and must be segments or bolt", o.raftLog)
	case o.duration <= 0 || o.sizes.Kills <= 0:
		return o, errors.New("--duration and --kills must be above zero")
	case o.scenario != "" && (given["faults"] || o.matrix):
		return o, errors.New("--scenario goes with neither --faults nor --matrix")
	case o.matrix && (o.faults == "none" || o.expectCorrections):
		return o, errors.New("--matrix needs some faults, and no single fault can meet --expect-corrections")
	}
	if !given["seed"] {
		o.seed = uint64(rand.Uint32())
	}
	if !given["secured"] {
		o.secured = o.scenario == "" && o.faults == "mixed"
	}
	if !given["moving"] {
		o.moving = o.shards > 1 && o.scenario == "" && o.faults == "mixed" && !o.matrix
	}
	if err := o.choosePlan(); err != nil {
		return o, err
	}
	o.plan.Corrections, o.plan.Moves = o.expectCorrections, o.moving
	if o.plan.Measures && !given["workload"] {
		o.workloads = "queue"
	}
	for _, name := range o.workloadNames() {
		if !slices.Contains(workload.Names, name) {
			return o, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(workload.Names, ", "))
		}
	}
	return o, nil
}

func parseSize(text string) (int64, error) {
	for unit, shift := range map[string]int{"MiB": 20, "GiB": 30} {
		if number, found := strings.CutSuffix(text, unit); found {
			if count, err := strconv.ParseInt(number, 10, 24); err == nil && count<<shift >= 16<<20 {
				return count << shift, nil
			}
		}
	}
	return 0, errors.New("write it as 64MiB or 2GiB; the least is 16MiB")
}

func (o *options) choosePlan() (err error) {
	if o.scenario == "" {
		if o.plan, err = nemesis.ParsePlan(o.faults); err == nil {
			o.plan, err = o.plan.For(o.shards)
		}
		return err
	}
	for _, scenario := range nemesis.Scenarios(o.sizes) {
		if scenario.Name == o.scenario {
			o.plan, err = scenario.Plan.For(o.shards)
			return err
		}
	}
	return fmt.Errorf("there is no scenario %q; --list shows them", o.scenario)
}

func (o options) workloadNames() []string {
	switch o.workloads {
	case "all":
		return workload.Names
	case "none":
		return nil
	}
	return slices.Compact(slices.Sorted(strings.SplitSeq(o.workloads, ",")))
}

// prepare checks the paths, and makes them absolute.
func (o *options) prepare() (err error) {
	if o.ferry == "" {
		return errors.New("--ferry is needed; scripts/jepsen.sh builds one")
	}
	if o.ferry, err = filepath.Abs(o.ferry); err != nil {
		return err
	}
	if _, err := exec.LookPath(o.ferry); err != nil {
		return fmt.Errorf("--ferry: %w", err)
	}
	if o.out == "" {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		o.out = filepath.Join(filepath.Dir(self), "jepsen", fmt.Sprintf("%s-%d-%d", time.Now().Format("20060102-150405"), o.seed, os.Getpid()))
	}
	if o.out, err = filepath.Abs(o.out); err == nil && (strings.HasPrefix(o.out, "/run/") || strings.HasPrefix(o.ferry, "/run/")) {
		return errors.New("a run has a /run of its own, so --out and --ferry must be elsewhere")
	}
	return err
}

// args returns the flags that determine what a run does.
func (o options) args() []string {
	args := []string{"--faults", o.faults}
	switch o.scenario {
	case "":
	case "failover":
		args = []string{"--scenario", o.scenario, "--kills", strconv.Itoa(o.sizes.Kills)}
	case "catch-up":
		args = []string{"--scenario", o.scenario, "--bytes", fmt.Sprintf("%dMiB", o.sizes.Bytes>>20)}
	default:
		args = []string{"--scenario", o.scenario}
	}
	args = append(args, "--secured="+strconv.FormatBool(o.secured), "--raft-log", o.raftLog, "--workload", o.workloads, "--nodes", strconv.Itoa(o.nodes), "--duration", o.duration.String(), "--seed", strconv.FormatUint(o.seed, 10))
	if o.shards > 1 {
		args = append(args, "--shards", strconv.Itoa(o.shards), "--moving="+strconv.FormatBool(o.moving))
	}
	if o.expectCorrections {
		args = append(args, "--expect-corrections")
	}
	return args
}

// command returns the command line that repeats the run.
func (o options) command() string { return "scripts/jepsen.sh " + strings.Join(o.args(), " ") }

func list(o options) error {
	rows := []string{"Workloads: " + strings.Join(workload.Names, ", "), "", "Faults (a first word, such as kill, stands for all that share it):"}
	for _, fault := range nemesis.Faults {
		rows = append(rows, "  "+fault.Name+"\t"+fault.About)
	}
	rows = append(rows, "", "Scenarios:")
	for _, scenario := range nemesis.Scenarios(o.sizes) {
		rows = append(rows, "  "+scenario.Name+"\t"+scenario.About)
	}
	return printTable(rows)
}

func printTable(rows []string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintln(table, strings.Join(rows, "\n"))
	return errors.Join(err, table.Flush())
}
