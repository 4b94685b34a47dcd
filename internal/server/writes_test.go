package server_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestLongAnIdleClusterWritesNothing(t *testing.T) {
	t.Parallel()
	// An election is a write, so leave a busy machine no cause for one.
	c := nodetest.Start(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.ElectionTimeout = 2 * time.Second })
	leader := c.Leader()
	messages := nodetest.Messages("m", 3)
	messages[2].DelayMs = new(time.Hour.Milliseconds())
	leader.Send("t", messages...)
	leader.Ack("g", leader.Take("t", "g", 2, time.Hour)[0])
	c.Verify()
	footprint := func() (all string) {
		for _, n := range c.Nodes {
			all += fmt.Sprintf("%s is at entry %d with %d bytes; ", n.Name, n.Running.Cluster().FSM().Applied(), allocated(n.Dir))
		}
		return all
	}
	for _, n := range c.Nodes {
		// So that none that the joins called for is still to come.
		if err := n.Running.Cluster().Checkpoint(c.Context()); err != nil {
			t.Fatal(err)
		}
	}

	// Each spell outlasts the longest period of any background work.
	const spell = 4 * time.Second
	// The KV store puts off its compactions for 3 s after a start, and the checkpoint has called for one.
	time.Sleep(spell)
	before := footprint()
	time.Sleep(spell)
	if after := footprint(); after != before {
		t.Fatalf("idle\nbefore: %s\nafter:  %s", before, after)
	}
	for i, started := 0, time.Now(); time.Since(started) < spell; i++ {
		poll := &apipb.ReceiveRequest{Topic: "t", Group: "g", ClientId: "c", MaxMessages: 10, InvisibleMs: 1000, WaitMs: int64(i % 2 * 20)}
		if got := c.Nodes[i%3].Receive(poll); len(got) > 0 {
			t.Fatalf("received %v", nodetest.Bodies(got))
		}
	}
	if after := footprint(); after != before {
		t.Fatalf("empty polls\nbefore: %s\nafter:  %s", before, after)
	}
}

func TestLongTheRaftLogStaysSmallUnderSustainedWrites(t *testing.T) {
	t.Parallel()
	const kept, written = 1 << 20, 64 << 20
	c := nodetest.Start(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.CheckpointBytes, tuning.TrailingBytes = kept, kept })
	body := make([]byte, 1<<10)
	for batch := range written / (256 * len(body)) {
		messages := nodetest.Messages(fmt.Sprintf("%d-", batch), 256)
		for _, message := range messages {
			message.Body = body
		}
		c.Leader().Send("t", messages...)
	}
	c.Verify()
	for _, n := range c.Nodes {
		segments, _ := filepath.Glob(filepath.Join(n.Dir, logFile))
		var size int64
		for _, segment := range segments {
			if info, err := os.Stat(segment); err == nil {
				size += info.Size()
			}
		}
		if size == 0 || size > written*2/3 {
			t.Errorf("after %d bytes of writes, the Raft log of %s takes %d", written, n.Name, size)
		}
	}
}
