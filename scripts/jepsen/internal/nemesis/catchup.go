//go:build linux

package nemesis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

const (
	loadBody = 16 << 10
	// outcomeUnknown is the answer to a send that a leader proposed and could not commit.
	outcomeUnknown = "MASTER_PERSISTENCE_TIMEOUT"
)

// steadyLoad sends up to 640 KiB a second through some nodes.
func (in *injection) steadyLoad(ctx context.Context, nodes []*lab.Node) *traffic {
	return startTraffic(ctx, 2, 50*time.Millisecond, func(ctx context.Context) error {
		return in.Client.Send(ctx, lab.Addresses(nodes), in.group.ProbeTopic(), loadBody)
	})
}

// snapshotLoop combines the two known causes of a follower installing snapshots for ever: a conflicting entry
// that survives the install, and a log that is compacted faster than an install runs.
func snapshotLoop(ctx context.Context, in *injection) error {
	const (
		backlog  = 16 << 20
		linkRate = 4 << 20
	)
	if err := in.AwaitHealthy(ctx); err != nil {
		return err
	}
	victim, err := in.leader(ctx)
	if err != nil {
		return err
	}
	others := lab.Without(in.Nodes, victim)
	in.begin("%s misses %d MiB, and returns at %d MiB/s", victim, backlog>>20, linkRate>>20)
	// The sends that the partitioned leader appends become its divergent tail.
	uncommitted := startTraffic(ctx, 8, time.Millisecond, func(ctx context.Context) error {
		return in.Client.Send(ctx, []string{victim.Address()}, in.group.ProbeTopic(), 256)
	})
	cut, err := lab.DropPackets(lab.Between([]*lab.Node{victim}, others))
	lab.Sleep(ctx, 200*time.Millisecond)
	uncommitted.stop()
	defer uncommitted.finish()
	if err != nil {
		return err
	}
	err = in.Load(ctx, others, in.group.ProbeTopic(), backlog)
	uncommitted.finish()
	diverged := slices.ContainsFunc(uncommitted.failures, func(err error) bool { return strings.Contains(err.Error(), outcomeUnknown) })
	if !diverged {
		in.span.Detail += "; no send was left in doubt"
	}
	lift, throttled := victim.Throttle(linkRate)
	_, healed := cut.Heal()
	if err := errors.Join(err, throttled, healed); err != nil {
		return err
	}
	load, returned := in.steadyLoad(ctx, others), time.Now()
	err = lab.Await(ctx, 2*lab.Timeout, victim.Name+" to catch up", in.caughtUp(victim))
	load.finish()
	installs := in.logged(victim, lab.Installed)
	in.report(nodecheck.Installs(victim.Name, installs))
	if diverged && installs > 0 && err == nil {
		in.recordEffect("%s left sends in doubt, and caught up in %s, with %d installs", victim, time.Since(returned).Round(time.Millisecond), installs)
	}
	return errors.Join(err, lift())
}

// caughtUp returns a check that passes once node is a ready voter, and has applied all that the others had at
// the first call. Readiness alone may be stale, from before the partition.
func (in *injection) caughtUp(node *lab.Node) func(context.Context) error {
	var goal float64
	return func(ctx context.Context) error {
		if goal == 0 {
			for _, other := range lab.Without(in.Nodes, node) {
				goal = max(goal, other.Scrape(ctx)["ferry_applied_index"])
			}
		}
		if applied := node.Scrape(ctx)["ferry_applied_index"]; goal == 0 || applied < goal {
			return fmt.Errorf("it has applied %.0f of %.0f entries", applied, goal)
		}
		return in.Healthy(ctx)
	}
}

func catchUp(bytes int64) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		// Even a slow disk moves 2 MiB a second.
		limit := 2*lab.Timeout + time.Duration(bytes>>21)*time.Second
		victim, err := in.follower(ctx)
		if err != nil {
			return err
		}
		others := lab.Without(in.Nodes, victim)
		in.begin("%s misses %d MiB", victim, bytes>>20)
		if err := victim.Kill(); err != nil {
			return err
		}
		leader, err := lab.Leader(ctx, in.group, others)
		if err != nil {
			return err
		}
		// The bytes that a live follower receives from now on measure what the victim misses.
		peer := lab.Without(others, leader)[0]
		peerMeter, victimMeter := newMeter(peer), newMeter(victim)
		loading, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		if _, err := in.CLIOn(loading, others, "bench", "send", "--topic", "lab-backlog", "--size", strconv.Itoa(loadBody),
			"--batch", "16", "--in-flight", "8", "--count", strconv.FormatInt(bytes/loadBody, 10)); err != nil {
			return fmt.Errorf("%w: %w", lab.ErrCluster, err)
		}

		load, returned := in.steadyLoad(ctx, []*lab.Node{leader}), time.Now()
		defer load.finish()
		if err := victim.Start(); err != nil {
			return err
		}
		if !lab.Within(ctx, limit, func() bool { return victimMeter.read() >= bytes/2 }) {
			return errors.Join(victimMeter.err, fmt.Errorf("%w: %s received only %d bytes in %s", lab.ErrCluster, victim, victimMeter.read(), limit))
		}
		if err := victim.Kill(); err != nil {
			return err
		}
		killedAt := victimMeter.read()
		if err := victim.Start(); err != nil {
			return err
		}
		if err := lab.Await(ctx, limit, victim.Name+" to catch up", in.caughtUp(victim)); err != nil {
			return err
		}
		took, received, lacked, installs := time.Since(returned), victimMeter.read(), peerMeter.read(), in.logged(victim, lab.Installed)
		in.measurements["catch_up_seconds"], in.measurements["catch_up_bytes"], in.measurements["catch_up_installs"] = took.Seconds(), float64(received), float64(installs)
		in.report(nodecheck.Installs(victim.Name, installs))
		in.report(nodecheck.Resumed(victim.Name, lacked, received))
		in.span.Detail += fmt.Sprintf(", and is killed after %d", killedAt>>20)
		if installs > 0 && killedAt < bytes {
			in.recordEffect("%d installs, %d MiB received, %s", installs, received>>20, took.Round(time.Millisecond))
		}
		return errors.Join(victimMeter.err, peerMeter.err)
	}
}

// meter counts what a node has received since the meter was made.
type meter struct {
	node  *lab.Node
	start int64
	err   error
}

func newMeter(node *lab.Node) *meter {
	start, err := node.Received()
	return &meter{node, start, err}
}

func (m *meter) read() int64 {
	now, err := m.node.Received()
	if err != nil {
		m.err = err
	}
	return now - m.start
}
