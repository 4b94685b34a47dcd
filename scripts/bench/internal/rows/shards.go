package rows

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const (
	replicasOfAShard = 3
	// nodeQuota lets nine nodes and the generator fit in two cores.
	nodeQuota   = 0.15
	errOneShard = system.Unsupported("it has no shards")
)

// moreShards compares what a message costs the busiest node, with three nodes for each shard and with one shard.
// With a quota, each node has that share of a core, so the rates can be compared too.
func moreShards(shards int, quota float64) func(context.Context, *Trial) error {
	return func(ctx context.Context, t *Trial) error {
		sharder, is := t.Cluster.(system.Sharder)
		if !is {
			return errOneShard
		}
		if err := t.loadShards(ctx, 1, quota); err != nil {
			return err
		}
		lone := maps.Clone(t.sample.Figures)
		if lone[report.BusiestWrites] == 0 {
			return errors.New("the kernel counts no bytes written in /proc/PID/io")
		}
		t.closeTopics()
		if err := sharder.Resize(ctx, replicasOfAShard*shards); err != nil {
			return err
		}
		if err := sharder.AddShards(ctx, shards-1); err != nil {
			return err
		}
		if err := t.loadShards(ctx, shards, quota); err != nil {
			return err
		}
		t.set(report.Baseline, lone[report.Rate])
		t.set(report.Kept, t.sample.Figures[report.Rate]/lone[report.Rate])
		t.set(report.CPUShare, t.sample.Figures[report.BusiestCPU]/lone[report.BusiestCPU])
		t.set(report.WriteShare, t.sample.Figures[report.BusiestWrites]/lone[report.BusiestWrites])
		return nil
	}
}

// loadShards saturates a topic on all shards. Each gets as many sends in flight, so that all batch alike.
func (t *Trial) loadShards(ctx context.Context, shards int, quota float64) error {
	const inFlight = 256
	topic, err := t.create(ctx, system.Spec{Shards: shards})
	if err != nil {
		return err
	}
	lift := func() error { return nil }
	if quota > 0 {
		if lift, err = proc.Quota(t.Cluster.PIDs(), quota); err != nil {
			return system.Unsupported(err.Error())
		}
	}
	if err := errors.Join(t.saturate(ctx, topic, &load{inFlight: inFlight * shards, batch: 1}), lift()); err != nil {
		return err
	}
	return t.readBack(ctx, topic)
}

// idleShards adds shards to three nodes, so each node has a replica of each. The first also brings the catalog,
// and is reported apart.
func idleShards(ctx context.Context, t *Trial) error {
	const more = 4
	sharder, is := t.Cluster.(system.Sharder)
	if !is {
		return errOneShard
	}
	var memory, cpu []float64
	for _, added := range []int{0, 1, more} {
		if added > 0 {
			if err := sharder.AddShards(ctx, added); err != nil {
				return err
			}
		}
		mebibytes, percent, err := t.idleCost(ctx)
		if err != nil {
			return err
		}
		memory, cpu = append(memory, mebibytes), append(cpu, percent)
	}
	t.set("split_mib", memory[1]-memory[0])
	t.set("split_cpu_percent", cpu[1]-cpu[0])
	t.set(report.ShardMemory, (memory[2]-memory[1])/more)
	t.set(report.ShardCPU, (cpu[2]-cpu[1])/more)
	return nil
}

// idleCost returns the mean node's anonymous MiB, and its share of a core.
func (t *Trial) idleCost(ctx context.Context) (mebibytes, percent float64, _ error) {
	span := time.Duration(t.seconds(30)) * time.Second
	if err := sleep(ctx, span/3); err != nil {
		return 0, 0, err
	}
	pids := t.Cluster.PIDs()
	before, nodes := proc.CPU(pids...), float64(len(pids))
	err := sleep(ctx, span)
	anonymous, _ := proc.Memory(pids...)
	return anonymous / nodes, 100 * (proc.CPU(pids...) - before).Seconds() / span.Seconds() / nodes, err
}

// moveReplica times sends to a shard while one of its replicas moves.
func moveReplica(ctx context.Context, t *Trial) error {
	sharder, is := t.Cluster.(system.Sharder)
	if !is {
		return errOneShard
	}
	if err := sharder.Resize(ctx, replicasOfAShard+1); err != nil {
		return err
	}
	if err := sharder.AddShards(ctx, 1); err != nil {
		return err
	}
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	// Each body is 1 KiB.
	if err := fill(ctx, topic, t.scaled(2<<20)); err != nil {
		return err
	}
	calm, err := t.calmOn(ctx, topic, report.P50)
	if err != nil {
		return err
	}
	began := time.Now()
	if err := t.trickle(ctx, topic, func() error { return sharder.MoveReplica(ctx, topic.name) }); err != nil {
		return err
	}
	t.set("move_seconds", time.Since(began).Seconds())
	t.set(report.Slowdown, t.sample.Figures[report.P50]/calm)
	return t.readBack(ctx, topic)
}
