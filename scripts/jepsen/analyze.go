//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nemesis"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

const (
	// drainLimit is long enough for the broker to time out a silent push consumer during the drain's first
	// stage.
	drainLimit  = 4 * time.Minute
	verifyLimit = 10 * time.Minute
)

func (t *testRun) report(anomalies []history.Anomaly) {
	t.run.Anomalies = append(t.run.Anomalies, anomalies...)
}

func (t *testRun) failIf(name string, err error) bool {
	if err != nil {
		t.report(nodecheck.Failed(name, "%v", err))
	}
	return err != nil
}

// analyze drains the workloads and runs every checker. The nemesis has stopped by then.
func (t *testRun) analyze(ctx context.Context) {
	serving := !t.failIf("service-resumes", t.lab.AwaitService(ctx))
	healthy := serving && !t.failIf("service-resumes", t.lab.AwaitHealthy(ctx))
	if serving {
		t.drain(ctx)
	}
	t.run.Ops = t.recorder.Ops()
	// Without a drain, every outstanding message would be reported as lost.
	if serving && ctx.Err() == nil {
		for _, w := range t.workloads {
			t.report(w.Check(t.run.Ops, t.run.Faults))
		}
	}
	if healthy {
		t.checkTombstones(ctx)
		if placement, err := t.lab.AwaitSettled(ctx); !t.failIf("service-resumes", err) {
			t.report(nemesis.CheckPlacement(ctx, t.lab, placement))
			t.checkReplicas(ctx, placement)
		}
	}
	for _, node := range t.lab.All() {
		t.addCounters(ctx, node)
		t.report(nodecheck.Exits(node.Exits()))
		t.report(nodecheck.Panics(node.Name, node.Log(0)))
	}
	t.report(nodecheck.Divergences(t.run.Counters["divergences"], t.run.Counters[nemesis.DivergencesCaused]))
	if t.expectCorrections {
		t.report(nodecheck.Corrections(t.run.Counters))
	}
}

func (t *testRun) drain(ctx context.Context) {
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

func (t *testRun) checkTombstones(ctx context.Context) {
	var anomalies []history.Anomaly
	lab.Within(ctx, lab.Timeout, func() bool {
		if anomalies = nodecheck.Tombstones(t.countTombstones(ctx)); anomalies != nil {
			lab.Sleep(ctx, 200*time.Millisecond)
		}
		return anomalies == nil
	})
	t.report(anomalies)
}

// countTombstones goes by node, or in a split cluster by shard, since there only a leader reports them.
func (t *testRun) countTombstones(ctx context.Context) (names []string, counts map[string]float64) {
	counts = map[string]float64{}
	for _, shard := range t.lab.Shards() {
		for _, node := range t.lab.Nodes {
			name := node.Name
			if t.lab.Split() {
				name = shard.String()
			}
			names = append(names, name)
			if count, reported := node.ScrapeGroup(ctx, shard)["ferry_lite_tombstones"]; reported {
				counts[name] += count
			}
		}
	}
	return slices.Compact(names), counts
}

// checkReplicas retries when a node did not answer, but never after two hashes have differed.
func (t *testRun) checkReplicas(ctx context.Context, placement *apipb.ShardList) {
	ctx, cancel := context.WithTimeout(ctx, verifyLimit)
	defer cancel()
	var anomalies []history.Anomaly
	for range 3 {
		result, err := t.lab.Verify(ctx)
		if anomalies = nodecheck.Replicas(lab.Names(t.lab.Nodes), result); err != nil {
			anomalies = nodecheck.Failed("replicas-agree", "%v", err)
		} else if ofShards := nodecheck.ShardReplicas(placement, result); ofShards != nil {
			anomalies = ofShards
		}
		if anomalies == nil || result.Diverged() {
			break
		}
		lab.Sleep(ctx, time.Second)
	}
	t.report(anomalies)
}

// addCounters adds a node's counters to the run's.
func (t *testRun) addCounters(ctx context.Context, node *lab.Node) {
	node.Scrape(ctx)
	for key, value := range node.Counters() {
		t.run.Counters[key] += value
	}
	t.run.Counters["elections"] += float64(len(node.Logged(0, lab.Elected)))
	t.run.Counters["snapshot_installs"] += float64(len(node.Logged(0, lab.Installed)))
	t.run.Counters["divergences"] += float64(len(node.Logged(0, lab.Diverged)))
	t.run.Counters["repairs"] += node.Counters().Sum("ferry_repairs_total")
}
