package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/rows"
)

const shortestDuration = 100 * time.Millisecond

type options struct {
	subjects         []*subject
	rows             []rows.Row
	rounds           int
	duration         time.Duration
	scale            float64
	verify           bool
	dir, out, report string
}

func parseOptions(args []string, usage io.Writer) (o options, err error) {
	var variants []*subject
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("ferry", "add a Ferry, as `label=binary[,serve-flag...]`, whatever --systems says; repeats", func(value string) error {
		label, command, _ := strings.Cut(value, "=")
		words := strings.Split(command, ",")
		if label == "" || words[0] == "" {
			return fmt.Errorf("want label=binary[,serve-flag...], such as bolt=bin/ferry,--raft-log=bolt")
		}
		variants = append(variants, ferrySubject(label, words[0], words[1:], false))
		return nil
	})
	secured := flags.Bool("secured", false, "add a Ferry called secured, which has TLS on every connection and signed calls")
	systemNames := flags.String("systems", "*", "the systems to run, with commas; * matches any text, and none is none")
	rowNames := flags.String("rows", "*", "the rows to run, with commas; * matches any text, as in send-*")
	natsServer := flags.String("nats-server", "bin/tools/nats-server", "NATS's binary")
	flags.IntVar(&o.rounds, "rounds", 5, "rounds of each row; slow rows stop at their own limit")
	flags.DurationVar(&o.duration, "duration", 3*time.Second, "a row's measuring time, after a warm-up of a fifth of it")
	flags.Float64Var(&o.scale, "scale", 1, "multiply backlogs, counts of timers and the long rows' times, for a quick try")
	flags.BoolVar(&o.verify, "verify", true, "read back what was acknowledged")
	flags.StringVar(&o.dir, "dir", os.TempDir(), "where to make the servers' folder; it must be on a disk")
	flags.StringVar(&o.out, "out", "bin/bench", "where to write results.json, results.md and ratios.svg")
	flags.StringVar(&o.report, "report", "", "measure nothing, and redraw this results.json")
	if err := flags.Parse(args); err != nil {
		describe(usage, flags)
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; --help lists the flags", flags.Arg(0))
	case o.rounds < 1:
		return o, fmt.Errorf("--rounds is %d; it must be at least 1", o.rounds)
	case o.duration < shortestDuration:
		return o, fmt.Errorf("--duration is %v; it must be at least %v", o.duration, shortestDuration)
	case !(o.scale > 0):
		return o, fmt.Errorf("--scale is %v; it must be above 0", o.scale)
	}
	if o.rows, err = choose("--rows", *rowNames, rows.All, func(row rows.Row) string { return row.Name }); err != nil {
		return o, err
	}
	known := standardSubjects(*natsServer)
	if *systemNames != "none" {
		if o.subjects, err = choose("--systems", *systemNames, known, func(s *subject) string { return s.Name }); err != nil {
			return o, err
		}
	}
	if *secured {
		variants = append(variants, ferrySubject("secured", "bin/ferry", nil, true))
	}
	for _, variant := range variants {
		if slices.ContainsFunc(known, func(s *subject) bool { return s.Name == variant.Name }) {
			return o, fmt.Errorf("--ferry: the label %q is taken; pick another", variant.Name)
		}
		known = append(known, variant)
	}
	// The variants go beside the standard Ferry.
	after := slices.IndexFunc(o.subjects, func(s *subject) bool { return s == known[0] }) + 1
	o.subjects = slices.Insert(o.subjects, after, variants...)
	return o, nil
}

// choose returns the items whose names match a comma-separated list of patterns, in their original order.
func choose[T any](flagName, list string, all []T, name func(T) string) (chosen []T, _ error) {
	wanted := make([]bool, len(all))
	for pattern := range strings.SplitSeq(list, ",") {
		var unmatched []string
		for i, item := range all {
			if matches, _ := path.Match(pattern, name(item)); matches {
				wanted[i] = true
			} else {
				unmatched = append(unmatched, name(item))
			}
		}
		if len(unmatched) == len(all) {
			return nil, fmt.Errorf("%s: nothing is called %q; choose from %s", flagName, pattern, strings.Join(unmatched, ", "))
		}
	}
	for i, item := range all {
		if wanted[i] {
			chosen = append(chosen, item)
		}
	}
	return chosen, nil
}

func describe(out io.Writer, flags *flag.FlagSet) {
	var text strings.Builder
	text.WriteString("Usage: make bench ARGS='FLAGS'\n\nFERRY_* variables reach every Ferry node.\n\n")
	flags.SetOutput(&text)
	flags.PrintDefaults()
	text.WriteString("\nSystems:\n")
	for _, s := range standardSubjects("") {
		fmt.Fprintf(&text, "  %-16s%s\n", s.Name, s.Setup)
	}
	text.WriteString("\nRows:\n")
	for _, row := range rows.All {
		fmt.Fprintf(&text, "  %-16s%s", row.Name, row.About)
		if row.MaxRounds > 0 {
			fmt.Fprintf(&text, " (rounds: at most %d)", row.MaxRounds)
		}
		text.WriteString("\n")
	}
	_, _ = io.WriteString(out, text.String())
}
