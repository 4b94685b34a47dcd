//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// A grudge, in Jepsen's term, says which packets between peers are dropped. Clients always reach every node, so
// that a partitioned node has the chance to give them wrong answers.
type grudge func(in *injection, leader *lab.Node) (drops []lab.Drop, detail string)

func partition(draw grudge) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		leader, err := lab.Leader(ctx, in.group, in.All())
		if err != nil {
			return err
		}
		drops, detail := draw(in, leader)
		in.begin("%s; %s led", detail, leader)
		cut, err := lab.DropPackets(drops)
		if err != nil {
			return err
		}
		in.hold(ctx)
		dropped, err := cut.Heal()
		if dropped > 0 {
			in.recordEffect("%d packets dropped", dropped)
			in.recordElection(leader)
		}
		return err
	}
}

func majority(in *injection, _ *lab.Node) ([]lab.Drop, string) {
	few := in.shuffled(in.Nodes)[:in.Minority()]
	return lab.Between(few, lab.Without(in.All(), few...)), fmt.Sprintf("%v from the rest", few)
}

func isolatedLeader(in *injection, leader *lab.Node) ([]lab.Drop, string) {
	return lab.Between([]*lab.Node{leader}, lab.Without(in.All(), leader)), leader.Name + " from the rest"
}

// bridge leaves two majorities that share one node. The shared node is never the leader, because followers
// exchange no messages, and so nothing would be dropped.
func bridge(in *injection, leader *lab.Node) ([]lab.Drop, string) {
	nodes, side := append([]*lab.Node{leader}, in.shuffled(lab.Without(in.Nodes, leader))...), in.Minority()
	left, right := nodes[:side], nodes[side+1:]
	return lab.Between(left, right), fmt.Sprintf("%v from %v", left, right)
}

func oneWay(in *injection, leader *lab.Node) (drops []lab.Drop, detail string) {
	victim, blockInbound := pick(in.random, []*lab.Node{leader, pick(in.random, in.Nodes)}), in.random.IntN(2) == 0
	for _, peer := range lab.Without(in.All(), victim) {
		if blockInbound {
			drops = append(drops, lab.Drop{From: peer, To: victim, CallsOnly: true})
		} else {
			drops = append(drops, lab.Drop{From: victim, To: peer, CallsOnly: true})
		}
	}
	if blockInbound {
		return drops, victim.Name + " cannot be called"
	}
	return drops, victim.Name + " cannot call"
}

func lossy(in *injection, _ *lab.Node) (drops []lab.Drop, detail string) {
	percent := 5 + in.random.IntN(26)
	for _, from := range in.All() {
		for _, to := range lab.Without(in.All(), from) {
			drops = append(drops, lab.Drop{From: from, To: to, Percent: percent})
		}
	}
	return drops, fmt.Sprintf("%d%%", percent)
}

// delay slows only what its victims send, so the two directions of a link differ.
func delay(ctx context.Context, in *injection) error {
	least := between(in.random, 10*time.Millisecond, 300*time.Millisecond)
	most := least + pick(in.random, []time.Duration{0, least / 10, least / 2})
	victims, err := pick(in.random, []target{oneNode, oneNode, everyNode})(ctx, in)
	if err != nil {
		return err
	}
	in.begin("from %v by %s to %s", victims, least, most)
	relay, err := lab.NewDelay(victims, least, most)
	if err != nil {
		return err
	}
	in.hold(ctx)
	delayed, err := relay.Heal()
	if delayed > 0 {
		in.recordEffect("%d packets delayed", delayed)
	}
	return err
}

func resetClients(ctx context.Context, in *injection) error {
	oneIn := 3 + in.random.IntN(8)
	in.begin("one long packet in %d", oneIn)
	cut, err := lab.ResetClients(in.Nodes, oneIn)
	if err != nil {
		return err
	}
	// These sends give the fault packets to reset, whatever the workloads do.
	sends := startTraffic(ctx, 1, 50*time.Millisecond, func(ctx context.Context) error {
		return in.Client.Send(ctx, in.Addresses(), in.group.ChurnTopic(), 1<<10)
	})
	in.hold(ctx)
	resets, err := cut.Heal()
	if sends.finish(); resets > 0 {
		in.recordEffect("%d connections reset", resets)
	}
	return err
}
