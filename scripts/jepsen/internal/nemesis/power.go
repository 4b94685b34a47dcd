//go:build linux

package nemesis

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func cutPower(choose target) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		victims, err := choose(ctx, t)
		if err != nil {
			return err
		}
		t.begin("%v", victims)
		if err := t.blackOut(victims); err != nil {
			return err
		}
		lab.Sleep(ctx, between(t.random, 200*time.Millisecond, 1500*time.Millisecond))
		return lab.Start(victims...)
	}
}

// cutPowerBesidePause is the case in which one node's amnesia loses a write. A bare
// majority commits while the rest sleep. One of it loses power, and then has to elect
// a leader with the sleepers, while the others that know better are paused in turn.
func cutPowerBesidePause(ctx context.Context, t *turn) error {
	victim, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	others := t.shuffled(lab.Without(t.Nodes, victim))
	sleepers, witnesses := others[:t.Minority()], others[t.Minority():]
	t.begin("%s, with %v paused and then %v", victim, sleepers, witnesses)
	defer lab.Resume(others)
	// Otherwise the sleepers' kernels would keep the entries for them.
	cut, err := lab.NewCut(lab.Between(sleepers, lab.Without(t.Nodes, sleepers...)))
	if err != nil {
		return err
	}
	if err := lab.Pause(sleepers); err != nil {
		return err
	}
	lab.Sleep(ctx, between(t.random, time.Second, 2*time.Second))
	// This cut keeps the witnesses' kernels from sending them again.
	silence, err := lab.NewCut(lab.Between(witnesses, sleepers))
	if err != nil {
		return err
	}
	heal := func(cut *lab.Cut) func() error {
		return func() error { _, err := cut.Heal(); return err }
	}
	err = inOrder(func() error { return t.blackOut([]*lab.Node{victim}) }, func() error { return lab.Pause(witnesses) }, heal(cut), victim.Start)
	if err != nil {
		return err
	}
	lab.Resume(sleepers)
	lab.Within(ctx, evidenceWait, func() bool { return len(lab.Leading(ctx, lab.Without(t.Nodes, witnesses...))) > 0 })
	lab.Sleep(ctx, 500*time.Millisecond)
	return heal(silence)()
}

func (t *turn) blackOut(victims []*lab.Node) error {
	outage, err := lab.CutPower(victims)
	if err == nil && outage.Witnesses == len(victims) {
		t.saw("each volume lost a write made just before; the nodes had %d unsynced pages", outage.Pages)
	}
	return err
}
