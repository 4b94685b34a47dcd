package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// loseFireCommand puts the timers of the next two hours in flight on a node that
// does not lead, as a driver would that never heard what became of its command.
// The real driver settles at a step-down, which would hide a missing hook.
func loseFireCommand(t *testing.T, c *nodetest.Cluster, n *nodetest.Node) (settle func()) {
	t.Helper()
	c.Eventually(func() error {
		if n.Running.Cluster().Leadership().Local {
			return fmt.Errorf("%s still leads", n.Name)
		}
		return nil
	})
	fire, settle, _, err := n.Running.Cluster().FSM().Plan().DueTimers(c.Now().Add(2 * time.Hour).UnixMilli())
	if fire == nil {
		t.Fatalf("%s has no timers to fire: %v", n.Name, err)
	}
	return settle
}

func awaitRise(c *nodetest.Cluster, n *nodetest.Node, from float64, metric string, label ...string) {
	c.Eventually(func() error {
		if got := n.Metric(metric, label...); got <= from {
			return fmt.Errorf("%s%v is still %v on %s", metric, label, got, n.Name)
		}
		return nil
	})
}

// expectTimersFireUnder shows that a corrected node fires old and new timers
// with no restart.
func expectTimersFireUnder(n *nodetest.Node, l *ledger) {
	l.t.Helper()
	l.cluster.Elect(n)
	l.cluster.Advance(time.Hour + time.Second)
	l.read(len(l.due))
	n.Send(timerTopic, l.timers("new", 5, 100*time.Millisecond, time.Millisecond)...)
	l.expectEachFiredOnce()
}

func TestOverwritingAnIsolatedLeadersEntriesCorrectsIt(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	l := newLedger(t, c)
	c.Leader().Send(timerTopic, l.timers("pending", 30, time.Hour, time.Millisecond)...)
	c.AwaitMetric("ferry_timers_pending", 30)
	// The ledger does not know this timer, so it must never fire.
	doomed := &statepb.Command{Kind: &statepb.Command_Produce{Produce: &statepb.Produce{
		Topic: timerTopic, Messages: []*statepb.Produced{{Id: "doomed", DueMs: new(c.Now().Add(time.Minute).UnixMilli())}},
	}}}

	var old *nodetest.Node
	var cleanups, stale float64
	c.Eventually(func() error {
		old = c.Leader()
		replica, ctx, answer := old.Running.Cluster(), c.Context(), make(chan error, 1)
		stale = old.Metric("ferry_stale_requests_total")
		old.Isolate()
		go func() {
			_, err := replica.Propose(ctx, doomed)
			answer <- err
		}()
		settle := loseFireCommand(t, c, old)
		cleanups = old.Metric("ferry_cleanups_total")
		c.Leader()
		old.Heal()
		err := <-answer
		if fault.CodeOf(err) == apipb.Code_NOT_LEADER {
			settle()
			return fmt.Errorf("the leader stepped down before it wrote the entry: %w", err)
		}
		if fault.CodeOf(err) != apipb.Code_OUTCOME_UNKNOWN || !strings.Contains(err.Error(), "corrected after a conflict") {
			t.Fatalf("the caller of an overwritten entry got %v", err)
		}
		return nil
	})

	awaitRise(c, old, stale, "ferry_stale_requests_total")
	awaitRise(c, old, 0, "ferry_corrections_total", "conflict")
	awaitRise(c, old, cleanups, "ferry_cleanups_total")
	c.Eventually(func() error {
		lines := c.Logged(old.Name + ": corrected after a truncation: cause=conflict")
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, " timers_rearmed=30 ") }) {
			return fmt.Errorf("the hook did not re-arm 30 timers: %q", lines)
		}
		return nil
	})
	expectTimersFireUnder(old, l)
}

func TestACrashCutsBackToTheCheckpointAndStrandsNoTimer(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	l, n := newLedger(t, c), c.Leader()
	n.Send(timerTopic, l.timers("fired", 20, 10*time.Minute, time.Millisecond)...)
	n.Send(timerTopic, l.timers("saved", 20, time.Hour, time.Millisecond)...)
	c.AwaitMetric("ferry_timers_pending", 40)
	if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil {
		t.Fatal(err)
	}
	// The cut makes timers that have fired pending again, and removes newer ones.
	c.Advance(10*time.Minute + time.Second)
	l.read(20)
	n.Send(timerTopic, l.timers("cut", 25, time.Hour, time.Millisecond)...)
	c.AwaitMetric("ferry_timers_pending", 45)

	n.Crash()
	n.Start()
	if got := n.Metric("ferry_corrections_total", "crash"); got != 1 {
		t.Errorf("the restart made %v corrections for a crash", got)
	}
	expectTimersFireUnder(n, l)
}

func TestInstallingASnapshotStrandsNoTimer(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.TrailingBytes = 1 })
	l := newLedger(t, c)
	c.Leader().Send(timerTopic, l.timers("fired", 20, 10*time.Minute, time.Millisecond)...)
	c.Leader().Send(timerTopic, l.timers("known", 20, time.Hour, time.Millisecond)...)
	c.AwaitMetric("ferry_timers_pending", 40)

	behind := c.Follower()
	behind.Isolate()
	loseFireCommand(t, c, behind)
	c.Advance(10*time.Minute + time.Second)
	l.read(20)
	c.Leader().Send(timerTopic, l.timers("missed", 25, time.Hour, time.Millisecond)...)
	c.Verify()
	for _, n := range c.Reachable() {
		if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil {
			t.Fatal(err)
		}
	}

	behind.Heal()
	awaitRise(c, behind, 0, "ferry_corrections_total", "snapshot")
	c.AwaitMetric("ferry_timers_pending", 45)
	expectTimersFireUnder(behind, l)
}
