//go:build linux

package nemesis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// DivergencesCaused is the measurement that counts the divergences which a fault explains.
const DivergencesCaused = "divergences_caused"

const (
	divergences = "ferry_divergences_total"
	// divergenceWait is how long a node has to detect a divergence and handle it.
	divergenceWait = 20 * time.Second
)

// copyFolder copies a node's folder after a clean stop, after a crash, or while paused, like a volume snapshot.
func (in *injection) copyFolder(node *lab.Node) error {
	how := pick(in.random, []string{"stopped", "killed", "paused"})
	in.span.Detail += fmt.Sprintf("; copied while %s", how)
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

// copyThenAdvance copies a node's folder, and then lets each group see that node's log grow past the copy.
func (in *injection) copyThenAdvance(ctx context.Context, node *lab.Node) error {
	if err := inOrder(func() error { return in.copyFolder(node) }, func() error { return in.AwaitHealthy(ctx) }); err != nil {
		return err
	}
	for _, group := range in.Groups() {
		// The second write tells the followers which nodes stored the first.
		for range 2 {
			err := inOrder(func() error { return in.AwaitWrite(ctx, lab.Timeout, group, in.Nodes) }, func() error { return awaitApplied(ctx, group, in.voters[group]) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// sendThrough sends a message to the fault's shard, and waits until all the nodes have applied it. The message's body is its id.
func (in *injection) sendThrough(ctx context.Context, nodes []*lab.Node) (id string, err error) {
	id = rand.Text()
	err = lab.Await(ctx, lab.Timeout, "a send to succeed", func(ctx context.Context) error {
		_, err := in.CLIOn(ctx, nodes, "send", in.group.ProbeTopic(), id, "--id", id, "--timeout", "3s")
		return err
	})
	if err != nil {
		return "", err
	}
	return id, awaitApplied(ctx, in.group, nodes)
}

// awaitApplied waits until all the nodes have applied what any of them has of a group's log.
func awaitApplied(ctx context.Context, group lab.Group, nodes []*lab.Node) error {
	var furthest float64
	return lab.Await(ctx, lab.Timeout, fmt.Sprintf("%v to apply a write to %s", nodes, group), func(ctx context.Context) error {
		var applied []float64
		for _, node := range nodes {
			applied = append(applied, node.ScrapeGroup(ctx, group)["ferry_applied_index"])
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

func (in *injection) recordRevert(node *lab.Node) {
	if in.logged(node, lab.WentBack) > 0 {
		in.recordEffect("%s found that it had gone back in time", node)
	}
}

func revertOne(ctx context.Context, in *injection) error {
	victim, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	in.begin("%s", victim)
	err = inOrder(func() error { return in.copyThenAdvance(ctx, victim) }, victim.Kill, victim.RevertFolder,
		func() error { return in.AwaitService(ctx) }, victim.Start, func() error { return in.AwaitHealthy(ctx) })
	in.recordRevert(victim)
	return err
}

// assignRoles splits a healthy group into a victim to revert, a minority that will lag, and a minority, with
// the leader, that will keep the newest writes.
func (in *injection) assignRoles(ctx context.Context) (victim *lab.Node, lagging, upToDate []*lab.Node, err error) {
	if err := in.AwaitHealthy(ctx); err != nil {
		return nil, nil, nil, err
	}
	leader, err := in.leader(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	nodes := append(in.shuffled(lab.Without(in.replicas(), leader)), leader)
	victim, lagging, upToDate = nodes[0], nodes[1:1+in.expendable()], nodes[1+in.expendable():]
	in.begin("%s, with %v behind and %v away", victim, lagging, upToDate)
	return victim, lagging, upToDate, nil
}

// revertDeciding leaves the workloads' newest writes on a minority that is down. The lagging nodes saw the
// victim's log grow past its copy, so they can detect the revert, and no leader may be elected.
func revertDeciding(ctx context.Context, in *injection) error {
	victim, lagging, upToDate, err := in.assignRoles(ctx)
	if err != nil {
		return err
	}
	majority := lab.Without(in.replicas(), lagging...)
	err = inOrder(
		func() error { return in.copyThenAdvance(ctx, victim) },
		func() error { return lab.Kill(lagging...) },
		func() error { _, err := in.sendThrough(ctx, majority); return err },
		func() error { return lab.Kill(majority...) },
		victim.RevertFolder,
		func() error { return lab.Start(lab.Without(in.replicas(), upToDate...)...) },
	)
	if err != nil {
		return err
	}
	var observations []nodecheck.Observation
	lab.Within(ctx, 3*time.Second, func() bool {
		observations = in.observeLeaders(ctx, true, func() bool { return false })
		return len(observations) > 0
	})
	in.report(nodecheck.NoVoteBeforeRepair(victim.Name, "its folder was put back from an older copy", observations))
	err = inOrder(func() error { return lab.Start(upToDate...) }, func() error { return in.AwaitHealthy(ctx) })
	in.recordRevert(victim)
	return err
}

// revertUnseen stops the lagging nodes before the copy, so no node can detect the revert. They and the victim
// then continue without the writes acknowledged since, a loss that the operator caused. The workloads are
// paused meanwhile, so that only the fault's own send is lost.
func revertUnseen(ctx context.Context, in *injection) error {
	victim, lagging, upToDate, err := in.assignRoles(ctx)
	if err != nil {
		return err
	}
	counted := map[*lab.Node]float64{}
	for _, node := range upToDate {
		counted[node] = node.Counters()[divergences]
	}
	lost, bringOnline, err := in.loseWrite(ctx, victim, lagging, upToDate)
	if err != nil {
		return err
	}
	// The new history grows past the old one.
	lab.Sleep(ctx, between(in.random, 200*time.Millisecond, 1500*time.Millisecond))
	if err := bringOnline(); err != nil {
		return err
	}
	for _, node := range upToDate {
		var anomalies []history.Anomaly
		lab.Within(ctx, divergenceWait, func() bool {
			node.Scrape(ctx)
			diverged := nodecheck.DivergedNode{Name: node.Name, Logged: in.logged(node, lab.Diverged) > 0, Counted: node.Counters()[divergences] > counted[node]}
			diverged.SetAside = node.HasSetAside(lost)
			anomalies = nodecheck.Diverged(diverged)
			return anomalies == nil
		})
		if in.report(anomalies); anomalies == nil {
			in.recordEffect("%s set its history aside", node)
		}
		in.measurements[DivergencesCaused] += float64(in.logged(node, lab.Diverged))
	}
	err = in.AwaitHealthy(ctx)
	for _, node := range upToDate {
		err = errors.Join(err, node.DiscardSetAside())
	}
	return err
}

// loseWrite returns once the cluster serves without the up-to-date nodes, and has lost a send that they
// applied.
func (in *injection) loseWrite(ctx context.Context, victim *lab.Node, lagging, upToDate []*lab.Node) (lost string, bringOnline func() error, err error) {
	in.Gate.Lock()
	defer in.Gate.Unlock()
	rest := lab.Without(in.replicas(), upToDate...)
	err = inOrder(
		func() error { return lab.Kill(lagging...) },
		func() error { return in.copyFolder(victim) },
		func() (err error) {
			lost, err = in.sendThrough(ctx, lab.Without(in.replicas(), lagging...))
			return err
		},
		victim.Kill,
		func() (err error) { bringOnline, err = in.takeOffline(upToDate); return err },
		victim.RevertFolder,
		func() error { return lab.Start(rest...) },
		func() error { _, err := in.sendThrough(ctx, rest); return err },
	)
	return lost, bringOnline, err
}

// takeOffline stops, kills or pauses the nodes.
func (in *injection) takeOffline(nodes []*lab.Node) (bringOnline func() error, err error) {
	how := pick(in.random, []string{"stopped", "killed", "frozen"})
	in.span.Detail += fmt.Sprintf("; %v %s", nodes, how)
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
