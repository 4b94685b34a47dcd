//go:build linux

package nemesis

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func outrun(ctx context.Context, t *turn) error {
	victim, err := t.follower(ctx)
	if err != nil {
		return err
	}
	t.begin("%s", victim)
	load := func() error { return t.Load(ctx, lab.Without(t.Nodes, victim), lab.ChurnTopic, pastTheLog) }
	if err := inOrder(victim.Kill, load); err != nil {
		return err
	}
	// The last checkpoint has to finish.
	lab.Sleep(ctx, 500*time.Millisecond)
	if err := inOrder(victim.Start, func() error { return t.AwaitWhole(ctx) }); err != nil {
		return err
	}
	if installs := t.logged(victim, lab.Installed); installs > 0 {
		t.saw("%s installed %d snapshots", victim, installs)
	}
	return nil
}

func churn(ctx context.Context, t *turn) error {
	compactions := func() (sum float64) {
		for _, node := range t.Nodes {
			sum += node.Counters()["ferry_compactions_total"]
		}
		return sum
	}
	before := compactions()
	t.begin("%d MiB", pastTheLog>>20)
	if err := t.Load(ctx, t.Nodes, lab.ChurnTopic, pastTheLog); err != nil {
		return err
	}
	if lab.Within(ctx, evidenceWait, func() bool { return compactions() > before }) {
		t.saw("%.0f compactions", compactions()-before)
	}
	return nil
}
