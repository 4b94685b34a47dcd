//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

const (
	detectWait = 3 * lab.ScrubEvery
	repairWait = 30 * time.Second
)

// A corruption damages a file at an offset, and describes what it did.
type corruption func(random *rand.Rand, file *os.File, offset int64) (string, error)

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

// damagedNode is a node with a corrupted file, and its state from before it could react.
type damagedNode struct {
	node           *lab.Node
	group          lab.Group
	detail         string
	identity       string
	exits          int
	found, repairs float64
}

// corruptFile corrupts the byte that choosePos picks among a node's files of the fault's group.
func (in *injection) corruptFile(node *lab.Node, do corruption, choosePos func(*rand.Rand, replicaFiles) (filePos, error)) (w damagedNode, err error) {
	counters := node.Counters()
	w = damagedNode{node: node, group: in.group, exits: len(node.Exits()), found: counters.Sum("ferry_damage_found_total"), repairs: counters.Sum("ferry_repairs_total")}
	// A running node may delete or shorten the file meanwhile.
	for range 10 {
		var at filePos
		var done string
		if at, err = choosePos(in.random, replicaFiles{node.Data, in.group}); err != nil {
			continue
		}
		if done, err = at.corrupt(in.random, do); err == nil {
			w.detail = fmt.Sprintf("%s's %s %s", node, strings.TrimPrefix(at.path, node.Data+"/"), done)
			w.identity = node.Identity(in.group)
			node.Note(w.detail)
			break
		}
	}
	return w, err
}

// hasNewIdentity reports whether the node has set its data aside and taken a new identity.
func (w damagedNode) hasNewIdentity() bool {
	now := w.node.Identity(w.group)
	return now != "" && now != w.identity
}

func (w damagedNode) repaired() bool {
	return w.hasNewIdentity() || w.node.Counters().Sum("ferry_repairs_total") > w.repairs
}

func (w damagedNode) detected() bool {
	return w.repaired() || len(w.node.Exits()) > w.exits || w.node.Counters().Sum("ferry_damage_found_total") > w.found
}

func damage(do corruption) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		first, err := in.healthyVictim(ctx)
		if err != nil {
			return err
		}
		victims := append([]*lab.Node{first}, in.shuffled(lab.Without(in.replicas(), first))[:in.random.IntN(in.expendable())]...)
		state := pick(in.random, []string{"running", "running", "killed", "stopped"})
		in.begin("%s", state)
		var damaged []damagedNode
		for _, node := range victims {
			defer node.ExpectExits(in.fault.Name)()
			var w damagedNode
			steps := []func() error{func() (err error) { w, err = in.corruptFile(node, do, anyFile); return err }}
			if stop := map[string]func() error{"killed": node.Kill, "stopped": node.Terminate}[state]; stop != nil {
				steps = []func() error{stop, steps[0], node.Start}
			}
			if err := inOrder(steps...); err != nil {
				return err
			}
			damaged, in.span.Detail = append(damaged, w), in.span.Detail+"; "+w.detail
		}
		return in.awaitRepairs(ctx, damaged)
	}
}

// awaitRepairs returns with no corruption left, so that successive faults never damage more than a minority.
func (in *injection) awaitRepairs(ctx context.Context, damaged []damagedNode) error {
	var undetected, broken []*lab.Node
	for _, w := range damaged {
		switch {
		case !lab.Within(ctx, detectWait, w.detected):
			undetected = append(undetected, w.node)
		case !lab.Within(ctx, repairWait, w.repaired):
			in.recordEffect("%s noticed", w.node)
			in.report(nodecheck.Failed("self-repair", "%s noticed damage, and had not repaired it %s later: %s", w.node, repairWait, w.detail))
			broken = append(broken, w.node)
		case w.hasNewIdentity():
			in.recordEffect("%s rejoined under a new identity", w.node)
		default:
			in.recordEffect("%s repaired it in place", w.node)
		}
	}
	for _, node := range broken {
		if err := in.replace(ctx, node); err != nil {
			return err
		}
	}
	if err := in.AwaitHealthy(ctx); err != nil || len(undetected) == 0 {
		return err
	}
	// The bytes may have been unused. If they were live, replacing the node would hide the divergence, so
	// verify first.
	in.span.Detail += fmt.Sprintf("; unnoticed on %v", undetected)
	if result, err := in.Verify(ctx); err == nil && result.Diverged() {
		in.report(nodecheck.Replicas(lab.Names(in.Nodes), result))
	}
	for _, node := range undetected {
		if err := in.replace(ctx, node); err != nil {
			return err
		}
	}
	return in.AwaitHealthy(ctx)
}
