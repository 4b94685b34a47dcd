//go:build linux

package nemesis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// Scenario is a plan with a name, aimed at one promise.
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
	measure := func(name string, run func(context.Context, *turn) error, traits trait) Plan {
		return Plan{Faults: []Fault{{Name: name, run: run, trait: alone | traits}}, Measures: true}
	}
	// The default settings would serve a small backlog from the log.
	var backlog trait
	if sizes.Bytes < 512<<20 {
		backlog = small
	}
	return []Scenario{
		{"power-loss", "on default settings, cut the power of all nodes, then of one while another is paused",
			Plan{Faults: builtin("power-all,power-paused")}},
		{"damaged-replica", "damage a log, vote, snapshot, index or segment; the node must not vote or lead until repaired",
			Plan{Faults: damagedReplicas()}},
		{"membership", "add, remove, move and wipe nodes during partitions and kills",
			Plan{Faults: builtin("member"), overlays: builtin("partition,kill-leader,kill-minority"), overlap: 100}},
		{"clock-tie", "step one clock while a node is down or paused, so that no third one decides",
			Plan{Faults: builtin("kill-leader,pause-leader,pause-minority,power-paused"), overlays: builtin("clock-small"), overlap: 100}},
		{"snapshot-loop", "a node with a divergent tail returns over a slow link, under load",
			Plan{Faults: []Fault{{Name: "snapshot-loop", run: snapshotLoop, trait: alone | small}}}},
		{"failover", "kill -9 the leader --kills times; the median time to the next send must be under 1 s",
			measure("failover", failover(sizes.Kills), 0)},
		{"full-load", "send and schedule as fast as the machine allows; no election may follow",
			measure("full-load", fullLoad, 0)},
		{"rolling-restart", "SIGTERM each node in turn; no send of a client with three attempts may fail",
			measure("rolling-restart", rollingRestart, 0)},
		{"catch-up", "a node misses --bytes, returns under load, and is killed half-way",
			measure("catch-up", catchUp(sizes.Bytes), backlog)},
	}
}

func damagedReplicas() (faults []Fault) {
	for _, file := range [][2]string{{"log", raftLogs}, {"vote", votes}, {"snapshot", snapshots}, {"index", indexes}, {"segment", segments}} {
		faults = append(faults, Fault{Name: "damaged-" + file[0], run: favourDamaged(file[1]), trait: alone | small})
	}
	return faults
}

// favourDamaged first makes a damaged node's vote the deciding one, and then keeps
// offering it the leadership.
func favourDamaged(kind string) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		// The oldest segment and index are then full, live and under a checkpoint.
		if err := t.Load(ctx, t.Nodes, lab.ProbeTopic, pastTheLog/2); err != nil {
			return err
		}
		victim, err := t.wholeVictim(ctx)
		if err != nil {
			return err
		}
		t.begin("%s", victim)
		defer victim.Excuse(t.fault.Name)()
		if err := victim.Terminate(); err != nil {
			return err
		}
		w, err := t.inflict(victim, pick(t.random, []harm{flipBit, flipBit, truncate}), liveByte(kind))
		if err != nil {
			return err
		}
		t.span.Detail = w.detail
		repaired := func() bool {
			victim.Scrape(ctx)
			return w.repaired()
		}
		// A new identity is no voter until a leader says so, so only a repair in place counts.
		sightings, err := t.makeDeciding(ctx, victim, 3*time.Second, func() bool { return repaired() && !w.renewed() })
		if err != nil {
			return err
		}
		lab.Within(ctx, noticeWait, func() bool {
			// A refusal is the right answer.
			_, _ = t.Via(ctx, lab.Without(t.Nodes, victim), "cluster", "transfer", victim.Name, "--timeout", "2s")
			sightings = append(sightings, t.sight(ctx, false, repaired)...)
			return repaired()
		})
		t.report(check.Abstains(victim.Name, w.detail, sightings))
		if !w.noticed() {
			t.report(check.Failed("self-repair", "%s had not noticed damage to live data after %s: %s", victim, noticeWait, w.detail))
		}
		return t.awaitRepairs(ctx, []wound{w})
	}
}

// traffic is a client that sends beside a fault.
type traffic struct {
	stop    context.CancelFunc
	senders sync.WaitGroup

	mu           sync.Mutex
	acknowledged int
	failures     []error
}

// startTraffic has each of some senders pause for that long after each send.
func startTraffic(ctx context.Context, senders int, pause time.Duration, send func(context.Context) error) *traffic {
	sending, stop := context.WithCancel(ctx)
	traffic := &traffic{stop: stop}
	for range senders {
		traffic.senders.Go(func() {
			for ; sending.Err() == nil; lab.Sleep(sending, pause) {
				// Stopping does not cut a send short, which would count as a failure.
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

// finish makes the counts final. A repeat does nothing.
func (t *traffic) finish() {
	t.stop()
	t.senders.Wait()
}

func failover(kills int) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		t.begin("%d kills", kills)
		var outages []time.Duration
		for range kills {
			if err := t.AwaitWhole(ctx); err != nil {
				return err
			}
			// The kill falls anywhere between two heartbeats.
			lab.Sleep(ctx, between(t.random, 500*time.Millisecond, time.Second))
			leader, err := t.leader(ctx)
			if err != nil {
				return err
			}
			killed := time.Now()
			if err := leader.Kill(); err != nil {
				return err
			}
			err = t.AwaitService(ctx)
			outages = append(outages, time.Since(killed).Round(time.Millisecond))
			if err := errors.Join(err, leader.Start()); err != nil {
				return err
			}
		}
		t.figures["failover_median_seconds"] = check.Median(outages).Seconds()
		t.sawSuccessor()
		t.span.Detail += fmt.Sprintf(": median %s of %v", check.Median(outages), outages)
		t.report(check.Failover(outages))
		return nil
	}
}

func fullLoad(ctx context.Context, t *turn) error {
	t.begin("four loads")
	for _, load := range []string{
		"send --duration 10s --in-flight 256",
		"send --duration 10s --in-flight 16 --batch 100",
		"send --duration 10s --in-flight 32 --size 256KiB",
		"timers --mode load --count 500000",
	} {
		bounded, cancel := context.WithTimeout(ctx, 5*lab.Patience)
		_, err := t.Via(bounded, t.Nodes, append([]string{"bench"}, strings.Fields(load)...)...)
		cancel()
		if err != nil {
			return fmt.Errorf("%w: %w", lab.ErrCluster, err)
		}
		t.saw("%s", load)
	}
	t.report(check.NoElection(lab.Names(t.elected(t.Nodes))))
	return nil
}

func rollingRestart(ctx context.Context, t *turn) error {
	client := t.NewOfficialClient()
	defer client.Close()
	sends := startTraffic(ctx, 8, 5*time.Millisecond, func(ctx context.Context) error {
		return client.Send(ctx, t.Addresses(), lab.ProbeTopic, 256)
	})
	lab.Sleep(ctx, 500*time.Millisecond)
	err := restartEach(ctx, t)
	lab.Sleep(ctx, 500*time.Millisecond)
	sends.finish()
	t.figures["restart_sends_acknowledged"], t.figures["restart_sends_failed"] = float64(sends.acknowledged), float64(len(sends.failures))
	t.span.Detail += fmt.Sprintf(": %d sends acknowledged, %d failed", sends.acknowledged, len(sends.failures))
	t.report(check.Sends(sends.acknowledged, 50, sends.failures))
	return err
}
