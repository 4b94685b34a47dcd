//go:build linux

package nemesis

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// grow adds the shards that the cluster lacks. The first one splits it.
func grow(ctx context.Context, in *injection) error {
	in.begin("from %d shards", len(in.Shards()))
	for !in.Grown() {
		if err := in.addShard(ctx); err != nil {
			return err
		}
	}
	return nil
}

// addShard crashes nodes while `ferry shard add` runs.
func (in *injection) addShard(ctx context.Context) error {
	added := lab.Group(len(in.Shards()))
	leader, err := lab.Leader(ctx, in.Root(), in.Nodes)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- in.AddShard(ctx) }()
	// The first crash waits for the split, or the shard, to show in some folder.
	lab.Within(ctx, lab.Timeout, func() bool {
		return len(done) > 0 || slices.ContainsFunc(in.Nodes, func(node *lab.Node) bool {
			return node.Stores(added) || added == 1 && node.Stores(lab.Catalog)
		})
	})
	var hit [][]*lab.Node
	for ; err == nil && len(done) == 0 && len(hit) < 4; lab.Sleep(ctx, between(in.random, 200*time.Millisecond, 2*time.Second)) {
		victims := pick(in.random, [][]*lab.Node{{leader}, in.shuffled(in.Nodes)[:1], in.shuffled(in.Nodes)[:in.Minority()+1], in.Nodes})
		hit, err = append(hit, victims), in.crashAndStart(ctx, pick(in.random, []crash{killNodes, (*injection).powerOff}), victims)
	}
	if err = errors.Join(err, <-done); err == nil && len(hit) > 0 {
		in.recordEffect("%s serves, after crashes of %v", added, hit)
	}
	return err
}

// keepMajority lists the groups of which most voters are not among some victims.
func keepMajority(groups []lab.Group, voters map[lab.Group][]*lab.Node, victims []*lab.Node) []lab.Group {
	return slices.DeleteFunc(slices.Clone(groups), func(group lab.Group) bool {
		return 2*len(lab.Without(voters[group], victims...)) <= len(voters[group])
	})
}

// loseMajority kills a bare majority of one group, chosen to spare as many shards as it can.
func loseMajority(ctx context.Context, in *injection) error {
	var (
		victims []*lab.Node
		spared  []lab.Group
	)
	for range 20 {
		some := in.shuffled(in.replicas())[:len(in.replicas())-in.expendable()]
		if kept := keepMajority(in.Shards(), in.voters, some); victims == nil || len(kept) > len(spared) {
			victims, spared = some, kept
		}
	}
	in.begin("%v", victims)
	if err := lab.Kill(victims...); err != nil {
		return err
	}
	in.hold(ctx)

	var (
		outage = nodecheck.Outage{Group: in.group.String()}
		mu     sync.Mutex
		calls  sync.WaitGroup
	)
	for _, node := range lab.Without(in.Nodes, victims...) {
		calls.Go(func() {
			through, stalled := []*lab.Node{node}, error(nil)
			for i := 0; i < len(spared) && stalled == nil; i++ {
				stalled = in.AwaitWrite(ctx, stepDownLimit, spared[i], through)
			}
			refusal := in.Write(ctx, in.group, through)
			mu.Lock()
			defer mu.Unlock()
			if outage.Refusals = append(outage.Refusals, refusal); stalled != nil {
				outage.Stalled = append(outage.Stalled, stalled)
			}
		})
	}
	calls.Wait()
	anomalies := nodecheck.Contained(outage)
	if in.report(anomalies); anomalies == nil && len(spared) > 0 {
		in.recordEffect("each node refused its writes by name, and served %v", spared)
	}
	return lab.Start(victims...)
}
