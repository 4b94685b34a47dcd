//go:build linux

package nemesis

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

var (
	injectedFailure = regexp.MustCompile(`injected write failure: file`)
	storageFailure  = regexp.MustCompile(`stopping after a storage failure`)
)

func fillOne(ctx context.Context, in *injection) error {
	victim, err := in.victim(ctx)
	if err != nil {
		return err
	}
	return in.whileFull(ctx, []*lab.Node{victim}, func() {
		if used := victim.ScrapeGroup(ctx, in.group)["ferry_disk_used_ratio"]; used > 0.99 {
			in.recordEffect("%s reported its disk %.0f%% full", victim, 100*used)
		}
	})
}

func fillMajority(ctx context.Context, in *injection) error {
	return in.whileFull(ctx, in.shuffled(in.replicas())[:in.expendable()+1], func() {
		if err := in.Client.Send(ctx, in.Addresses(), in.group.ProbeTopic(), 16); err != nil && strings.Contains(err.Error(), "FORBIDDEN") {
			in.recordEffect("a send was refused as FORBIDDEN")
		}
	})
}

// whileFull keeps the victims' volumes full for a while, and calls observe before it frees them.
func (in *injection) whileFull(ctx context.Context, victims []*lab.Node, observe func()) (err error) {
	in.begin("%v", victims)
	defer func() {
		for _, node := range victims {
			err = errors.Join(err, node.FreeDisk())
		}
	}()
	// Filling again takes whatever the node frees.
	for end := time.Now().Add(between(in.random, 1500*time.Millisecond, 3*time.Second)); time.Now().Before(end) && ctx.Err() == nil; {
		for _, node := range victims {
			if err := node.FillDisk(); err != nil {
				return err
			}
		}
		lab.Sleep(ctx, 250*time.Millisecond)
	}
	observe()
	return nil
}

// stepDownLimit is three times how long a leader waits for its disk, on default settings, before it steps down.
const stepDownLimit = 15 * time.Second

func hangDisk(ctx context.Context, in *injection) error {
	if err := in.AwaitHealthy(ctx); err != nil {
		return err
	}
	leader, err := in.leader(ctx)
	if err != nil {
		return err
	}
	victim := pick(in.random, []*lab.Node{leader, leader, pick(in.random, in.Nodes)})
	in.begin("%s; %s led", victim, leader)
	if err := victim.FreezeDisk(); err != nil {
		return err
	}
	if others := lab.Without(in.Nodes, victim); victim == leader {
		// The tries also give the leader something to write.
		if err := in.AwaitWrite(ctx, stepDownLimit, in.group, others); errors.Is(err, lab.ErrCluster) {
			in.report(nodecheck.Failed("hung-leader-gives-way", "with the disk of the leader, %s, frozen: %v", victim, err))
		}
		in.recordElection(victim)
	} else {
		in.hold(ctx)
	}
	if waiting := strings.Count(victim.ThreadStates(), "D"); waiting > 0 {
		in.recordEffect("%d of %s's threads waited for the disk", waiting, victim)
	}
	return victim.ThawDisk()
}

func failWrite(ctx context.Context, in *injection) error {
	victim, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	in.begin("%s", victim)
	defer victim.ExpectExits(in.fault.Name)()
	exits := len(victim.Exits())
	exited := func() bool { return len(victim.Exits()) > exits }
	// A correct node exits at the first failed write. A node that ignores the failure gets several.
	for !exited() && time.Since(in.span.From) < evidenceWait && ctx.Err() == nil {
		if err := victim.FailWrite(); err != nil {
			return err
		}
		// Only the creation of a segment can fail. Let a workload's batch trigger that, and force it only after
		// 2 s.
		if !lab.Within(ctx, 300*time.Millisecond, exited) && time.Since(in.span.From) > 2*time.Second {
			_ = in.Client.Send(ctx, in.Addresses(), in.group.ChurnTopic(), 256<<10)
		}
	}
	if exited() {
		if in.logged(victim, storageFailure) > 0 {
			in.recordEffect("%s stopped after a storage failure", victim)
		} else {
			in.report(nodecheck.Failed("unexplained-exit", "%s ended without reporting the failed write: %+v", victim, victim.Exits()[exits]))
		}
		return nil
	}
	if failed := in.logged(victim, injectedFailure); failed > 0 {
		in.recordEffect("%s lived through %d failed writes", victim, failed)
		// Make the node lead, so that clients see its state before a replay corrects it.
		_ = in.transferTo(ctx, victim, in.Nodes, "3s")
		lab.Sleep(ctx, 4*time.Second)
	}
	// Restart, so that a pending injected failure does not fire during another fault.
	return inOrder(victim.Kill, victim.Start)
}

// failKeyedWrite accepts a node that exits, and also one that retries the write, as the KV store may in a
// compaction. The workloads and the replicas' hashes check the resulting state.
func failKeyedWrite(ctx context.Context, in *injection) error {
	victim, err := in.healthyVictim(ctx)
	if err != nil {
		return err
	}
	file := pick(in.random, []string{".sst", ".sst", "MANIFEST"})
	in.begin("%s's %s", victim, file)
	defer victim.ExpectExits(in.fault.Name)()
	exits := len(victim.Exits())
	if err := victim.FailKeyedWrite(file); err != nil {
		return err
	}
	// The KV store writes only at a checkpoint, and only if a row has changed. A timer changes one.
	injected := lab.Within(ctx, 2*evidenceWait, func() bool {
		_, _ = in.CLI(ctx, "send", in.group.ChurnTopic(), "row", "--delay", "1s", "--timeout", "2s")
		_ = in.Client.Send(ctx, in.Addresses(), in.group.ChurnTopic(), 256<<10)
		return in.logged(victim, injectedFailure) > 0
	})
	switch {
	case !injected:
	case lab.Within(ctx, 2*time.Second, func() bool { return len(victim.Exits()) > exits }):
		in.recordEffect("%s stopped after the failed write", victim)
		return nil
	default:
		in.recordEffect("%s lived through the failed write", victim)
		if result, err := in.Verify(ctx); err == nil && result.Diverged() {
			in.report(nodecheck.Replicas(lab.Names(in.Nodes), result))
		}
	}
	// Restart, so that a pending injected failure or exit does not happen during another fault.
	return inOrder(victim.Kill, victim.Start)
}
