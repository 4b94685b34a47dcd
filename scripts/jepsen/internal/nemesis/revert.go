//go:build linux

package nemesis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// DivergencesCaused is the figure that counts the divergences which a fault explains.
const DivergencesCaused = "divergences_caused"

const (
	divergences = "ferry_divergences_total"
	// divergenceWait is how long a node has to find that it has diverged, and to act.
	divergenceWait = 20 * time.Second
)

// copyFolder copies a node's folder as a careful operator, a crash or a volume's snapshot leaves it.
func (t *turn) copyFolder(node *lab.Node) error {
	how := pick(t.random, []string{"stopped", "killed", "paused"})
	t.span.Detail += fmt.Sprintf("; copied while %s", how)
	switch how {
	case "stopped":
		return inOrder(node.Terminate, node.CopyFolder, node.Start)
	case "killed":
		return inOrder(node.Kill, node.CopyFolder, node.Start)
	default:
		defer lab.Resume([]*lab.Node{node})
		return inOrder(func() error { return lab.Pause([]*lab.Node{node}) }, node.CopyFolder)
	}
}

// outgrowCopy copies a node's folder, and lets the whole cluster see the node go further.
func (t *turn) outgrowCopy(ctx context.Context, node *lab.Node) error {
	if err := inOrder(func() error { return t.copyFolder(node) }, func() error { return t.AwaitWhole(ctx) }); err != nil {
		return err
	}
	// The second send tells the followers who had the first.
	for range 2 {
		if _, err := t.sendThrough(ctx, t.Nodes); err != nil {
			return err
		}
	}
	return nil
}

// sendThrough returns once each of some nodes has applied a new message. Its id is also its body.
func (t *turn) sendThrough(ctx context.Context, nodes []*lab.Node) (id string, err error) {
	id = rand.Text()
	err = lab.Await(ctx, lab.Patience, "a send to succeed", func(ctx context.Context) error {
		_, err := t.Via(ctx, nodes, "send", lab.ProbeTopic, id, "--id", id, "--timeout", "3s")
		return err
	})
	if err != nil {
		return "", err
	}
	var furthest float64
	return id, lab.Await(ctx, lab.Patience, fmt.Sprintf("%v to apply a send", nodes), func(ctx context.Context) error {
		var applied []float64
		for _, node := range nodes {
			applied = append(applied, node.Scrape(ctx)["ferry_applied_index"])
		}
		if slices.Min(applied) > 0 && furthest == 0 {
			furthest = slices.Max(applied)
		}
		if furthest == 0 || slices.Min(applied) < furthest {
			return fmt.Errorf("they have applied %v", applied)
		}
		return nil
	})
}

func (t *turn) sawReverted(node *lab.Node) {
	if t.logged(node, lab.WentBack) > 0 {
		t.saw("%s found that it had gone back in time", node)
	}
}

func revertOne(ctx context.Context, t *turn) error {
	victim, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	t.begin("%s", victim)
	err = inOrder(func() error { return t.outgrowCopy(ctx, victim) }, victim.Kill, victim.RevertFolder,
		func() error { return t.AwaitService(ctx) }, victim.Start, func() error { return t.AwaitWhole(ctx) })
	t.sawReverted(victim)
	return err
}

