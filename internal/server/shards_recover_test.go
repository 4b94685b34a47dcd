package server_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/security/certs"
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
	c.Eventually(func() error {
		if leader := other.Running.Cluster().Leadership().LeaderID; leader != "" {
			return fmt.Errorf("%s still takes %s to lead the catalog", other.Name, leader)
		}
		return other.Running.Ready()
	})
	survivor.Stop()
	c.Eventually(func() error {
		if other.Running.Ready() == nil {
			return fmt.Errorf("%s is ready with no majority at all", other.Name)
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

// openSetAside serves a node's only set-aside history as a cluster of its own.
func openSetAside(t *testing.T, n *nodetest.Node) *nodetest.Node {
	t.Helper()
	kept, _ := filepath.Glob(filepath.Join(n.Dir, "set-aside", "*"))
	if len(kept) != 1 {
		t.Fatalf("%s has set aside %v", n.Name, kept)
	}
	c := nodetest.Unformed(t, 1, certs.Files{})
	apart := c.Nodes[0]
	apart.Name, apart.JoinList = n.Name, nil
	check(t, os.Rename(kept[0], apart.Dir))
	check(t, recoverGroup(c, apart, server.RecoverConfig{}))
	apart.Start()
	return apart
}

// The steps share one cluster, in which each shard has one replica.
func TestLongRecoveriesLeaveEachShardOneHistory(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSharded(t, 3, 2)
	sent := topicOnEachShard(t, c, 2)
	hosts := spreadSingly(t, c)
	spare := c.Nodes[slices.IndexFunc(c.Nodes, func(n *nodetest.Node) bool { return !slices.Contains(hosts, n) })]

	t.Log("a replica that was given up for lost returns, and knows nothing of the one in its place")
	c.Verify()
	hosts[1].Stop()
	spare.Stop()
	check(t, recoverGroup(c, spare, server.RecoverConfig{Shard: new(uint32(1)), Empty: true}))
	spare.Start()
	after := nodetest.Messages("after", 2)
	spare.Send("t1", after...)
	hosts[1].Start()
	if on := c.AwaitShard(1).Replicas; !slices.Equal(on, []string{hosts[1].Name}) {
		t.Fatalf("shard 1 is on %v", on)
	}
	expectExactly(t, hosts[1], "t1", "first", after)
	expectExactly(t, openSetAside(t, hosts[1]), "t1", "rescue", sent[1])

	t.Log("a replica that has diverged leaves its shard, which then moves back")
	c.MoveShard(1, hosts[1], spare)
	hosts[1].Stop()
	folder, err := datadir.Open(hosts[1].Dir, datadir.Options{})
	check(t, err)
	if left := folder.Group(1); left != nil {
		check(t, left.Delete())
	}
	diverged, err := folder.CreateGroup(1, "")
	check(t, err)
	clusterID, _ := folder.Cluster()
	check(t, errors.Join(diverged.Bind(clusterID, spare.Replica(1).Report(false).Epoch), diverged.MarkDiverged("it differs"), folder.Close()))
	hosts[1].Start()
	c.Verify()
	c.MoveShard(1, spare, hosts[1])
	if kept := folder.CountSetAside(); kept != 1 {
		t.Fatalf("%d histories were kept", kept)
	}

	t.Log("a catalog that is lost after shard 0 was recovered is made in the catalog's epoch")
	hosts[0].Stop()
	check(t, recoverGroup(c, hosts[0], server.RecoverConfig{Shard: new(uint32(0))}))
	removeAll(t, hosts[0], "catalog*")
	hosts[0].Start()
	awaitCatalog(c, 3, c.Nodes...)

	t.Log("a recovered catalog takes back a shard that it never heard of")
	spare.Stop()
	late := c.AddShard()
	_, err = hosts[0].Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "late", Shard: &late})
	check(t, err)
	hosts[0].Send("late", after...)
	crashAll(hosts)
	check(t, recoverGroup(c, spare, server.RecoverConfig{Shard: new(shardid.Catalog)}))
	for _, n := range c.Nodes {
		n.Start()
	}
	awaitCatalog(c, 3, c.Nodes...)
	c.Eventually(func() error {
		_, err := spare.Admin().DescribeTopic(c.Context(), &apipb.Name{Name: "late"})
		return err
	})
	expectExactly(t, spare, "late", "first", after)
}

func TestLongGroupsThatLoseTheirFoundersAreRecovered(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	nodes, survivor, sent := slices.Clone(c.Nodes), c.Leader(), nodetest.Messages("m", 3)
	survivor.Send("t", sent...)
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	awaitError := func(says string, call func() (any, error)) {
		t.Helper()
		c.Eventually(func() error {
			if _, err := call(); !strings.Contains(fmt.Sprint(err), says) {
				return fmt.Errorf("got %v, which does not say %q", err, says) //nolint:errorlint // it may be nil
			}
			return nil
		})
	}

	t.Log("the catalog's only founder is lost")
	lost := c.Spare()
	split := &statepb.Split{Founders: []*apipb.Member{lost.Running.Cluster().Identity().Member}}
	lost.Stop()
	_, err := survivor.Running.Cluster().Propose(c.Context(), &statepb.Command{Kind: &statepb.Command_Split{Split: split}})
	check(t, err)
	awaitError("recover --shard catalog", func() (any, error) {
		return survivor.Admin().CreateTopic(briefly(), &apipb.TopicRequest{Name: "new"})
	})
	c.Eventually(func() error {
		if survivor.Replica(shardid.Catalog) == nil {
			return errors.New("the survivor has yet to make its catalog")
		}
		return nil
	})
	catalog := server.RecoverConfig{Shard: new(shardid.Catalog)}
	crashAll(nodes)
	expectRecoveryRefused(t, c, survivor, catalog, "from before the split")
	check(t, recoverGroup(c, survivor, server.RecoverConfig{Shard: new(uint32(0))}))
	check(t, recoverGroup(c, survivor, catalog))
	for _, n := range nodes {
		n.Start()
	}
	awaitCatalog(c, 3, nodes...)
	c.AwaitShard(0)
	expectExactly(t, survivor, "t", "g", sent)

	t.Log("one new shard has a founder left, and the next has none")
	for _, empty := range []bool{false, true} {
		var id uint32
		_, _, err = placement.Change(c.Context(), survivor.Admin().(*broker.Broker).Placement(), func(plan *placement.Plan, survey placement.Survey) (err error) {
			if id, err = plan.Add("", survey); err != nil {
				return err
			}
			for _, n := range nodes {
				founder := n.Running.Cluster().Identity().Member
				if founder.Id = datadir.NewID(); n == survivor && !empty {
					left, err := n.Running.Replicas().Create(id)
					check(t, err)
					founder = left.Identity().Member
				}
				plan.Shard(id).Founders = append(plan.Shard(id).Founders, founder)
			}
			return nil
		})
		check(t, err)
		awaitError(map[bool]string{false: "recover --shard 1` there", true: "recover --shard 2 --empty` there"}[empty], func() (any, error) {
			return survivor.Admin().AddShard(briefly(), &apipb.AddShardRequest{})
		})
		c.Eventually(func() error {
			if own := survivor.Replica(id); own == nil || own.Report(false).Waiting != empty {
				return errors.New("the survivor has yet to do its part")
			}
			return nil
		})
		survivor.Stop()
		check(t, recoverGroup(c, survivor, server.RecoverConfig{Shard: &id, Empty: empty}))
		survivor.Start()
		c.AwaitShard(id)
		c.Verify()
	}
}
