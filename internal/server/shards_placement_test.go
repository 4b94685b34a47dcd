package server_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/stopcheck"
)

// Shard 0 is taken through every kind of move while a producer sends to it.
func TestLongReplicasMoveThroughCrashes(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.CheckpointBytes, tuning.TrailingBytes = 1<<20, 64<<10 })
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	const bulk = 8
	for _, message := range nodetest.Messages("bulk", bulk) {
		message.Body = make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(message.Body)
		n1.Send("bulk", message)
	}
	n1.Send("orders", nodetest.Messages("first", 1)...)
	for range 2 {
		if shard, err := n2.Admin().AddShard(c.Context(), &apipb.AddShardRequest{Token: "once"}); err != nil || shard.Id != 1 || !placement.Whole(shard) {
			t.Fatalf("added %v, %v", shard, err)
		}
	}
	n4, n5 := c.Join(), c.Join()
	if n4.Replica(0) != nil {
		t.Fatal("a node that joined was given shard 0")
	}

	// n3 runs throughout.
	ctx, stop := context.WithCancel(t.Context())
	var producer sync.WaitGroup
	defer producer.Wait()
	defer stop()
	sent, admin := []string{"first0"}, n3.Admin()
	producer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			message := nodetest.Messages(fmt.Sprintf("m%d-", len(sent)), 1)
			if _, err := admin.Send(context.WithoutCancel(ctx), &apipb.SendRequest{Topic: "orders", Messages: message}); err != nil {
				t.Errorf("send %d: %v", len(sent), err)
				return
			}
			sent = append(sent, message[0].Id)
		}
	})
	const slow, fast = placement.LeastMoveRate, 1 << 30
	var began time.Time
	move := func(from, to *nodetest.Node, rate uint64) {
		t.Helper()
		began = time.Now()
		_, err := n3.Admin().MoveShard(c.Context(), &apipb.MoveShardRequest{From: from.Name, To: to.Name, MoveRate: &rate})
		must(t, err)
	}
	awaitCopying := func() {
		t.Helper()
		c.Eventually(func() error {
			shard := c.Shards()[0]
			if allowed := slow * (0.5 + time.Since(began).Seconds()); float64(shard.CopiedBytes) > allowed {
				t.Fatalf("%d bytes have been copied, and the rate allows %.0f", shard.CopiedBytes, allowed)
			} else if shard.CopiedBytes < slow/2 {
				return fmt.Errorf("the copy has hardly begun: %v", shard)
			}
			return nil
		})
	}
	settlesOn := func(id uint32, want string) {
		t.Helper()
		if got := strings.Join(c.AwaitShard(id).Replicas, " "); got != want {
			t.Fatalf("shard %d is on %s, want %s", id, got, want)
		}
		for _, n := range c.Reachable() {
			c.Eventually(func() error {
				if _, err := os.Stat(filepath.Join(n.Dir, fmt.Sprint("shard-", id))); (err == nil) != strings.Contains(want, n.Name) {
					return fmt.Errorf("shard %d is on %s, and its folder on %s gives: %w", id, want, n.Name, err)
				}
				return nil
			})
		}
	}

	t.Log("the target dies, and the leader's replica is sent elsewhere")
	c.ElectShard(0, n3)
	move(n3, n5, slow)
	awaitCopying()
	n5.Crash()
	move(n3, n4, fast)
	n5.Start()
	settlesOn(0, "n1 n2 n4")

	t.Log("only a stranger of the same epoch is out")
	c.ElectShard(0, n1)
	for departure, want := range map[*forwardpb.Departure]bool{
		{Id: "gone", Name: "n3", Epoch: 1}: true, {Id: "gone", Name: "n3", Epoch: 2}: false,
		{Id: "repaired", Name: "n4", Epoch: 1}: false, {Id: n4.Replica(0).Identity().Member.Id, Epoch: 1}: false,
	} {
		if out, err := n1.Replica(0).IsOut(c.Context(), departure); out != want || err != nil {
			t.Errorf("%v is out: %t, %v", departure, out, err)
		}
	}

	t.Log("the leader and the target crash during a copy")
	move(n2, n5, slow)
	awaitCopying()
	n1.Crash()
	n5.Crash()
	n1.Start()
	n5.Start()
	move(n2, n5, fast)
	settlesOn(0, "n1 n4 n5")

	t.Log("a node is wiped")
	n4.Stop()
	lost, err := filepath.Glob(filepath.Join(n4.Dir, "*"))
	must(t, err)
	for _, path := range lost {
		must(t, os.RemoveAll(path))
	}
	for _, n := range c.Nodes {
		n4.JoinList = append(n4.JoinList, n.Address)
	}
	n4.Start()
	settlesOn(0, "n1 n4 n5")

	t.Log("a node is dead for good")
	n5.Crash()
	status, err := n3.Admin().ClusterStatus(c.Context(), &apipb.Empty{})
	must(t, err)
	if verdict, err := stopcheck.Named(status, "n4"); err != nil || verdict.Safe || !strings.Contains(verdict.Reason, "for shard 0") {
		t.Errorf("with n5 down: %v, %v", verdict, err)
	}
	_, err = n3.Admin().RemoveNode(c.Context(), &apipb.Name{Name: "n5"})
	must(t, err)
	if replicas := c.AwaitShard(0).Replicas; len(replicas) != 3 || slices.Contains(replicas, "n5") {
		t.Fatalf("after the removal shard 0 is on %v", replicas)
	}

	stop()
	producer.Wait()
	if got := nodetest.Bodies(n2.Take("orders", "audit", len(sent), time.Hour)); !slices.Equal(got, sent) {
		t.Errorf("received %v, want %v", got, sent)
	}
	if got := c.Shards()[0].Messages; got != uint64(bulk+len(sent)) {
		t.Errorf("shard 0 has %d messages, want %d", got, bulk+len(sent))
	}
	c.Verify()
}
