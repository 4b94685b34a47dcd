//go:build linux

package nemesis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// Scenario is a named plan that tests one guarantee.
type Scenario struct {
	Name, About string
	Plan        Plan
}

// Sizes scale the scenarios that measure.
type Sizes struct {
	// Kills is for failover, and Bytes for catch-up.
	Kills int
	Bytes int64
}

// Scenarios lists them all.
func Scenarios(sizes Sizes) []Scenario {
	measure := func(name string, run func(context.Context, *injection) error, traits trait) Plan {
		return Plan{Faults: []Fault{{Name: name, run: run, trait: exclusive | traits}}, Measures: true}
	}
	// The default settings would serve a small backlog from the log.
	var backlog trait
	if sizes.Bytes < 512<<20 {
		backlog = smallCheckpoints
	}
	return []Scenario{
		{"power-loss", "on default settings, cut the power of all nodes, then of one while another is paused",
			Plan{Faults: mustSelect("power-all,power-paused")}},
		{"damaged-replica", "damage a log, vote, snapshot, index or segment; the node must not vote or lead until repaired",
			Plan{Faults: damagedReplicas()}},
		{"membership", "add, remove, move and wipe nodes during partitions and kills",
			Plan{Faults: mustSelect("member"), overlays: mustSelect("partition,kill-leader,kill-minority"), overlap: 100}},
		{"clock-tie", "step one clock while a node is down or paused, so that no third one decides",
			Plan{Faults: mustSelect("kill-leader,pause-leader,pause-minority,power-paused"), overlays: mustSelect("clock-small"), overlap: 100}},
		{"snapshot-loop", "a node with a divergent tail returns over a slow link, under load",
			Plan{Faults: []Fault{{Name: "snapshot-loop", run: snapshotLoop, trait: exclusive | smallCheckpoints | oneShard}}}},
		{"failover", "kill -9 the leader --kills times; the median time to the next send must be under 1 s",
			measure("failover", failover(sizes.Kills), 0)},
		{"full-load", "send and schedule as fast as the machine allows; no election may follow",
			measure("full-load", fullLoad, 0)},
		{"rolling-restart", "SIGTERM each node in turn; no send of a client with three attempts may fail",
			measure("rolling-restart", rollingRestart, needsMessages)},
		{"catch-up", "a node misses --bytes, returns under load, and is killed half-way",
			measure("catch-up", catchUp(sizes.Bytes), backlog|oneShard)},
		{"split", "start on one shard, and add each of --shards while nodes are killed or lose power",
			Plan{Faults: append([]Fault{{Name: "split", run: grow, trait: exclusive | needsShards | needsPowerCut}}, mustSelect("move-rebalance")...), Splits: true}},
	}
}

func damagedReplicas() (faults []Fault) {
	for _, file := range [][2]string{{"log", raftLogs}, {"vote", votes}, {"snapshot", snapshots}, {"index", indexes}, {"segment", segments}} {
		faults = append(faults, Fault{Name: "damaged-" + file[0], run: damageAndOfferLeadership(file[1]), trait: exclusive | smallCheckpoints | needsMessages})
	}
	return faults
}

// damageAndOfferLeadership corrupts a node, makes its vote necessary for a quorum, and then keeps trying to
// transfer the leadership to it.
func damageAndOfferLeadership(kind string) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		// The oldest segment and index are then full, live and under a checkpoint.
		if err := in.Load(ctx, in.Nodes, in.group.ProbeTopic(), logCompactionBytes/2); err != nil {
			return err
		}
		victim, err := in.healthyVictim(ctx)
		if err != nil {
			return err
		}
		in.begin("%s", victim)
		defer victim.ExpectExits(in.fault.Name)()
		if err := victim.Terminate(); err != nil {
			return err
		}
		w, err := in.corruptFile(victim, pick(in.random, []corruption{flipBit, flipBit, truncate}), liveByte(kind))
		if err != nil {
			return err
		}
		in.span.Detail = w.detail
		repaired := func() bool {
			victim.Scrape(ctx)
			return w.repaired()
		}
		// A node with a new identity is no voter until a leader adds it, so only a repair in place counts.
		observations, err := in.startAsDecidingVoter(ctx, victim, 3*time.Second, func() bool { return repaired() && !w.hasNewIdentity() })
		if err != nil {
			return err
		}
		lab.Within(ctx, detectWait, func() bool {
			// A refusal is the right answer.
			_ = in.transferTo(ctx, victim, lab.Without(in.Nodes, victim), "2s")
			observations = append(observations, in.observeLeaders(ctx, false, repaired)...)
			return repaired()
		})
		in.report(nodecheck.NoVoteBeforeRepair(victim.Name, w.detail, observations))
		if !w.detected() {
			in.report(nodecheck.Failed("self-repair", "%s had not noticed damage to live data after %s: %s", victim, detectWait, w.detail))
		}
		return in.awaitRepairs(ctx, []damagedNode{w})
	}
}

