//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/classic"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/report"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/workload"
)

// testRun is one run: set up, run the workloads under the nemesis, heal, drain and analyze.
type testRun struct {
	options
	lab       *lab.Lab
	recorder  history.Recorder
	workloads []workload.Workload
	run       report.Run
}

func runInside(ctx context.Context, o options) (code int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sandbox, err := lab.Enter(cancel)
	if err != nil {
		return exitNotRun, err
	}
	// A stopping node waits for its classic clients' next route, which here comes sooner than by default.
	flags := append(o.plan.ServeFlags(), "--raft-log", o.raftLog, "--classic-linger", classic.RoutePeriod.String())
	config := lab.Config{Ferry: o.ferry, Out: o.out, Nodes: o.nodes, Shards: o.shards, Secured: o.secured, ServeFlags: flags}
	if !o.plan.Measures {
		// A volume uses memory only for what is written. A longer run stores more, and so does each replica.
		config.VolumeBytes = int64(1+o.shards)<<29 + int64(o.duration.Minutes())*(64<<20)
	}
	t := &testRun{options: o, run: report.Run{Command: o.command(), Seed: o.seed, Nodes: o.nodes, Counters: map[string]float64{}}}
	if t.lab, err = lab.New(sandbox, config); err != nil {
		return exitNotRun, err
	}
	defer func() { err = errors.Join(err, t.lab.Close()) }()

	if err := t.execute(ctx); ctx.Err() != nil {
		return exitNotRun, errors.New("interrupted")
	} else if err != nil {
		return exitNotRun, fmt.Errorf("%w\nThe nodes' logs are in %s", err, o.out)
	}
	if err := report.Write(o.out, t.run); err != nil {
		return exitNotRun, err
	}
	fmt.Println(report.Summary(t.run))
	if len(t.run.Anomalies) == 0 {
		return exitClean, nil
	}
	if err := t.lab.KeepData(); err != nil {
		fmt.Println("  could not keep the nodes' folders:", err)
	}
	return exitAnomalies, nil
}

func (t *testRun) execute(ctx context.Context) error {
	if err := t.setUp(ctx); err != nil {
		return fmt.Errorf("set up: %w", err)
	}
	t.run.Started = time.Now()
	working, stopWork := context.WithCancel(ctx)
	var work sync.WaitGroup
	for _, w := range t.workloads {
		work.Go(func() { w.Run(working) })
	}
	result, err := t.plan.Run(ctx, t.lab, t.seed, t.duration, t.printFault)
	if err == nil {
		err = t.lab.Heal()
	}
	t.run.Healed, t.run.Faults, t.run.Anomalies = time.Now(), result.Spans, result.Anomalies
	maps.Copy(t.run.Counters, result.Measurements)
	stopWork()
	work.Wait()
	if err != nil {
		return err
	}
	t.analyze(ctx)
	t.run.Ended = time.Now()
	return nil
}

func (t *testRun) setUp(ctx context.Context) (err error) {
	if t.plan.CutsPower() {
		if err := t.lab.CheckPowerCut(); err != nil {
			return err
		}
	}
	if err := t.lab.Form(ctx); err != nil {
		return err
	}
	if !t.plan.Splits {
		if err := t.lab.Grow(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lab.Timeout)
	defer cancel()
	env := workload.Env{Addresses: t.lab.Addresses, CLI: t.lab.CLI, Recorder: &t.recorder, Seed: t.seed, Shards: len(t.lab.Shards()), Gate: &t.lab.Gate}
	if t.secured {
		if env.Security, err = t.addUsers(ctx); err != nil {
			return err
		}
	}
	for _, name := range t.workloadNames() {
		w, err := workload.New(name, env)
		if err != nil {
			return err
		}
		if err := w.Setup(ctx); err != nil {
			return fmt.Errorf("workload %s: %w", name, err)
		}
		t.workloads = append(t.workloads, w)
	}
	return nil
}

// addUsers gives the workloads' producers and consumers the least privilege that they need.
func (t *testRun) addUsers(ctx context.Context) (*wire.Security, error) {
	security, ours := &wire.Security{TLS: t.lab.ClientTLS()}, fmt.Sprintf("*-%d*", t.seed)
	var failures []error
	add := func(name string, grants ...[]string) wire.User {
		secret, err := t.lab.AddUser(ctx, name, grants...)
		failures = append(failures, err)
		return wire.User{Key: name, Secret: secret}
	}
	security.Admin = add("operator", []string{"admin", "*"})
	security.App = add("app", []string{"send", ours}, []string{"consume", ours, "--group", ours})
	security.Unprivileged = add("stranger", []string{"send", "elsewhere"}, []string{"consume", "elsewhere", "--group", ours})
	return security, errors.Join(failures...)
}

func (t *testRun) printFault(span history.Span, anomalies []history.Anomaly) {
	effect := span.Effect
	if effect == "" {
		effect = "no effect seen"
	}
	fmt.Printf("%7.1fs %4.1fs %-18s %s => %s\n", span.From.Sub(t.run.Started).Seconds(), span.To.Sub(span.From).Seconds(), span.Fault, span.Detail, effect)
	for _, anomaly := range anomalies {
		fmt.Printf("%15s%s: %s\n", "", anomaly.Check, anomaly.Message)
	}
}
