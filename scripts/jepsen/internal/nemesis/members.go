//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// replace is the operator's way to give a member an empty folder.
func (t *turn) replace(ctx context.Context, node *lab.Node) error {
	return inOrder(func() error { return t.Remove(ctx, node) }, node.Kill, node.Wipe, node.Start, func() error { return t.Join(ctx, node) })
}

func rejoin(ctx context.Context, t *turn) error {
	victim, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	t.begin("%s", victim)
	old := victim.Identity()
	if err := t.replace(ctx, victim); err != nil {
		return err
	}
	t.sawReplaced(victim, old)
	return nil
}

func (t *turn) sawReplaced(node *lab.Node, old string) {
	if now := node.Identity(); now != old {
		t.saw("%s voted as %s, and now does as %s", node, old, now)
	}
}

func addAndRemove(ctx context.Context, t *turn) error {
	if err := t.AwaitWhole(ctx); err != nil {
		return err
	}
	spare, promote := t.Spare, t.random.IntN(2) == 0
	t.begin("%s", spare)
	if err := inOrder(spare.Start, func() error { return t.Join(ctx, spare) }); err != nil {
		return err
	}
	t.saw("%s voted", spare)
	if promote {
		// The removal is then of a leader, unless another fault is in the way.
		if _, err := t.CLI(ctx, "cluster", "transfer", spare.Name, "--timeout", "3s"); err == nil {
			t.saw("it led")
		}
	}
	lab.Sleep(ctx, between(t.random, 200*time.Millisecond, time.Second))
	if err := t.Remove(ctx, spare); err != nil {
		return err
	}
	// A removed node that is left running must disturb nobody.
	lab.Sleep(ctx, 500*time.Millisecond)
	return inOrder(spare.Kill, spare.Wipe)
}

func move(ctx context.Context, t *turn) error {
	chosen, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	victims := []*lab.Node{chosen}
	if t.random.IntN(2) == 0 {
		victims = lab.Without(t.Nodes, chosen)
	}
	t.begin("%v", victims)
	for _, victim := range victims {
		if err := inOrder(pick(t.random, []func() error{victim.Kill, victim.Kill, victim.Terminate}), victim.Move); err != nil {
			return err
		}
	}
	for _, victim := range victims {
		if err := victim.Start(); err != nil {
			return err
		}
	}
	for _, victim := range victims {
		if err := t.awaitFound(ctx, victim); err != nil {
			return err
		}
		t.saw("the others reach %s at %s", victim, victim.PeerAddress())
	}
	return nil
}

// awaitFound asks each of the others, since any of them may be the next to move.
func (t *turn) awaitFound(ctx context.Context, moved *lab.Node) error {
	return lab.Await(ctx, lab.Patience, "the others to find "+moved.Name, func(ctx context.Context) error {
		for _, other := range lab.Without(t.Nodes, moved) {
			status, err := t.Status(ctx, other)
			if err != nil {
				return err
			}
			if !status.Votes(moved.Name) || status.Member(moved.Name).PeerAddress != moved.PeerAddress() {
				return fmt.Errorf("%s sees %+v", other, status.Nodes)
			}
		}
		return nil
	})
}

func wipe(ctx context.Context, t *turn) error {
	victim, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	t.begin("%s", victim)
	old := victim.Identity()
	if err := inOrder(victim.Kill, victim.Wipe); err != nil {
		return err
	}
	sightings, err := t.makeDeciding(ctx, victim, 1500*time.Millisecond, func() bool { return false })
	if err != nil {
		return err
	}
	t.report(check.Abstains(victim.Name, "its folder was emptied", sightings))
	if err := inOrder(func() error { return t.Remove(ctx, victim) }, func() error { return t.Join(ctx, victim) }); err != nil {
		return err
	}
	t.sawReplaced(victim, old)
	return nil
}

// makeDeciding starts a stopped suspect with so few others up that any leader must
// have had its vote, and watches for one. Every node runs when it returns.
func (t *turn) makeDeciding(ctx context.Context, suspect *lab.Node, watch time.Duration, repaired func() bool) ([]check.Sighting, error) {
	others := t.shuffled(lab.Without(t.Nodes, suspect))
	down, up := others[:t.Minority()], others[t.Minority():]
	if err := lab.Kill(down...); err != nil {
		return nil, err
	}
	// Votes that were cast before the kill have to be spent.
	lab.Sleep(ctx, 750*time.Millisecond)
	err := lab.Await(ctx, lab.Patience, "a leader without a majority to step down", func(ctx context.Context) error {
		for _, node := range up {
			if metrics := node.Scrape(ctx); metrics == nil || metrics["ferry_is_leader"] == 1 {
				return fmt.Errorf("%s leads, or does not answer", node)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := suspect.Start(); err != nil {
		return nil, err
	}
	var sightings []check.Sighting
	for end := time.Now().Add(watch); time.Now().Before(end) && ctx.Err() == nil; lab.Sleep(ctx, 50*time.Millisecond) {
		sightings = append(sightings, t.sight(ctx, true, repaired)...)
	}
	return sightings, lab.Start(down...)
}

func (t *turn) sight(ctx context.Context, deciding bool, repaired func() bool) (sightings []check.Sighting) {
	for _, leader := range lab.Leading(ctx, t.Nodes) {
		sightings = append(sightings, check.Sighting{At: time.Now(), Leader: leader.Name, Deciding: deciding, Repaired: repaired()})
	}
	return sightings
}
