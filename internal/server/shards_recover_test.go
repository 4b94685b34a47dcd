package server_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/shardid"
)

func recoverGroup(c *nodetest.Cluster, n *nodetest.Node, asked server.RecoverConfig) error {
	asked.Dir, asked.Version = n.Dir, "test"
	_, err := server.Recover(c.Context(), asked)
	return err
}

func expectRecoveryRefused(t *testing.T, c *nodetest.Cluster, n *nodetest.Node, asked server.RecoverConfig, says string) {
	t.Helper()
	if err := recoverGroup(c, n, asked); !strings.Contains(fmt.Sprint(err), says) {
		t.Fatalf("got %v, which does not say %q", err, says)
	}
}

func removeLost(c *nodetest.Cluster, via *nodetest.Node, lost ...*nodetest.Node) {
	for _, n := range lost {
		c.Eventually(func() error {
			admin, err := via.Running.AwaitAdmin(c.Context())
			if err == nil {
				_, err = admin.RemoveNode(c.Context(), &apipb.Name{Name: n.Name})
			}
			return err
		})
	}
}

func TestLongAShardAndThenTheCatalogAreRecoveredWhileTheRestRunsOn(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSharded(t, 5, 2)
	sent := topicOnEachShard(t, c, 2)
	_, err := c.Nodes[0].Admin().RebalanceShards(c.Context(), &apipb.RebalanceRequest{})
	check(t, err)
	// Six replicas on five nodes: one node has both shards.
	shards := awaitReplicas(c, c.Nodes[0], 3)
	var both *nodetest.Node
	var healthy, lost []*nodetest.Node
	for _, n := range c.Nodes {
		switch first, second := slices.Contains(shards[0].Replicas, n.Name), slices.Contains(shards[1].Replicas, n.Name); {
		case first && second:
			both = n
		case first:
			healthy = append(healthy, n)
		default:
			lost = append(lost, n)
		}
	}
	c.Verify()
	for _, n := range lost {
		n.Crash()
	}
	both.Stop()
	during := nodetest.Messages("during", 1)
	healthy[0].Send("t0", during...)
	sent[0] = append(sent[0], during...)

	expectRecoveryRefused(t, c, both, server.RecoverConfig{}, "give --shard")
	expectRecoveryRefused(t, c, both, server.RecoverConfig{Shard: new(uint32(0))}, "shard 0 has a leader")
	expectRecoveryRefused(t, c, both, server.RecoverConfig{Shard: new(uint32(1)), Empty: true}, "recover from that")
	check(t, recoverGroup(c, both, server.RecoverConfig{Shard: new(uint32(1))}))
	both.Start()
	expectExactly(t, healthy[0], "t1", "first", sent[1])
	removeLost(c, healthy[0], lost...)
	awaitReplicas(c, healthy[0], 3)

	t.Log("the catalog loses three of its five voters, and each shard one of three")
	lost = []*nodetest.Node{c.Join(), c.Join(), both}
	c.AwaitVoters(slices.Concat(lost, healthy)...)
	c.Verify()
	for _, n := range lost {
		n.Crash()
	}
	survivor, other := healthy[0], healthy[1]
	kept := []any{other.Running.Replicas().Get(0), other.Running.Replicas().Get(1)}
	survivor.Stop()
	c.Eventually(func() error {
		if leader := other.Running.Cluster().Leadership().LeaderID; leader != "" {
			return fmt.Errorf("%s still takes %s to lead the catalog", other.Name, leader)
		}
		return nil
	})
	check(t, recoverGroup(c, survivor, server.RecoverConfig{Shard: new(shardid.Catalog)}))
	superseded := other.Running.Cluster()
	survivor.Start()
	c.Eventually(func() error {
		if root := other.Running.Cluster(); root == nil || root == superseded {
			return fmt.Errorf("%s has not replaced its catalog", other.Name)
		}
		return nil
	})
	c.AwaitVoters(healthy...)
	removeLost(c, survivor, both)
	awaitReplicas(c, other, 2)
	if now := []any{other.Running.Replicas().Get(0), other.Running.Replicas().Get(1)}; !slices.Equal(now, kept) {
		t.Fatal("the other node's shards were opened again")
	}
	for shard := range sent {
		expectExactly(t, other, fmt.Sprint("t", shard), "second", sent[shard])
	}
	c.Verify()
}

func TestLongAShardWithNoReplicaLeftStartsAgain(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSharded(t, 3, 3)
	sent := topicOnEachShard(t, c, 3)
	hosts := spreadSingly(t, c)
	data := backUp(t, hosts[0])
	hosts[0].Send("t1", nodetest.Messages("lost", 1)...)
	from := func(shard uint32) server.RecoverConfig {
		opened, err := archive.NewReader(bytes.NewReader(data))
		check(t, err)
		return server.RecoverConfig{Shard: &shard, Backup: opened}
	}

	hosts[1].Stop()
	hosts[0].Stop()
	expectRecoveryRefused(t, c, hosts[0], from(2), "still has a replica of shard 2")
	expectRecoveryRefused(t, c, hosts[0], from(3), "does not list shard 3")
	check(t, recoverGroup(c, hosts[0], from(1)))
	hosts[0].Start()
	removeLost(c, hosts[0], hosts[1])
	expectExactly(t, hosts[2], "t1", "first", sent[1])

	t.Log("another shard starts empty")
	spare := c.Join()
	c.AwaitVoters(hosts[0], hosts[2], spare)
	c.Verify()
	hosts[2].Crash()
	spare.Stop()
	check(t, recoverGroup(c, spare, server.RecoverConfig{Shard: new(uint32(2)), Empty: true}))
	spare.Start()
	removeLost(c, spare, hosts[2])
	awaitReplicas(c, spare, 1)
	after := nodetest.Messages("after", 2)
	hosts[0].Send("t2", after...)
	expectExactly(t, hosts[0], "t2", "second", after)
	expectExactly(t, spare, "t1", "second", sent[1])

	t.Log("the lost node's shard opens as a cluster of its own")
	apart, whole := hosts[1], hosts[1].Dir
	expectRecoveryRefused(t, c, apart, server.RecoverConfig{Separate: true}, "copy one shard's folder")
	apart.Dir = t.TempDir()
	for _, name := range []string{"shard-1", "shard-1.identity"} {
		check(t, os.Rename(filepath.Join(whole, name), filepath.Join(apart.Dir, name)))
	}
	check(t, recoverGroup(c, apart, server.RecoverConfig{Separate: true}))
	apart.Start()
	expectExactly(t, apart, "t1", "rescue", slices.Concat(sent[1], nodetest.Messages("lost", 1)))
	apart.Stop()
}