// traffic is background load during a fault.
type traffic struct {
	stop    context.CancelFunc
	senders sync.WaitGroup

	mu           sync.Mutex
	acknowledged int
	failures     []error
}

// startTraffic starts senders goroutines, each of which sleeps for pause after each send.
func startTraffic(ctx context.Context, senders int, pause time.Duration, send func(context.Context) error) *traffic {
	sending, stop := context.WithCancel(ctx)
	traffic := &traffic{stop: stop}
	for range senders {
		traffic.senders.Go(func() {
			for ; sending.Err() == nil; lab.Sleep(sending, pause) {
				// Use the outer context: a send cancelled by stop would count as a failure.
				err := send(ctx)
				traffic.mu.Lock()
				if err == nil {
					traffic.acknowledged++
				} else {
					traffic.failures = append(traffic.failures, fmt.Errorf("at %s: %w", time.Now().UTC().Format("15:04:05.000"), err))
				}
				traffic.mu.Unlock()
			}
		})
	}
	return traffic
}

// finish stops the senders, after which the counts are final. It is idempotent.
func (t *traffic) finish() {
	t.stop()
	t.senders.Wait()
}

func failover(kills int) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		in.begin("%d kills", kills)
		var outages []time.Duration
		for range kills {
			if err := in.AwaitHealthy(ctx); err != nil {
				return err
			}
			// The kill falls anywhere between two heartbeats.
			lab.Sleep(ctx, between(in.random, 500*time.Millisecond, time.Second))
			in.aim()
			leader, err := in.leader(ctx)
			if err != nil {
				return err
			}
			killed := time.Now()
			if err := leader.Kill(); err != nil {
				return err
			}
			err = in.AwaitService(ctx)
			outages = append(outages, time.Since(killed).Round(time.Millisecond))
			if err := errors.Join(err, leader.Start()); err != nil {
				return err
			}
		}
		in.measurements["failover_median_seconds"] = nodecheck.Median(outages).Seconds()
		in.recordElection()
		in.span.Detail += fmt.Sprintf(": median %s of %v", nodecheck.Median(outages), outages)
		in.report(nodecheck.Failover(outages))
		return nil
	}
}

func fullLoad(ctx context.Context, in *injection) error {
	in.begin("four loads")
	for _, load := range []string{
		"send --duration 10s --in-flight 256",
		"send --duration 10s --in-flight 16 --batch 100",
		"send --duration 10s --in-flight 32 --size 256KiB",
		"timers --mode load --count 500000",
	} {
		bounded, cancel := context.WithTimeout(ctx, 5*lab.Timeout)
		_, err := in.CLIOn(bounded, in.Nodes, append([]string{"bench"}, strings.Fields(load)...)...)
		cancel()
		if err != nil {
			return fmt.Errorf("%w: %w", lab.ErrCluster, err)
		}
		in.recordEffect("%s", load)
	}
	in.report(nodecheck.NoElection(lab.Names(in.elected(in.Nodes))))
	return nil
}

func rollingRestart(ctx context.Context, in *injection) error {
	client := in.NewOfficialClient()
	defer client.Close()
	sends := startTraffic(ctx, 8, 5*time.Millisecond, func(ctx context.Context) error {
		return client.Send(ctx, in.Addresses(), in.group.ProbeTopic(), 256)
	})
	lab.Sleep(ctx, 500*time.Millisecond)
	err := restartEach(ctx, in)
	lab.Sleep(ctx, 500*time.Millisecond)
	sends.finish()
	in.measurements["restart_sends_acknowledged"], in.measurements["restart_sends_failed"] = float64(sends.acknowledged), float64(len(sends.failures))
	in.span.Detail += fmt.Sprintf(": %d sends acknowledged, %d failed", sends.acknowledged, len(sends.failures))
	in.report(nodecheck.Sends(sends.acknowledged, 50, sends.failures))
	return err
}
