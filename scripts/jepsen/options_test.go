//go:build linux

package main

import (
	"strings"
	"testing"
)

func TestBadUsageIsRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--nodes 4":                         "3 or 5",
		"--duration 0s":                     "above zero",
		"--faults flood":                    `no fault "flood"`,
		"--workload queue,stack":            `no workload "stack"`,
		"--scenario calm":                   `no scenario "calm"`,
		"--scenario failover --faults kill": "neither",
		"--matrix --faults none":            "needs some faults",
		"--shards 0":                        "from 1 to 8",
		"--shards 2 --nodes 3":              "from 5 to 9",
		"--moving":                          "--shards above 1",
		"--faults kill,move":                "move-replica needs --shards above 1",
		"--shards 2 --scenario catch-up":    "needs --shards 1",
		"mixed":                             "not a flag",
	} {
		if _, err := parseOptions(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestPrintedCommandRepeatsTheRun(t *testing.T) {
	for _, args := range []string{"", "--secured=false", "--faults kill --secured", "--faults kill --nodes 5 --expect-corrections", "--scenario catch-up --bytes 1GiB", "--scenario failover --kills 3",
		"--shards 3", "--shards 2 --nodes 5 --faults kill --moving", "--shards 2 --scenario split"} {
		first, err := parseOptions(strings.Fields(args))
		if err != nil {
			t.Fatal(err)
		}
		second, err := parseOptions(first.args())
		if err != nil || second.command() != first.command() || second.sizes != first.sizes || second.secured != first.secured || second.moving != first.moving {
			t.Errorf("%q became %q, and then %q (%v)", args, first.command(), second.command(), err)
		}
	}
}
