//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

const (
	noticeWait = 3 * lab.ScrubEvery
	repairWait = 30 * time.Second
)

// A harm spoils a file at an offset, and says what it did.
type harm func(random *rand.Rand, file *os.File, offset int64) (string, error)

func flipBit(random *rand.Rand, file *os.File, offset int64) (string, error) {
	one, bit := make([]byte, 1), random.IntN(8)
	if _, err := file.ReadAt(one, offset); err != nil {
		return "", err
	}
	one[0] ^= 1 << bit
	_, err := file.WriteAt(one, offset)
	return fmt.Sprintf("bit %d of byte %d flipped", bit, offset), err
}

func truncate(_ *rand.Rand, file *os.File, offset int64) (string, error) {
	return fmt.Sprintf("cut to %d bytes", offset), file.Truncate(offset)
}

// wound is damage to one node, with how that node stood before it could react.
type wound struct {
	node           *lab.Node
	detail         string
	identity       string
	exits          int
	found, repairs float64
}

// inflict harms one of the bytes that aim chooses in a node's folder.
func (t *turn) inflict(node *lab.Node, do harm, aim func(*rand.Rand, string) (spot, error)) (w wound, err error) {
	counters := node.Counters()
	w = wound{node: node, exits: len(node.Exits()), found: counters.Sum("ferry_damage_found_total"), repairs: counters.Sum("ferry_repairs_total")}
	// A running node may delete or shorten the file meanwhile.
	for range 10 {
		var at spot
		var done string
		if at, err = aim(t.random, node.Data); err != nil {
			continue
		}
		if done, err = at.spoil(t.random, do); err == nil {
			w.detail = fmt.Sprintf("%s's %s %s", node, strings.TrimPrefix(at.path, node.Data+"/"), done)
			w.identity = node.Identity()
			node.Note(w.detail)
			break
		}
	}
	return w, err
}

// renewed reports whether the node has set its data aside and taken a new identity.
func (w wound) renewed() bool {
	now := w.node.Identity()
	return now != "" && now != w.identity
}

func (w wound) repaired() bool {
	return w.renewed() || w.node.Counters().Sum("ferry_repairs_total") > w.repairs
}

func (w wound) noticed() bool {
	return w.repaired() || len(w.node.Exits()) > w.exits || w.node.Counters().Sum("ferry_damage_found_total") > w.found
}

func damage(do harm) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		first, err := t.wholeVictim(ctx)
		if err != nil {
			return err
		}
		victims := append([]*lab.Node{first}, t.shuffled(lab.Without(t.Nodes, first))[:t.random.IntN(t.Minority())]...)
		state := pick(t.random, []string{"running", "running", "killed", "stopped"})
		t.begin("%s", state)
		var wounds []wound
		for _, node := range victims {
			defer node.Excuse(t.fault.Name)()
			var w wound
			steps := []func() error{func() (err error) { w, err = t.inflict(node, do, anyFile); return err }}
			if stop := map[string]func() error{"killed": node.Kill, "stopped": node.Terminate}[state]; stop != nil {
				steps = []func() error{stop, steps[0], node.Start}
			}
			if err := inOrder(steps...); err != nil {
				return err
			}
			wounds, t.span.Detail = append(wounds, w), t.span.Detail+"; "+w.detail
		}
		return t.awaitRepairs(ctx, wounds)
	}
}

// awaitRepairs returns with no damage left, so that the next fault's adds up to no
// more than a minority.
func (t *turn) awaitRepairs(ctx context.Context, wounds []wound) error {
	var unnoticed, broken []*lab.Node
	for _, w := range wounds {
		switch {
		case !lab.Within(ctx, noticeWait, w.noticed):
			unnoticed = append(unnoticed, w.node)
		case !lab.Within(ctx, repairWait, w.repaired):
			t.saw("%s noticed", w.node)
			t.report(check.Failed("self-repair", "%s noticed damage, and had not repaired it %s later: %s", w.node, repairWait, w.detail))
			broken = append(broken, w.node)
		case w.renewed():
			t.saw("%s rejoined under a new identity", w.node)
		default:
			t.saw("%s repaired it in place", w.node)
		}
	}
	for _, node := range broken {
		if err := t.replace(ctx, node); err != nil {
			return err
		}
	}
	if err := t.AwaitWhole(ctx); err != nil || len(unnoticed) == 0 {
		return err
	}
	// The bytes may have been dead. If they were not, replacing the node would hide
	// what they did to its state.
	t.span.Detail += fmt.Sprintf("; unnoticed on %v", unnoticed)
	if result, err := t.Verify(ctx); err == nil && result.Diverged() {
		t.report(check.Replicas(lab.Names(t.Nodes), result))
	}
	for _, node := range unnoticed {
		if err := t.replace(ctx, node); err != nil {
			return err
		}
	}
	return t.AwaitWhole(ctx)
}
