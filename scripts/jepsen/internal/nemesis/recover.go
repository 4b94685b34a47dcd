//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

const recoveryCorrections = `ferry_corrections_total{cause="recovery"}`

// recoverCluster runs `ferry cluster recover` on one node. That command may lose writes by design, so it runs
// on the group's last leader, whose log has every acknowledged write.
func recoverCluster(ctx context.Context, in *injection) error {
	if err := in.AwaitHealthy(ctx); err != nil {
		return err
	}
	in.saveLogOffsets()
	before := in.logOffsets
	survivor, err := in.leader(ctx)
	if err != nil {
		return err
	}
	in.begin("%s", survivor)
	in.logOffsets = before
	others, command := lab.Without(in.replicas(), survivor), []string{"cluster", "recover", "--data", survivor.Data}
	if in.Split() {
		command = append(command, "--shard", in.group.Label())
	}
	if in.group == lab.Catalog {
		others = lab.Without(in.Nodes, survivor)
	}
	if err := inOrder(func() error { return lab.Kill(others...) }, survivor.Kill); err != nil {
		return err
	}
	if len(in.elected(others)) > 0 {
		in.span.Detail += ", given up because it had just lost the leadership"
		return lab.Start(append(others, survivor)...)
	}

	corrections := map[*lab.Node]float64{}
	for _, node := range others {
		corrections[node] = node.Counters()[recoveryCorrections]
		defer node.ExpectExits(in.fault.Name)()
	}
	bounded, cancel := context.WithTimeout(ctx, lab.Timeout)
	defer cancel()
	// The last leader has every timer cancellation, so the timers need not be held.
	for _, flags := range [][]string{{"--dry-run"}, {"--hold-timers=false"}} {
		if _, err := in.CLI(bounded, slices.Concat(command, flags)...); err != nil {
			return fmt.Errorf("%w: %w", lab.ErrCluster, err)
		}
	}
	serves := func() error { return in.AwaitWrite(ctx, lab.Timeout, in.group, in.Nodes) }
	if in.group == lab.Catalog {
		// A change of a topic would wait for its shard, which is still down.
		serves = func() error { _, err := in.leader(ctx); return err }
	}
	if err := inOrder(survivor.Start, serves); err != nil {
		return err
	}
	// Let the new history grow, at indexes where the old one may have other entries.
	lab.Sleep(ctx, between(in.random, 200*time.Millisecond, time.Second))
	if err := inOrder(func() error { return lab.Start(others...) }, func() error { return in.AwaitHealthy(ctx) }); err != nil {
		return err
	}
	for _, node := range others {
		if node.Scrape(ctx); node.Counters()[recoveryCorrections] > corrections[node] {
			in.recordEffect("%s set its history aside", node)
		}
	}
	return nil
}
