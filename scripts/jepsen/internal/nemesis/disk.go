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
	refusingSends  = regexp.MustCompile(`refusing sends`)
	storageFailure = regexp.MustCompile(`stopping after a storage failure`)
)

func fillDisks(ctx context.Context, t *turn) (err error) {
	victims := t.shuffled(t.Nodes)[:pick(t.random, []int{1, t.Minority() + 1})]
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
	if used := victims[0].Scrape(ctx)["ferry_disk_used_ratio"]; used > 0.99 {
		t.saw("%s reported its disk %.0f%% full", victims[0], 100*used)
	}
	for _, node := range t.Nodes {
		if t.logged(node, refusingSends) > 0 {
			t.saw("%s refused sends", node)
		}
	}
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
	if err := victim.FailWrite(); err != nil {
		return err
	}
	exited := lab.Within(ctx, evidenceWait, func() bool {
		// This is only to cause a write.
		_ = t.Client.Send(ctx, t.Addresses(), lab.ProbeTopic, 16)
		return len(victim.Exits()) > exits
	})
	if !exited {
		// The failure must not wait for another fault's turn.
		return inOrder(victim.Kill, victim.Start)
	}
	if t.logged(victim, storageFailure) == 0 {
		t.report(check.Failed("unexplained-exit", "%s ended without reporting the failed write: %+v", victim, victim.Exits()[exits]))
		return nil
	}
	t.saw("%s stopped after a storage failure", victim)
	return nil
}
