//go:build linux

package nemesis

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func forceSnapshot(ctx context.Context, in *injection) error {
	victim, err := in.follower(ctx)
	if err != nil {
		return err
	}
	in.begin("%s", victim)
	load := func() error {
		return in.Load(ctx, lab.Without(in.Nodes, victim), in.group.ChurnTopic(), logCompactionBytes)
	}
	if err := inOrder(victim.Kill, load); err != nil {
		return err
	}
	// The last checkpoint has to finish.
	lab.Sleep(ctx, 500*time.Millisecond)
	if err := inOrder(victim.Start, func() error { return in.AwaitHealthy(ctx) }); err != nil {
		return err
	}
	if installs := in.logged(victim, lab.Installed); installs > 0 {
		in.recordEffect("%s installed %d snapshots", victim, installs)
	}
	return nil
}

func churn(ctx context.Context, in *injection) error {
	compactions := func() (sum float64) {
		for _, node := range in.Nodes {
			sum += node.Counters()["ferry_compactions_total"]
		}
		return sum
	}
	before := compactions()
	in.begin("%d MiB", logCompactionBytes>>20)
	if err := in.Load(ctx, in.Nodes, in.group.ChurnTopic(), logCompactionBytes); err != nil {
		return err
	}
	if lab.Within(ctx, evidenceWait, func() bool { return compactions() > before }) {
		in.recordEffect("%.0f compactions", compactions()-before)
	}
	return nil
}
