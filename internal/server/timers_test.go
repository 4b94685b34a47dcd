package server_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// sendAtOnce starts a send for each batch, and returns a wait for their errors.
func sendAtOnce(ctx context.Context, via *nodetest.Node, timers []*apipb.Message, batchSize int) (wait func() []error) {
	admin, batches := via.Admin(), slices.Collect(slices.Chunk(timers, batchSize))
	results := make(chan error, len(batches))
	for _, batch := range batches {
		go func() {
			_, err := admin.Send(ctx, &apipb.SendRequest{Topic: timerTopic, Messages: batch})
			results <- err
		}()
	}
	return func() (errs []error) {
		for range batches {
			if err := <-results; err != nil {
				errs = append(errs, err)
			}
		}
		return errs
	}
}

func TestLongTimersSentToBothSidesOfAPartitionFireOnce(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	l, old := newLedger(t, c), c.Leader()
	held := l.timers("held", 500, 2*time.Second, time.Millisecond)
	abandoned := l.timers("abandoned", 500, 2*time.Second, time.Millisecond)
	l.giveUpOn(abandoned)
	// Only full entries follow the first into an isolated leader's log.
	for _, message := range held {
		message.Properties = map[string]string{"padding": strings.Repeat("x", 3<<10)}
	}

	old.Isolate()
	cancellable, giveUp := context.WithCancel(c.Context())
	awaitHeld, awaitAbandoned := sendAtOnce(c.Context(), old, held, 10), sendAtOnce(cancellable, old, abandoned, 10)
	c.Leader().Send(timerTopic, l.timers("majority", 1000, 2*time.Second, time.Millisecond)...)
	giveUp()
	if refused := awaitAbandoned(); len(refused) != 50 {
		t.Fatalf("an isolated leader acknowledged %d sends", 50-len(refused))
	}

	old.Heal()
	if err := errors.Join(awaitHeld()...); err != nil {
		t.Fatalf("sends held through the partition: %v", err)
	}
	c.Elect(old)
	old.Send(timerTopic, l.timers("new", 10, 100*time.Millisecond, time.Millisecond)...)
	l.expectEachFiredOnce()
}

// fillingDisk refuses one new segment after it is armed.
type fillingDisk struct {
	commitlog.SystemDisk
	armed atomic.Bool
}

func (d *fillingDisk) Allocate(file *os.File, size int64) error {
	if d.armed.CompareAndSwap(true, false) {
		return syscall.ENOSPC
	}
	return d.SystemDisk.Allocate(file, size)
}

func TestLongAFailedWriteAtASegmentBoundaryDoublesNoTimer(t *testing.T) {
	t.Parallel()
	for role, pick := range map[string]func(*nodetest.Cluster) *nodetest.Node{
		"leader": (*nodetest.Cluster).Leader, "follower": (*nodetest.Cluster).Follower,
	} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			disks := map[string]*fillingDisk{"n1": {}, "n2": {}, "n3": {}}
			c := nodetest.Start(t, 3, func(name string, tuning *cluster.Tuning) {
				tuning.SegmentBytes, tuning.Disk = 8<<10, disks[name]
			})
			l := newLedger(t, c)
			early := l.timers("early", 10, time.Hour, time.Millisecond)
			c.Leader().Send(timerTopic, early...)
			c.AwaitMetric("ferry_timers_pending", 10)

			victim := pick(c)
			via := c.Nodes[(slices.Index(c.Nodes, victim)+1)%3]
			disks[victim.Name].armed.Store(true)
			burst := l.timers("burst", 600, 2*time.Hour, time.Millisecond)
			awaitBurst := sendAtOnce(c.Context(), via, burst, 50)
			c.Eventually(func() error {
				if failure := victim.Failure(); !errors.Is(failure, syscall.ENOSPC) {
					return fmt.Errorf("%s has not stopped for a full disk: %w", victim.Name, failure)
				}
				return nil
			})
			victim.Stop()
			victim.Start()
			if err := errors.Join(awaitBurst()...); err != nil {
				t.Fatalf("the burst: %v", err)
			}
			c.AwaitMetric("ferry_timers_pending", 610)

			// A client that saw no answer resends a batch of which part is stored.
			c.Elect(victim)
			victim.Send(timerTopic, append(l.timers("missing", 5, 2*time.Hour, time.Millisecond), burst[:50]...)...)
			if pending := victim.Topic(timerTopic).TimersPending; pending != 615 {
				t.Fatalf("%d timers are pending, not 615", pending)
			}

			c.Advance(time.Hour + time.Second)
			l.read(len(early))
			c.AwaitMetric("ferry_timers_pending", 605)
			c.Advance(time.Hour)
			l.expectEachFiredOnce()
		})
	}
}