// cast parts a whole cluster into a node to revert, a minority that will lag, and a
// minority with the leader in it, which will keep the newest writes.
func (t *turn) cast(ctx context.Context) (victim *lab.Node, laggards, keepers []*lab.Node, err error) {
	if err := t.AwaitWhole(ctx); err != nil {
		return nil, nil, nil, err
	}
	leader, err := t.leader(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	nodes := append(t.shuffled(lab.Without(t.Nodes, leader)), leader)
	victim, laggards, keepers = nodes[0], nodes[1:1+t.Minority()], nodes[1+t.Minority():]
	t.begin("%s, with %v behind and %v away", victim, laggards, keepers)
	return victim, laggards, keepers, nil
}

// revertDeciding leaves the workloads' newest writes on a minority, which is away. The
// laggards saw the victim go past its copy, so they can tell, and no leader may arise.
func revertDeciding(ctx context.Context, t *turn) error {
	victim, laggards, keepers, err := t.cast(ctx)
	if err != nil {
		return err
	}
	majority := lab.Without(t.Nodes, laggards...)
	err = inOrder(
		func() error { return t.outgrowCopy(ctx, victim) },
		func() error { return lab.Kill(laggards...) },
		func() error { _, err := t.sendThrough(ctx, majority); return err },
		func() error { return lab.Kill(majority...) },
		victim.RevertFolder,
		func() error { return lab.Start(lab.Without(t.Nodes, keepers...)...) },
	)
	if err != nil {
		return err
	}
	var sightings []check.Sighting
	lab.Within(ctx, 3*time.Second, func() bool {
		sightings = t.sight(ctx, true, func() bool { return false })
		return len(sightings) > 0
	})
	t.report(check.Abstains(victim.Name, "its folder was put back from an older copy", sightings))
	err = inOrder(func() error { return lab.Start(keepers...) }, func() error { return t.AwaitWhole(ctx) })
	t.sawReverted(victim)
	return err
}

// revertUnseen stops the laggards before the copy, so nobody can tell. They and the victim
// then go on without what was acknowledged since, which is lost by the operator's doing.
// So the workloads are held still, and only the fault's own sends are at stake.
func revertUnseen(ctx context.Context, t *turn) error {
	victim, laggards, keepers, err := t.cast(ctx)
	if err != nil {
		return err
	}
	counted := map[*lab.Node]float64{}
	for _, node := range keepers {
		counted[node] = node.Counters()[divergences]
	}
	lost, bringBack, err := t.forget(ctx, victim, laggards, keepers)
	if err != nil {
		return err
	}
	// The new history grows past the old one.
	lab.Sleep(ctx, between(t.random, 200*time.Millisecond, 1500*time.Millisecond))
	if err := bringBack(); err != nil {
		return err
	}
	for _, node := range keepers {
		var anomalies []history.Anomaly
		lab.Within(ctx, divergenceWait, func() bool {
			node.Scrape(ctx)
			keeper := check.Keeper{Name: node.Name, Logged: t.logged(node, lab.Diverged) > 0, Counted: node.Counters()[divergences] > counted[node]}
			keeper.SetAside = node.HasSetAside(lost)
			anomalies = check.Diverged(keeper)
			return anomalies == nil
		})
		if t.report(anomalies); anomalies == nil {
			t.saw("%s set its history aside", node)
		}
		t.figures[DivergencesCaused] += float64(t.logged(node, lab.Diverged))
	}
	err = t.AwaitWhole(ctx)
	for _, node := range keepers {
		err = errors.Join(err, node.DiscardSetAside())
	}
	return err
}

// forget returns once a cluster without the keepers serves, and has lost a send that they have applied.
func (t *turn) forget(ctx context.Context, victim *lab.Node, laggards, keepers []*lab.Node) (lost string, bringBack func() error, err error) {
	t.Gate.Lock()
	defer t.Gate.Unlock()
	rest := lab.Without(t.Nodes, keepers...)
	err = inOrder(
		func() error { return lab.Kill(laggards...) },
		func() error { return t.copyFolder(victim) },
		func() (err error) { lost, err = t.sendThrough(ctx, lab.Without(t.Nodes, laggards...)); return err },
		victim.Kill,
		func() (err error) { bringBack, err = t.sendAway(keepers); return err },
		victim.RevertFolder,
		func() error { return lab.Start(rest...) },
		func() error { _, err := t.sendThrough(ctx, rest); return err },
	)
	return lost, bringBack, err
}

// sendAway stops, kills or freezes some nodes.
func (t *turn) sendAway(nodes []*lab.Node) (bringBack func() error, err error) {
	how := pick(t.random, []string{"stopped", "killed", "frozen"})
	t.span.Detail += fmt.Sprintf("; %v %s", nodes, how)
	switch how {
	case "frozen":
		return func() error { lab.Resume(nodes); return nil }, lab.Pause(nodes)
	case "killed":
		err = lab.Kill(nodes...)
	default:
		for _, node := range nodes {
			err = errors.Join(err, node.Terminate())
		}
	}
	return func() error { return lab.Start(nodes...) }, err
}
