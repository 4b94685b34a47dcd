//go:build linux

package nemesis

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

var (
	injectedFailure = regexp.MustCompile(`injected write failure: file`)
	storageFailure  = regexp.MustCompile(`stopping after a storage failure`)
)

func fillOne(ctx context.Context, t *turn) error {
	victim, err := t.victim(ctx)
	if err != nil {
		return err
	}
	return t.whileFull(ctx, []*lab.Node{victim}, func() {
		if used := victim.Scrape(ctx)["ferry_disk_used_ratio"]; used > 0.99 {
			t.saw("%s reported its disk %.0f%% full", victim, 100*used)
		}
	})
}

func fillMajority(ctx context.Context, t *turn) error {
	return t.whileFull(ctx, t.shuffled(t.Nodes)[:t.Minority()+1], func() {
		if err := t.Client.Send(ctx, t.Addresses(), lab.ProbeTopic, 16); err != nil && strings.Contains(err.Error(), "FORBIDDEN") {
			t.saw("a send was refused as FORBIDDEN")
		}
	})
}

// whileFull keeps some volumes full for a while, and calls look before it frees them.
func (t *turn) whileFull(ctx context.Context, victims []*lab.Node, look func()) (err error) {
	t.begin("%v", victims)
	defer func() {
		for _, node := range victims {
			err = errors.Join(err, node.FreeDisk())
		}
	}()
	// Filling again takes whatever the node frees.
	for end := time.Now().Add(between(t.random, 1500*time.Millisecond, 3*time.Second)); time.Now().Before(end) && ctx.Err() == nil; {
		for _, node := range victims {
			if err := node.FillDisk(); err != nil {
				return err
			}
		}
		lab.Sleep(ctx, 250*time.Millisecond)
	}
	look()
	return nil
}

// giveWayLimit is three times what a leader waits for its disk on default settings.
const giveWayLimit = 15 * time.Second

func hangDisk(ctx context.Context, t *turn) error {
	if err := t.AwaitWhole(ctx); err != nil {
		return err
	}
	leader, err := t.leader(ctx)
	if err != nil {
		return err
	}
	victim := pick(t.random, []*lab.Node{leader, leader, pick(t.random, t.Nodes)})
	t.begin("%s; %s led", victim, leader)
	if err := victim.FreezeDisk(); err != nil {
		return err
	}
	if others := lab.Without(t.Nodes, victim); victim == leader {
		// The sends also give the leader something to write.
		err := lab.Await(ctx, giveWayLimit, "a send through the other nodes", func(ctx context.Context) error {
			return t.Client.Send(ctx, lab.Addresses(others), lab.ProbeTopic, 16)
		})
		if errors.Is(err, lab.ErrCluster) {
			t.report(check.Failed("hung-leader-gives-way", "with the disk of the leader, %s, frozen: %v", victim, err))
		}
		t.sawSuccessor(victim)
	} else {
		t.hold(ctx)
	}
	if waiting := strings.Count(victim.ThreadStates(), "D"); waiting > 0 {
		t.saw("%d of %s's threads waited for the disk", waiting, victim)
	}
	return victim.ThawDisk()
}

func failWrite(ctx context.Context, t *turn) error {
	victim, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	t.begin("%s", victim)
	defer victim.Excuse(t.fault.Name)()
	exits := len(victim.Exits())
	exited := func() bool { return len(victim.Exits()) > exits }
	// A sound node ends at the first failure. One that swallows them gets several.
	for !exited() && time.Since(t.span.From) < evidenceWait && ctx.Err() == nil {
		if err := victim.FailWrite(); err != nil {
			return err
		}
		// Only a new segment can fail. It had best be a workload's batch that needs one.
		if !lab.Within(ctx, 300*time.Millisecond, exited) && time.Since(t.span.From) > 2*time.Second {
			_ = t.Client.Send(ctx, t.Addresses(), lab.ChurnTopic, 256<<10)
		}
	}
	if exited() {
		if t.logged(victim, storageFailure) > 0 {
			t.saw("%s stopped after a storage failure", victim)
		} else {
			t.report(check.Failed("unexplained-exit", "%s ended without reporting the failed write: %+v", victim, victim.Exits()[exits]))
		}
		return nil
	}
	if failed := t.logged(victim, injectedFailure); failed > 0 {
		t.saw("%s lived through %d failed writes", victim, failed)
		// Clients must see what it made of them before a replay puts that right.
		_, _ = t.CLI(ctx, "cluster", "transfer", victim.Name, "--timeout", "3s")
		lab.Sleep(ctx, 4*time.Second)
	}
	// A failure that is still to come must not fall in another fault's turn.
	return inOrder(victim.Kill, victim.Start)
}

// failKeyedWrite accepts a node that ends, and one that does the write again, as it may
// for a merge of tables. The workloads and the replicas' hashes judge what it kept.
func failKeyedWrite(ctx context.Context, t *turn) error {
	victim, err := t.wholeVictim(ctx)
	if err != nil {
		return err
	}
	file := pick(t.random, []string{".sst", ".sst", "MANIFEST"})
	t.begin("%s's %s", victim, file)
	defer victim.Excuse(t.fault.Name)()
	exits := len(victim.Exits())
	if err := victim.FailKeyedWrite(file); err != nil {
		return err
	}
	// The store writes at a checkpoint, and only if a row has changed, as for a timer.
	struck := lab.Within(ctx, 2*evidenceWait, func() bool {
		_, _ = t.CLI(ctx, "send", lab.ChurnTopic, "row", "--delay", "1s", "--timeout", "2s")
		_ = t.Client.Send(ctx, t.Addresses(), lab.ChurnTopic, 256<<10)
		return t.logged(victim, injectedFailure) > 0
	})
	switch {
	case !struck:
	case lab.Within(ctx, 2*time.Second, func() bool { return len(victim.Exits()) > exits }):
		t.saw("%s stopped after the failed write", victim)
		return nil
	default:
		t.saw("%s lived through the failed write", victim)
		if result, err := t.Verify(ctx); err == nil && result.Diverged() {
			t.report(check.Replicas(lab.Names(t.Nodes), result))
		}
	}
	// A failure or an end that is still to come must not fall in another fault's turn.
	return inOrder(victim.Kill, victim.Start)
}
