//go:build linux

package nemesis

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func cutPower(choose target) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		victims, err := choose(ctx, in)
		if err != nil {
			return err
		}
		in.begin("%v", victims)
		if err := in.powerOff(victims); err != nil {
			return err
		}
		lab.Sleep(ctx, between(in.random, 200*time.Millisecond, 1500*time.Millisecond))
		return lab.Start(victims...)
	}
}

// cutPowerBesidePause is the case in which one node that loses unsynced data can lose a committed write. A bare
// quorum commits while a minority is paused. One node of that quorum loses power, and must then elect a leader
// with the lagging minority, while the rest of the quorum is paused.
func cutPowerBesidePause(ctx context.Context, in *injection) error {
	victim, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	others := in.shuffled(lab.Without(in.replicas(), victim))
	lagging, upToDate := others[:in.expendable()], others[in.expendable():]
	in.begin("%s, with %v paused and then %v", victim, lagging, upToDate)
	defer lab.Resume(others)
	// Partition too, or the paused nodes' kernels would buffer the entries.
	cut, err := lab.DropPackets(lab.Between(lagging, lab.Without(in.Nodes, lagging...)))
	if err != nil {
		return err
	}
	if err := lab.Pause(lagging); err != nil {
		return err
	}
	lab.Sleep(ctx, between(in.random, time.Second, 2*time.Second))
	// This partition keeps the up-to-date nodes' kernels from retransmitting the entries.
	secondCut, err := lab.DropPackets(lab.Between(upToDate, lagging))
	if err != nil {
		return err
	}
	heal := func(cut *lab.NetFault) func() error {
		return func() error { _, err := cut.Heal(); return err }
	}
	err = inOrder(func() error { return in.powerOff([]*lab.Node{victim}) }, func() error { return lab.Pause(upToDate) }, heal(cut), victim.Start)
	if err != nil {
		return err
	}
	lab.Resume(lagging)
	lab.Within(ctx, evidenceWait, func() bool { return len(lab.Leading(ctx, in.group, lab.Without(in.Nodes, upToDate...))) > 0 })
	lab.Sleep(ctx, 500*time.Millisecond)
	return heal(secondCut)()
}

func (in *injection) powerOff(victims []*lab.Node) error {
	loss, err := lab.CutPower(victims)
	if err == nil && loss.CanariesLost == len(victims) {
		in.recordEffect("each volume lost a write made just before; the nodes had %d unsynced pages", loss.Pages)
	}
	return err
}
