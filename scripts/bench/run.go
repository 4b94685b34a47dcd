package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/rows"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// job is one round of one row on one system.
type job struct {
	row     rows.Row
	subject *subject
	variant string
	round   int
}

// plan interleaves the systems within each row, and rotates their order in each round. All rounds of the quick
// rows come before the slow rows, of which RocketMQ does one round.
func plan(o options) (jobs []job) {
	add := func(row rows.Row, round int) {
		able := slices.DeleteFunc(slices.Clone(o.subjects), func(s *subject) bool { return !slices.Contains(row.Kinds, s.Kind) })
		for i := range able {
			subject := able[(i+round)%len(able)]
			if subject.longLived && row.MaxRounds > 0 && round > 0 {
				continue
			}
			for _, variant := range row.Variants(subject.Kind) {
				jobs = append(jobs, job{row: row, subject: subject, variant: variant, round: round + 1})
			}
		}
	}
	for round := range o.rounds {
		for _, row := range o.rows {
			if row.MaxRounds == 0 {
				add(row, round)
			}
		}
	}
	for _, row := range o.rows {
		for round := range min(o.rounds, row.MaxRounds) {
			add(row, round)
		}
	}
	return jobs
}

type run struct {
	options
	root    string
	results *report.Results
}

// runAll returns what it has measured even when it is cut short.
func runAll(ctx context.Context, o options) (*report.Results, error) {
	jobs := plan(o)
	if len(jobs) == 0 {
		return nil, errors.New("none of these rows is for these systems; --help lists both")
	}
	root, err := makeRoot(o.dir)
	if err != nil {
		return nil, err
	}
	r := &run{options: o, root: root, results: newResults(o)}
	defer func() {
		for _, subject := range o.subjects {
			subject.down()
		}
		_ = os.RemoveAll(root)
	}()
	// The generator's heap is small, and collecting it often would take processor time from the servers.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(2 << 30)
	for i, next := range jobs {
		if next.subject.startFailed {
			continue
		}
		began := time.Now()
		sample, err := r.attempt(ctx, next)
		if ctx.Err() != nil {
			return r.results, context.Cause(ctx)
		}
		if !next.subject.longLived || next.subject.startFailed || !slices.ContainsFunc(jobs[i+1:], func(j job) bool { return j.subject == next.subject }) {
			next.subject.down()
		}
		progress("[%d/%d, %.0f s] round %d, %s, %s: %s", i+1, len(jobs), time.Since(began).Seconds(), next.round, next.row.Name,
			strings.TrimSpace(next.subject.Name+" "+next.variant), r.record(next, sample, err))
		if err := r.results.Save(o.out); err != nil {
			return r.results, err
		}
	}
	r.results.Complete = true
	return r.results, nil
}

func makeRoot(parent string) (string, error) {
	const tmpfsMagic = 0x01021994
	var volume syscall.Statfs_t
	if err := syscall.Statfs(parent, &volume); err != nil {
		return "", fmt.Errorf("--dir %s: %w", parent, err)
	}
	if volume.Type == tmpfsMagic {
		return "", fmt.Errorf("%s is in memory, where fsync is free; name a folder on a disk with --dir", parent)
	}
	return os.MkdirTemp(parent, "ferry-bench")
}

func newResults(o options) *report.Results {
	results := &report.Results{Started: time.Now().UTC(), Seconds: o.duration.Seconds(), Scale: o.scale, Verified: o.verify}
	results.Hardware = report.Hardware{Cores: runtime.NumCPU(), Go: runtime.Version()}
	results.Hardware.Processor, results.Hardware.MemoryMiB, results.Hardware.Kernel = proc.Machine()
	for _, subject := range o.subjects {
		results.Systems = append(results.Systems, subject.System)
	}
	return results
}

func (r *run) attempt(ctx context.Context, j job) (report.Sample, error) {
	s := j.subject
	if err := s.up(ctx, r.root); err != nil {
		s.startFailed = s.longLived
		return report.Sample{}, fmt.Errorf("start: %w", err)
	}
	trial := rows.Trial{Kind: s.Kind, Variant: j.variant, Cluster: s.cluster, Dir: s.dir, Duration: r.duration, Scale: r.scale, Verify: r.verify}
	if j.row.Classic {
		trial.Cluster = s.cluster.(system.ClassicServer).Classic()
		// A proxy that an earlier row started is idle in this one.
		serving := trial.Cluster.PIDs()
		trial.IdlePIDs = slices.DeleteFunc(s.cluster.PIDs(), func(pid int) bool { return slices.Contains(serving, pid) })
	}
	if s.longLived && !s.warmed[j.row.Classic] {
		if err := warm(ctx, s, j.row.Warm(), trial); err != nil {
			s.startFailed = true
			return report.Sample{}, fmt.Errorf("warm up: %w", err)
		}
		s.warmed[j.row.Classic] = true
	}
	for _, other := range r.subjects {
		if other != s && other.cluster != nil {
			trial.IdlePIDs = append(trial.IdlePIDs, other.cluster.PIDs()...)
		}
	}
	if s.longLived {
		awaitQuiet(s.cluster.PIDs())
	} else {
		awaitQuiet(trial.IdlePIDs)
	}
	// An idle RocketMQ takes half a core, which would count against the others.
	resume, err := proc.Park(trial.IdlePIDs)
	var sample report.Sample
	if err == nil {
		sample, err = j.row.Run(ctx, trial)
	}
	return sample, errors.Join(err, resume())
}

// warm tries twice, since a cold JVM can stall for longer than its own timeouts.
func warm(ctx context.Context, s *subject, row rows.Row, trial rows.Trial) error {
	progress("warming %s", s.Name)
	_, err := row.Run(ctx, trial)
	if err != nil && ctx.Err() == nil {
		progress("warming %s again, after: %v", s.Name, err)
		_, err = row.Run(ctx, trial)
	}
	return err
}

// awaitQuiet waits for processes to finish the background work of earlier rows, and syncs the disk.
func awaitQuiet(pids []int) {
	const interval, quiet, maxSamples = 200 * time.Millisecond, 30 * time.Millisecond, 15
	for i := 0; i < maxSamples && len(pids) > 0; i++ {
		before := proc.CPU(pids...)
		time.Sleep(interval)
		if proc.CPU(pids...)-before <= quiet {
			break
		}
	}
	runtime.GC()
	syscall.Sync()
}

// record stores a job's outcome, and returns a description of it.
func (r *run) record(j job, sample report.Sample, err error) string {
	cell := r.results.Cell(j.row.Name, j.subject.Name, j.variant)
	if unsupported, is := errors.AsType[system.Unsupported](err); is {
		cell.Unsupported = string(unsupported)
		return "n/a: " + cell.Unsupported
	}
	if err != nil {
		cell.Failures = append(cell.Failures, strings.ReplaceAll(err.Error(), "\n", "; "))
		return "FAILED: " + err.Error()
	}
	cell.Rounds = append(cell.Rounds, sample)
	var words []string
	for _, name := range slices.Sorted(maps.Keys(sample.Figures)) {
		words = append(words, name+"="+report.Number(sample.Figures[name]))
	}
	return strings.Join(words, " ")
}
