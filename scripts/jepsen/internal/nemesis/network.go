//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// A shape says what the peers' network drops. Clients always get through, so that
// they can be misled by a node that is cut off.
type shape func(t *turn, leader *lab.Node) (drops []lab.Drop, detail string)

func partition(draw shape) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		leader, err := lab.Leader(ctx, t.All())
		if err != nil {
			return err
		}
		drops, detail := draw(t, leader)
		t.begin("%s; %s led", detail, leader)
		cut, err := lab.NewCut(drops)
		if err != nil {
			return err
		}
		t.hold(ctx)
		dropped, err := cut.Heal()
		if dropped > 0 {
			t.saw("%d packets dropped", dropped)
			t.sawSuccessor(leader)
		}
		return err
	}
}

func majority(t *turn, _ *lab.Node) ([]lab.Drop, string) {
	few := t.shuffled(t.Nodes)[:t.Minority()]
	return lab.Between(few, lab.Without(t.All(), few...)), fmt.Sprintf("%v from the rest", few)
}

func isolatedLeader(t *turn, leader *lab.Node) ([]lab.Drop, string) {
	return lab.Between([]*lab.Node{leader}, lab.Without(t.All(), leader)), leader.Name + " from the rest"
}

// bridge leaves two majorities that share one node. That is never the leader, since
// followers have nothing to say to each other.
func bridge(t *turn, leader *lab.Node) ([]lab.Drop, string) {
	nodes, side := append([]*lab.Node{leader}, t.shuffled(lab.Without(t.Nodes, leader))...), t.Minority()
	left, right := nodes[:side], nodes[side+1:]
	return lab.Between(left, right), fmt.Sprintf("%v from %v", left, right)
}

func oneWay(t *turn, leader *lab.Node) (drops []lab.Drop, detail string) {
	victim, deaf := pick(t.random, []*lab.Node{leader, pick(t.random, t.Nodes)}), t.random.IntN(2) == 0
	for _, peer := range lab.Without(t.All(), victim) {
		if deaf {
			drops = append(drops, lab.Drop{From: peer, To: victim, CallsOnly: true})
		} else {
			drops = append(drops, lab.Drop{From: victim, To: peer, CallsOnly: true})
		}
	}
	if deaf {
		return drops, victim.Name + " cannot be called"
	}
	return drops, victim.Name + " cannot call"
}

func lossy(t *turn, _ *lab.Node) (drops []lab.Drop, detail string) {
	percent := 5 + t.random.IntN(26)
	for _, from := range t.All() {
		for _, to := range lab.Without(t.All(), from) {
			drops = append(drops, lab.Drop{From: from, To: to, Percent: percent})
		}
	}
	return drops, fmt.Sprintf("%d%%", percent)
}

// delay slows only what its victims send, so the two directions of a link differ.
func delay(ctx context.Context, t *turn) error {
	least := between(t.random, 10*time.Millisecond, 300*time.Millisecond)
	most := least + pick(t.random, []time.Duration{0, least / 10, least / 2})
	victims, err := pick(t.random, []target{oneNode, oneNode, everyNode})(ctx, t)
	if err != nil {
		return err
	}
	t.begin("from %v by %s to %s", victims, least, most)
	relay, err := lab.NewDelay(victims, least, most)
	if err != nil {
		return err
	}
	t.hold(ctx)
	delayed, err := relay.Heal()
	if delayed > 0 {
		t.saw("%d packets delayed", delayed)
	}
	return err
}

func resetClients(ctx context.Context, t *turn) error {
	oneIn := 3 + t.random.IntN(8)
	t.begin("one long packet in %d", oneIn)
	cut, err := lab.ResetClients(t.Nodes, oneIn)
	if err != nil {
		return err
	}
	// The sends give it something to strike, whatever the workloads do.
	sends := startTraffic(ctx, 1, 50*time.Millisecond, func(ctx context.Context) error {
		return t.Client.Send(ctx, t.Addresses(), lab.ChurnTopic, 1<<10)
	})
	t.hold(ctx)
	resets, err := cut.Heal()
	if sends.finish(); resets > 0 {
		t.saw("%d connections reset", resets)
	}
	return err
}
