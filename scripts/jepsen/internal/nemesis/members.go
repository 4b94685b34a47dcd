//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// replace wipes a member as an operator would: remove it, empty its folder, and join it again.
func (in *injection) replace(ctx context.Context, node *lab.Node) error {
	return inOrder(func() error { return in.Remove(ctx, node) }, node.Kill, node.Wipe, node.Start, func() error { return in.Join(ctx, node) })
}

func rejoin(ctx context.Context, in *injection) error {
	victim, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	in.begin("%s", victim)
	old := victim.Identity(in.Root())
	if err := in.replace(ctx, victim); err != nil {
		return err
	}
	in.recordReplacement(victim, old)
	return nil
}

func (in *injection) recordReplacement(node *lab.Node, old string) {
	if now := node.Identity(in.Root()); now != old {
		in.recordEffect("%s voted as %s, and now does as %s", node, old, now)
	}
}

func addAndRemove(ctx context.Context, in *injection) error {
	if err := in.AwaitHealthy(ctx); err != nil {
		return err
	}
	spare, promote := in.Spare, in.random.IntN(2) == 0
	in.begin("%s", spare)
	if err := inOrder(spare.Start, func() error { return in.Join(ctx, spare) }); err != nil {
		return err
	}
	if !in.Split() {
		in.recordEffect("%s voted", spare)
	} else if in.moveOnto(ctx, spare) {
		in.recordEffect("%s voted in %s", spare, in.group)
	}
	if promote {
		// This makes the removal one of a leader, unless another fault blocks the transfer.
		if in.transferTo(ctx, spare, in.Nodes, "3s") == nil {
			in.recordEffect("it led")
		}
	}
	lab.Sleep(ctx, between(in.random, 200*time.Millisecond, time.Second))
	if err := in.Remove(ctx, spare); err != nil {
		return err
	}
	// A removed node that keeps running must not disrupt the cluster.
	lab.Sleep(ctx, 500*time.Millisecond)
	return inOrder(spare.Kill, spare.Wipe)
}

func move(ctx context.Context, in *injection) error {
	chosen, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	victims := []*lab.Node{chosen}
	if in.random.IntN(2) == 0 {
		victims = lab.Without(in.Nodes, chosen)
	}
	in.begin("%v", victims)
	for _, victim := range victims {
		if err := inOrder(pick(in.random, []func() error{victim.Kill, victim.Kill, victim.Terminate}), victim.Move); err != nil {
			return err
		}
	}
	for _, victim := range victims {
		if err := victim.Start(); err != nil {
			return err
		}
	}
	for _, victim := range victims {
		if err := in.awaitNewAddress(ctx, victim); err != nil {
			return err
		}
		in.recordEffect("the others reach %s at %s", victim, victim.PeerAddress())
	}
	return nil
}

// awaitNewAddress waits until every other node knows the new address, since any of them may move next.
func (in *injection) awaitNewAddress(ctx context.Context, moved *lab.Node) error {
	return lab.Await(ctx, lab.Timeout, "the others to find "+moved.Name, func(ctx context.Context) error {
		for _, other := range lab.Without(in.Nodes, moved) {
			status, err := in.Status(ctx, other)
			if err != nil {
				return err
			}
			if !status.Up(moved.Name) || status.Member(moved.Name).PeerAddress != moved.PeerAddress() {
				return fmt.Errorf("%s sees %+v", other, status.Nodes)
			}
		}
		return nil
	})
}

func wipe(ctx context.Context, in *injection) error {
	victim, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	in.begin("%s", victim)
	old := victim.Identity(in.Root())
	if err := inOrder(victim.Kill, victim.Wipe); err != nil {
		return err
	}
	observations, err := in.startAsDecidingVoter(ctx, victim, 1500*time.Millisecond, func() bool { return false })
	if err != nil {
		return err
	}
	in.report(nodecheck.NoVoteBeforeRepair(victim.Name, "its folder was emptied", observations))
	if err := inOrder(func() error { return in.Remove(ctx, victim) }, func() error { return in.Join(ctx, victim) }); err != nil {
		return err
	}
	in.recordReplacement(victim, old)
	return nil
}

// startAsDecidingVoter starts a stopped suspect while so few others are up that any quorum needs its vote, and
// watches for a leader. Every node is running when it returns.
func (in *injection) startAsDecidingVoter(ctx context.Context, suspect *lab.Node, watch time.Duration, repaired func() bool) ([]nodecheck.Observation, error) {
	others := in.shuffled(lab.Without(in.replicas(), suspect))
	down, up := others[:in.expendable()], others[in.expendable():]
	if err := lab.Kill(down...); err != nil {
		return nil, err
	}
	// Let elections that have votes from before the kill finish.
	lab.Sleep(ctx, 750*time.Millisecond)
	err := lab.Await(ctx, lab.Timeout, "a leader without a majority to step down", func(ctx context.Context) error {
		for _, node := range up {
			if metrics := node.ScrapeGroup(ctx, in.group); metrics == nil || metrics["ferry_is_leader"] == 1 {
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
	var observations []nodecheck.Observation
	for end := time.Now().Add(watch); time.Now().Before(end) && ctx.Err() == nil; lab.Sleep(ctx, 50*time.Millisecond) {
		observations = append(observations, in.observeLeaders(ctx, true, repaired)...)
	}
	return observations, lab.Start(down...)
}

func (in *injection) observeLeaders(ctx context.Context, voteNeeded bool, repaired func() bool) (observations []nodecheck.Observation) {
	for _, leader := range lab.Leading(ctx, in.group, in.Nodes) {
		observations = append(observations, nodecheck.Observation{At: time.Now(), Leader: leader.Name, VoteNeeded: voteNeeded, Repaired: repaired()})
	}
	return observations
}
