//go:build linux

package nemesis

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func kill(choose target) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		victims, err := choose(ctx, t)
		if err != nil {
			return err
		}
		t.begin("%v", victims)
		if err := lab.Kill(victims...); err != nil {
			return err
		}
		t.hold(ctx)
		t.sawSuccessor(victims...)
		if err := lab.Start(victims...); err != nil {
			return err
		}
		t.end()
		crashed := func() bool { return victims[0].Scrape(ctx)[`ferry_corrections_total{cause="crash"}`] > 0 }
		if lab.Within(ctx, evidenceWait, crashed) {
			t.saw("%s recovered from a crash", victims[0])
		}
		return nil
	}
}

func pause(choose target) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		victims, err := choose(ctx, t)
		if err != nil {
			return err
		}
		t.begin("%v", victims)
		defer lab.Resume(victims)
		if err := lab.Pause(victims); err != nil {
			return err
		}
		t.hold(ctx)
		if !slices.ContainsFunc(victims, func(node *lab.Node) bool { return !strings.Contains(node.ThreadStates(), "T") }) {
			t.saw("the kernel showed %v stopped", victims)
		}
		t.sawSuccessor(victims...)
		return nil
	}
}

func restartEach(ctx context.Context, t *turn) error {
	if err := t.AwaitWhole(ctx); err != nil {
		return err
	}
	order := t.shuffled(t.Nodes)
	t.begin("%v", order)
	for _, node := range order {
		if err := inOrder(node.Terminate, node.Start, func() error { return t.AwaitWhole(ctx) }); err != nil {
			return err
		}
	}
	t.sawSuccessor()
	return nil
}

func transfer(ctx context.Context, t *turn) error {
	t.begin("three times")
	for range 3 {
		heir, err := t.follower(ctx)
		if err != nil {
			return err
		}
		// A node that lags or is cut off is rightly refused.
		if _, err := t.CLI(ctx, "cluster", "transfer", heir.Name, "--timeout", "3s"); err == nil {
			t.saw("%s took over", heir)
		}
		lab.Sleep(ctx, between(t.random, 100*time.Millisecond, 600*time.Millisecond))
	}
	return nil
}
