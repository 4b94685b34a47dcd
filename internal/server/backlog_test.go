package server_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func sendDue(n *nodetest.Node, topic string, count int, due int64, keys ...string) {
	for batch := range slices.Chunk(nodetest.Messages(topic, count), limits.Batch) {
		for _, message := range batch {
			message.DueMs, message.Keys = &due, keys
		}
		n.Send(topic, batch...)
	}
}

func createTopic(t *testing.T, c *nodetest.Cluster, name string, config *apipb.TopicConfig) {
	t.Helper()
	if _, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: name, Config: config}); err != nil {
		t.Fatal(err)
	}
}

func TestLongBurstOnOneTopicHoldsUpNoOther(t *testing.T) {
	const burst = 12_000 // It takes three fire commands.
	c := nodetest.Start(t, 3)
	n, due := c.Leader(), c.Now().Add(time.Hour).UnixMilli()
	sendDue(n, "burst", burst, due)
	sendDue(n, "trickle", 5, due+1)
	c.Advance(time.Hour + time.Second)

	trickle := n.Take("trickle", "g", 5, time.Hour)
	all := n.Take("burst", "g", burst, time.Hour)
	if last := all[burst-1]; trickle[4].VisibleMs >= last.VisibleMs {
		t.Fatalf("the later timers fired at %d, not before the burst ended at %d", trickle[4].VisibleMs, last.VisibleMs)
	}
	if bodies := nodetest.Bodies(all); len(slices.Compact(slices.Sorted(slices.Values(bodies)))) != burst || n.Topic("burst").NextOffset != burst {
		t.Fatalf("%d timers made %d entries", burst, n.Topic("burst").NextOffset)
	}
	c.AwaitMetric("ferry_timer_lateness_seconds", burst+5)
	c.Verify()
}

func TestLongShortTimersFireBesideABacklogAndARestart(t *testing.T) {
	const backlog = 10_000
	c := nodetest.Start(t, 3)
	l, n := newLedger(t, c), c.Leader()
	sendDue(n, timerTopic, backlog, c.Now().Add(365*24*time.Hour).UnixMilli())
	n.Send(timerTopic, l.timers("before", 20, time.Second, 50*time.Millisecond)...)
	n.Crash()
	n.Start()
	c.Elect(n)
	n.Send(timerTopic, l.timers("after", 20, 0, 50*time.Millisecond)...)
	l.read(40)
	c.AwaitMetric("ferry_timers_pending", backlog)
	if topic := n.Topic(timerTopic); topic.NextOffset != 40 {
		t.Fatalf("40 short timers made %d entries", topic.NextOffset)
	}
	c.Verify()
}

func TestLongRetentionCountsFromFiringAndFreesTheDiskAroundFarTimers(t *testing.T) {
	const segment, retained, rounds = 64 << 10, 256 << 10, 80
	c := nodetest.Start(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.SegmentBytes = segment })
	n, start := c.Follower(), c.Now()
	n.Set(&apipb.Settings{DedupWindowMs: new(int64(1))})
	createTopic(t, c, "t", &apipb.TopicConfig{MaxBytes: new(int64(retained)), RetentionMs: new(time.Hour.Milliseconds()), KeepUnacked: new(false)})

	// Each segment gets a timer, and they fall due in the opposite order.
	far := nodetest.Messages("far", rounds)
	for round, timer := range far {
		timer.DueMs = new(start.Add(48*time.Hour - time.Duration(round)*time.Second).UnixMilli())
		filler := nodetest.Messages(fmt.Sprint("filler", round, "-"), 8)
		for _, message := range filler {
			message.Body = make([]byte, segment/8)
		}
		n.Send("t", append(filler, timer)...)
	}
	for _, node := range c.Nodes {
		c.Eventually(func() error {
			if used := folderBytes(filepath.Join(node.Dir, "shard-0", "state", "commitlog")); used > 2*retained {
				return fmt.Errorf("the commit log of %s takes %d bytes, to retain %d", node.Name, used, retained)
			}
			return nil
		})
	}

	c.Advance(24 * time.Hour)
	c.AwaitMetric("ferry_messages_expired_unread_total", 8*rounds)
	c.Eventually(func() error {
		if len(c.Logged("retention took unread messages")) == 0 {
			return fmt.Errorf("nothing says that %d messages went unread", 8*rounds)
		}
		return nil
	})
	// A node that joins now, or restarts, has only the packs to go by.
	c.Leader().Crash()
	for _, node := range c.Nodes {
		if node.Running == nil {
			node.Start()
		}
	}
	joiner := c.Join()
	c.Elect(joiner)
	c.Advance(24*time.Hour + time.Second)
	got := nodetest.Bodies(joiner.Take("t", "g", rounds, time.Hour))
	for i, timer := range far {
		if got[rounds-1-i] != timer.Id {
			t.Fatalf("the timers arrived as %v", got)
		}
	}
	c.Verify()
}

func folderBytes(dir string) (total int64) {
	// Files come and go meanwhile, and one that has gone counts for nothing.
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
