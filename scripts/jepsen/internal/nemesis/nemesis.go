//go:build linux

// Package nemesis injects faults into a lab's cluster. Each fault heals itself before it returns, draws its
// choices from a seed, and records evidence that it took effect. No fault destroys data on more than a
// minority of any Raft group, so every write that was acknowledged to a workload must survive.
//
// One goroutine runs a Plan. At most two faults are active at once, and the second changes no node's data.
// In a split cluster each fault aims at a random group, and replicas may move meanwhile.
package nemesis

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Fault is one kind of nemesis operation.
type Fault struct {
	Name, About string

	run   func(context.Context, *injection) error
	trait trait
}

type trait int

const (
	// overlay faults may run on top of another.
	overlay trait = 1 << iota
	// exclusive faults allow no overlay and no move, because they check or depend on which node leads.
	exclusive
	// smallCheckpoints faults need checkpoints and full segments within seconds.
	smallCheckpoints
	// tinySegments faults fire when a segment fills, which the workloads' own sends should cause.
	tinySegments
	// needsPowerCut faults use lab.CutPower.
	needsPowerCut
	// fixedVoters faults allow no move, because they count a group's votes.
	fixedVoters
	// needsMessages faults aim at a shard, and never at the catalog.
	needsMessages
	// needsShards faults work only with several shards, and oneShard faults only with one.
	needsShards
	oneShard
)

// Faults lists them all.
var Faults = []Fault{
	{"kill-leader", "kill -9 the leader", kill(theLeader), 0},
	{"kill-minority", "kill -9 a minority", kill(aMinority), 0},
	{"kill-all", "kill -9 every node", kill(everyNode), 0},
	{"pause-leader", "SIGSTOP the leader", pause(theLeader), 0},
	{"pause-minority", "SIGSTOP a minority", pause(aMinority), 0},
	{"pause-all", "SIGSTOP every node", pause(everyNode), 0},
	{"restart", "SIGTERM and start each node in turn", restartEach, 0},
	{"transfer", "hand the leadership on, three times", transfer, 0},
	{"partition-majority", "part a majority from the rest", partition(majority), overlay},
	{"partition-leader", "cut the leader off from its peers", partition(isolatedLeader), overlay},
	{"partition-bridge", "two sides that only one node can both reach", partition(bridge), overlay},
	{"partition-one-way", "one node can call its peers, or be called, but not both", partition(oneWay), overlay},
	{"packet-loss", "drop 5 to 30% of the packets between peers", partition(lossy), overlay},
	{"packet-delay", "delay and reorder what one node or all send, by 10 to 450 ms", delay, overlay},
	{"client-reset", "reset clients' connections in place of requests and replies", resetClients, needsMessages},
	{"clock-small", "step one clock by 0.1 to 5 s, either way", stepClock(smallStep), overlay},
	{"clock-hour", "step one clock by an hour, either way", stepClock(hourStep), overlay},
	{"disk-full-one", "fill one volume to the last block", fillOne, 0},
	{"disk-full-majority", "fill a majority's, so that sends are refused", fillMajority, needsMessages},
	{"disk-hung", "freeze one volume, mostly the leader's, which must give way", hangDisk, exclusive},
	{"disk-failed-write", "fail one write to a commit log", failWrite, tinySegments | needsMessages},
	{"disk-failed-keyed-write", "fail one write to a table or the manifest of a keyed store", failKeyedWrite, smallCheckpoints | needsMessages},
	{"member-rejoin", "remove a running node, and join it again empty", rejoin, 0},
	{"member-add", "add a node, and remove it", addAndRemove, needsMessages},
	{"member-move", "restart a node, or all but one, at other IP addresses", move, 0},
	{"member-wipe", "empty a node's folder, see that it cannot vote, and replace it", wipe, fixedVoters | needsMessages},
	{"snapshot", "keep a follower down until it needs a snapshot", forceSnapshot, smallCheckpoints | needsMessages},
	{"compaction", "churn a topic, to force checkpoints and compaction", churn, smallCheckpoints | needsMessages},
	{"damage-flip", "flip a bit in a file of a minority, stopped or running", damage(flipBit), smallCheckpoints | exclusive},
	{"damage-truncate", "cut such a file short", damage(truncate), smallCheckpoints | exclusive},
	{"power-one", "one node loses all that it had not synced", cutPower(oneNode), needsPowerCut},
	{"power-paused", "the same, while another node is paused", cutPowerBesidePause, needsPowerCut},
	{"power-all", "every node loses all that it had not synced", cutPower(everyNode), needsPowerCut},
	{"revert-one", "put one node's folder back from an older copy", revertOne, exclusive},
	{"revert-deciding", "the same, where its vote would elect a node that lags; it must not vote", revertDeciding, exclusive | needsMessages},
	{"revert-unseen", "the same, where no peer can tell; those that kept the history must set it aside", revertUnseen, exclusive | needsMessages},
	{"recover", "`ferry cluster recover` on the last leader; the others return", recoverCluster, exclusive},
	{"move-replica", "move a replica over a slow link; its shard must never be a copy short", moveSlowly, needsShards | needsMessages | exclusive},
	{"move-rebalance", "move replicas at random, and rebalance them", unbalance, needsShards | fixedVoters},
	{"move-kill", "kill -9 the nodes of a move, while it is under way", interruptMove(killNodes), needsShards | needsMessages | fixedVoters},
	{"move-power", "cut their power", interruptMove((*injection).powerOff), needsShards | needsMessages | fixedVoters | needsPowerCut},
	{"shard-outage", "one group loses its majority; the others must serve, and its errors name it", loseMajority, needsShards | exclusive},
}

// Select returns the faults in a comma list. A name's first word, such as "kill",
// stands for all that share it.
func Select(list string) ([]Fault, error) {
	var chosen []Fault
	for name := range strings.SplitSeq(list, ",") {
		known := false
		for _, fault := range Faults {
			if fault.Name == name || strings.HasPrefix(fault.Name, name+"-") {
				known = true
				if !slices.Contains(names(chosen), fault.Name) {
					chosen = append(chosen, fault)
				}
			}
		}
		if !known {
			return nil, fmt.Errorf("there is no fault %q; --list shows them", name)
		}
	}
	return chosen, nil
}

// mustSelect is Select for a constant list.
func mustSelect(list string) []Fault {
	faults, err := Select(list)
	if err != nil {
		panic(err)
	}
	return faults
}

func names(faults []Fault) []string {
	list := make([]string, len(faults))
	for i, fault := range faults {
		list[i] = fault.Name
	}
	return list
}
