package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/report"
)

// cleanupTime is how long an interrupted run may take to clear up.
const cleanupTime = 30 * time.Second

// trial is one run on a plant's settings.
type trial struct {
	plant       plant
	binary, dir string
	seed        uint64
	// control says that the binary has no bug planted.
	control bool

	// err says why the run reached no verdict.
	err   error
	fired []string
	took  time.Duration
}

func newTrial(p plant, binary string, seed uint64, control bool, out string) *trial {
	name := fmt.Sprintf("%s-%d", p.name, seed)
	if control {
		name += "-control"
	}
	return &trial{plant: p, binary: binary, seed: seed, control: control, dir: filepath.Join(out, name)}
}

func (t *trial) logPath() string { return t.dir + ".log" }

func (t *trial) run(ctx context.Context, script string) {
	started := time.Now()
	t.fired, t.err = t.checksFired(ctx, script)
	t.took = time.Since(started)
}

func (t *trial) checksFired(ctx context.Context, script string) (checks []string, err error) {
	// An earlier run's verdict must not pass for this one's.
	if _, err := os.Stat(t.dir); err == nil {
		return nil, fmt.Errorf("%s exists; give another --out", t.dir)
	}
	if err := os.MkdirAll(filepath.Dir(t.dir), 0o755); err != nil {
		return nil, err
	}
	log, err := os.Create(t.logPath())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()

	args := slices.Concat([]string{script}, t.plant.args(), []string{"--seed", strconv.FormatUint(t.seed, 10), "--ferry", t.binary, "--out", t.dir})
	cmd := exec.CommandContext(ctx, "bash", args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = log, log, cleanupTime
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	ended := cmd.Run()
	code := cmd.ProcessState.ExitCode()
	if code != 0 && code != 1 {
		return nil, fmt.Errorf("%w; see %s", ended, t.logPath())
	}
	verdict, err := report.ReadVerdict(t.dir)
	if err != nil {
		return nil, fmt.Errorf("%w; see %s", err, t.logPath())
	}
	for _, finding := range verdict.Anomalies {
		checks = append(checks, finding.Check)
	}
	if (code == 1) != (len(checks) > 0) {
		return checks, fmt.Errorf("the run exited %d, and %d checks fired; see %s", code, len(checks), t.logPath())
	}
	return checks, nil
}

func (t *trial) expected(check string) bool {
	return !t.control && slices.Contains(t.plant.expect, check)
}

// result names how the trial went, with the exit code that it calls for.
func (t *trial) result() (word string, code int) {
	switch {
	case t.err != nil:
		return "COULD NOT RUN", 2
	case t.control && len(t.fired) == 0:
		return "control clean", 0
	case t.control:
		return "CONTROL FAILED", 1
	case slices.ContainsFunc(t.fired, t.expected):
		return "caught", 0
	case len(t.fired) > 0:
		return "WRONG CHECK", 1
	default:
		return "MISSED", 1
	}
}

func (t *trial) describeChecks() string {
	var expected, others []string
	for _, check := range t.fired {
		if t.expected(check) {
			expected = append(expected, "*"+check)
		} else {
			others = append(others, check)
		}
	}
	return strings.Join(append(expected, others...), " ")
}
