//go:build linux

package nemesis

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func kill(choose target) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		victims, err := choose(ctx, in)
		if err != nil {
			return err
		}
		in.begin("%v", victims)
		if err := lab.Kill(victims...); err != nil {
			return err
		}
		in.hold(ctx)
		in.recordElection(victims...)
		if err := lab.Start(victims...); err != nil {
			return err
		}
		in.end()
		crashed := func() bool { return victims[0].Scrape(ctx)[`ferry_corrections_total{cause="crash"}`] > 0 }
		if lab.Within(ctx, evidenceWait, crashed) {
			in.recordEffect("%s recovered from a crash", victims[0])
		}
		return nil
	}
}

func pause(choose target) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		victims, err := choose(ctx, in)
		if err != nil {
			return err
		}
		in.begin("%v", victims)
		defer lab.Resume(victims)
		if err := lab.Pause(victims); err != nil {
			return err
		}
		in.hold(ctx)
		if !slices.ContainsFunc(victims, func(node *lab.Node) bool { return !strings.Contains(node.ThreadStates(), "T") }) {
			in.recordEffect("the kernel showed %v stopped", victims)
		}
		in.recordElection(victims...)
		return nil
	}
}

func restartEach(ctx context.Context, in *injection) error {
	if err := in.AwaitHealthy(ctx); err != nil {
		return err
	}
	order := in.shuffled(in.Nodes)
	in.begin("%v", order)
	for _, node := range order {
		if err := inOrder(node.Terminate, node.Start, func() error { return in.AwaitHealthy(ctx) }); err != nil {
			return err
		}
	}
	in.recordElection()
	return nil
}

func transfer(ctx context.Context, in *injection) error {
	in.begin("three times")
	for range 3 {
		successor, err := in.follower(ctx)
		if err != nil {
			return err
		}
		// A transfer to a lagging or partitioned node is rightly refused.
		if in.transferTo(ctx, successor, in.Nodes, "3s") == nil {
			in.recordEffect("%s took over", successor)
		}
		lab.Sleep(ctx, between(in.random, 100*time.Millisecond, 600*time.Millisecond))
	}
	return nil
}
