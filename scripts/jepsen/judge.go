//go:build linux

package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nemesis"
)

const (
	// drainLimit leaves a workload's first stage time for a silent push consumer to count as gone.
	drainLimit  = 4 * time.Minute
	verifyLimit = 10 * time.Minute
)

func (t *trial) report(anomalies []history.Anomaly) {
	t.run.Anomalies = append(t.run.Anomalies, anomalies...)
}

func (t *trial) failIf(name string, err error) bool {
	if err != nil {
		t.report(check.Failed(name, "%v", err))
	}
	return err != nil
}

// judge runs once the faults have ended.
func (t *trial) judge(ctx context.Context) {
	serving := !t.failIf("service-resumes", t.lab.AwaitService(ctx))
	whole := serving && !t.failIf("service-resumes", t.lab.AwaitWhole(ctx))
	if serving {
		t.drain(ctx)
	}
	t.run.Ops = t.recorder.Ops()
	// With no drain, all that was outstanding would pass for lost.
	if serving && ctx.Err() == nil {
		for _, w := range t.workloads {
			t.report(w.Check(t.run.Ops, t.run.Faults))
		}
	}
	if whole {
		t.checkTombstones(ctx)
		t.checkReplicas(ctx)
	}
	for _, node := range t.lab.All() {
		t.count(ctx, node)
		t.report(check.Exits(node.Exits()))
		t.report(check.Panics(node.Name, node.Log(0)))
	}
	t.report(check.Divergences(t.run.Counters["divergences"], t.run.Counters[nemesis.DivergencesCaused]))
	if t.expectCorrections {
		t.report(check.Corrections(t.run.Counters))
	}
}

func (t *trial) drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	failures := make([]error, len(t.workloads))
	var draining sync.WaitGroup
	for i, w := range t.workloads {
		draining.Go(func() {
			if err := w.Drain(ctx); err != nil {
				failures[i] = fmt.Errorf("workload %s: %w", w.Name(), err)
			}
		})
	}
	draining.Wait()
	for _, err := range failures {
		t.failIf("drain", err)
	}
}

func (t *trial) checkTombstones(ctx context.Context) {
	var anomalies []history.Anomaly
	lab.Within(ctx, lab.Patience, func() bool {
		counts := map[string]float64{}
		for _, node := range t.lab.Nodes {
			if count, reported := node.Scrape(ctx)["ferry_lite_tombstones"]; reported {
				counts[node.Name] = count
			}
		}
		if anomalies = check.Tombstones(lab.Names(t.lab.Nodes), counts); anomalies != nil {
			lab.Sleep(ctx, 200*time.Millisecond)
		}
		return anomalies == nil
	})
	t.report(anomalies)
}

// checkReplicas asks again if a node did not answer, but never once two have differed.
func (t *trial) checkReplicas(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, verifyLimit)
	defer cancel()
	var anomalies []history.Anomaly
	for range 3 {
		result, err := t.lab.Verify(ctx)
		if anomalies = check.Replicas(lab.Names(t.lab.Nodes), result); err != nil {
			anomalies = check.Failed("replicas-agree", "%v", err)
		}
		if anomalies == nil || result.Diverged() {
			break
		}
		lab.Sleep(ctx, time.Second)
	}
	t.report(anomalies)
}

// count adds a node's figures to the run's.
func (t *trial) count(ctx context.Context, node *lab.Node) {
	node.Scrape(ctx)
	for key, value := range node.Counters() {
		t.run.Counters[key] += value
	}
	t.run.Counters["elections"] += float64(len(node.Logged(0, lab.Elected)))
	t.run.Counters["snapshot_installs"] += float64(len(node.Logged(0, lab.Installed)))
	t.run.Counters["divergences"] += float64(len(node.Logged(0, lab.Diverged)))
	t.run.Counters["repairs"] += node.Counters().Sum("ferry_repairs_total")
}
