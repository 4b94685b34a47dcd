//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

const recoveryCorrections = `ferry_corrections_total{cause="recovery"}`

// recoverCluster forces a new cluster out of one node. The command may lose writes by
// design, so it is run on the last leader, whose log has all that were acknowledged.
func recoverCluster(ctx context.Context, t *turn) error {
	if err := t.AwaitWhole(ctx); err != nil {
		return err
	}
	t.mark()
	before := t.marks
	survivor, err := t.leader(ctx)
	if err != nil {
		return err
	}
	t.begin("%s", survivor)
	t.marks = before
	others := lab.Without(t.Nodes, survivor)
	if err := inOrder(func() error { return lab.Kill(others...) }, survivor.Kill); err != nil {
		return err
	}
	if len(t.elected(others)) > 0 {
		t.span.Detail += ", given up because it had just lost the leadership"
		return lab.Start(t.Nodes...)
	}

	corrections := map[*lab.Node]float64{}
	for _, node := range others {
		corrections[node] = node.Counters()[recoveryCorrections]
		defer node.Excuse(t.fault.Name)()
	}
	bounded, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	// The last leader has every cancel.
	for _, flags := range [][]string{{"--dry-run"}, {"--hold-timers=false"}} {
		if _, err := t.CLI(bounded, append([]string{"cluster", "recover", "--data", survivor.Data}, flags...)...); err != nil {
			return fmt.Errorf("%w: %w", lab.ErrCluster, err)
		}
	}
	if err := inOrder(survivor.Start, func() error { return t.AwaitService(ctx) }); err != nil {
		return err
	}
	// The new history gets entries of its own, where the old one may have had others.
	lab.Sleep(ctx, between(t.random, 200*time.Millisecond, time.Second))
	if err := inOrder(func() error { return lab.Start(others...) }, func() error { return t.AwaitWhole(ctx) }); err != nil {
		return err
	}
	for _, node := range others {
		if node.Scrape(ctx); node.Counters()[recoveryCorrections] > corrections[node] {
			t.saw("%s set its history aside", node)
		}
	}
	return nil
}