func TestLongTimersFireOnceThroughAFailoverAndALostMajority(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	l := newLedger(t, c)
	timers := l.timers("t", 10_000, time.Hour, 2*time.Millisecond)
	for batch := range slices.Chunk(timers, limits.Batch) {
		c.Leader().Send(timerTopic, batch...)
	}

	c.Advance(time.UnixMilli(timers[4500].GetDueMs()).Sub(c.Now()))
	l.read(5000)
	first := c.Leader()
	first.Crash()
	l.read(min(len(l.offsets)+100, len(timers)))
	second := c.Leader()
	second.Crash()
	c.Advance(30 * time.Second)

	first.Start()
	second.Start()
	l.expectEachFiredOnce()
}

func TestLongARestartKeepsDelaysAndBackOffs(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	l, n := newLedger(t, c), c.Leader()
	n.CreateGroup("workers", &apipb.GroupConfig{BackoffMs: []int64{time.Hour.Milliseconds()}})
	poll := &apipb.ReceiveRequest{Topic: "jobs", Group: "workers", MaxMessages: 10, Push: true, WaitMs: 300}
	// Half of each kind is restored from a checkpoint, and half replayed after a kill.
	schedule := func(prefix string) {
		n.Send(timerTopic, l.timers(prefix, 20, time.Hour, time.Millisecond)...)
		n.Send("jobs", nodetest.Messages(prefix, 1)...)
		failed := n.Receive(poll)
		if got := nodetest.Bodies(failed); !slices.Equal(got, []string{prefix + "0"}) {
			t.Fatalf("received %v, not only the new job", got)
		}
		n.ChangeInvisible("workers", failed[0], time.Millisecond)
	}
	restartAll := func(stop func(*nodetest.Node), after time.Duration) {
		for _, n := range c.Nodes {
			n.Isolate() // Else each leader in turn hands over.
		}
		for _, n := range c.Nodes {
			stop(n)
		}
		c.Advance(after)
		for _, n := range c.Nodes {
			n.Start()
		}
		if early := n.Receive(poll); len(early) > 0 {
			t.Fatalf("%v came back before the back-off ended", nodetest.Bodies(early))
		}
		if topic := n.Topic(timerTopic); topic.NextOffset != 0 || topic.TimersPending != uint64(len(l.due)) {
			t.Fatalf("before %d timers are due, the topic is %v", len(l.due), topic)
		}
	}

	schedule("clean")
	restartAll((*nodetest.Node).Stop, 10*time.Minute)
	if crashes := c.Logged("cause=crash"); len(crashes) > 0 {
		t.Errorf("a clean stop was taken for a crash: %s", strings.Join(crashes, ""))
	}
	schedule("killed")
	restartAll((*nodetest.Node).Crash, 40*time.Minute)

	c.Advance(20 * time.Minute)
	for _, retry := range n.Take("jobs", "workers", 2, time.Hour) {
		if retry.Attempt != 2 {
			t.Errorf("%s came back as attempt %d", retry.Message.Id, retry.Attempt)
		}
	}
	l.expectEachFiredOnce()
}
