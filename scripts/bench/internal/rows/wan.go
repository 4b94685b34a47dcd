package rows

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// wan compares 64 in flight with a lone sender, on peers that are far apart.
func wan(ctx context.Context, t *Trial) error {
	const oneWay = 20 * time.Millisecond
	delayer, delays := t.Cluster.(system.PeerDelayer)
	if !delays {
		return system.Unsupported("its peers cannot be delayed")
	}
	if err := delayer.DelayPeers(ctx, oneWay); err != nil {
		return err
	}
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	if err := t.saturate(ctx, topic, &load{inFlight: 1, batch: 1}); err != nil {
		return err
	}
	lone := t.sample.Figures[report.P50]
	if err := t.saturate(ctx, topic, &load{inFlight: 64, batch: 1}); err != nil {
		return err
	}
	t.set(report.Calm, lone)
	t.set(report.Slowdown, t.sample.Figures[report.P50]/lone)
	return t.readBack(ctx, topic)
}
