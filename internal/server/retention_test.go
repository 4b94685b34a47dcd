package server_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestAGroupThatIsAwayLosesNothing(t *testing.T) {
	t.Parallel()
	c, sent := nodetest.Start(t, 3), nodetest.Messages("m", 20)
	n := c.Leader()
	n.Receive(&apipb.ReceiveRequest{Topic: "t", Group: "away", MaxMessages: 1, InvisibleMs: 1000})
	n.Send("t", sent...)
	n.Ack("quick", n.Take("t", "quick", len(sent), lease)...)
	c.Advance(100 * time.Hour)
	c.Eventually(func() error {
		if holder := n.Topic("t").Holder; holder.GetOverdue() != 20 {
			return fmt.Errorf("the topic is held by %v", holder)
		}
		return nil
	})
	if held := n.Metric("ferry_retention_held_messages", "away"); held != 20 {
		t.Fatalf("the metric says that %v are held", held)
	}

	n.Ack("away", n.Take("t", "away", len(sent), lease)...)
	c.AwaitMetric("ferry_messages_expired_total", 20)
	c.AwaitMetric("ferry_messages_expired_unread_total", 0)
	c.Verify()
}

func TestLongAnUnfinishedMessageKeepsNoIndexFile(t *testing.T) {
	c := nodetest.Start(t, 1)
	n, files := c.Leader(), func() []string {
		names, _ := filepath.Glob(filepath.Join(c.Nodes[0].Dir, indexFiles))
		return names
	}
	stuck := nodetest.Messages("stuck", 1)
	n.Send("t", stuck...)
	n.Take("t", "g", 1, time.Hour)
	for batch := range slices.Chunk(nodetest.Messages("m", 70_000), limits.Batch) {
		n.Send("t", batch...)
		n.Ack("g", n.Take("t", "g", len(batch), lease)...)
	}
	if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil || len(files()) != 2 {
		t.Fatalf("the index is %v, and the checkpoint gave %v", files(), err)
	}
	first := files()[0]
	c.Advance(100 * time.Hour)
	c.Eventually(func() error {
		if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil {
			return err
		}
		if slices.Contains(files(), first) {
			return fmt.Errorf("%s is still there", first)
		}
		return nil
	})
	n.Crash()
	n.Start()
	if got := nodetest.Bodies(c.Leader().Take("t", "g", 1, lease)); got[0] != stuck[0].Id {
		t.Fatalf("the unfinished message came back as %q", got)
	}
}

func TestAFullDiskNamesTheGroupThatHoldsTheMost(t *testing.T) {
	r := newDiskRig(t, 3)
	n := r.Leader()
	for topic, count := range map[string]int{"small": 2, "large": 30} {
		n.Send(topic, nodetest.Messages(topic, count)...)
		n.Take(topic, "of-"+topic, 1, lease)
	}
	r.fill(overWatermark, r.Nodes...)
	r.expectRefusal(`"of-large"`, `"large"`, "ferry group forget")
}
