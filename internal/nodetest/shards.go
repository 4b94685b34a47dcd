package nodetest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/shardid"
)

// StartSharded makes a cluster of two or more shards, with three replicas each if there are that
// many nodes. Replicas and leaders are spread evenly. Six nodes have shard 0 on n1 to n3, and shard 1
// on the rest. Leader, Follower and Elect are then about the catalog.
func StartSharded(t testing.TB, nodes, shards int, tune ...func(name string, tuning *cluster.Tuning)) *Cluster {
	t.Helper()
	c := Start(t, min(nodes, placement.DefaultReplicas), tune...)
	c.Grow(nodes, shards)
	return c
}

// Grow joins nodes and adds shards until there are this many, and then rebalances.
func (c *Cluster) Grow(nodes, shards int) {
	c.t.Helper()
	if len(c.Nodes) < nodes {
		// Shard 0 then stays where it is, and no replica has to move.
		c.Eventually(func() error { return c.Leader().placement().Split(c.Context()) })
		c.awaitSplit()
	}
	for len(c.Nodes) < nodes {
		c.Join()
		c.awaitSplit()
	}
	for len(c.Shards()) < shards {
		c.AddShard()
	}
	c.Rebalance()
}

// AddShard returns the new shard's id once every reachable node can route to it.
func (c *Cluster) AddShard() uint32 {
	c.t.Helper()
	shard, err := c.Leader().Admin().AddShard(c.Context(), &apipb.AddShardRequest{})
	if err != nil {
		c.t.Fatalf("add a shard: %v", err)
	}
	c.awaitSplit()
	for _, n := range c.Reachable() {
		c.Eventually(func() error {
			if !n.placement().Local().Shard(shard.Id).GetServing() {
				return fmt.Errorf("%s does not know that shard %d serves", n.Name, shard.Id)
			}
			return nil
		})
	}
	return shard.Id
}

func (c *Cluster) awaitSplit() {
	c.t.Helper()
	for _, n := range c.Reachable() {
		c.Eventually(func() error {
			if n.Running.Cluster().ShardID() != shardid.Catalog {
				return fmt.Errorf("%s has not opened its catalog", n.Name)
			}
			return nil
		})
	}
}

// Rebalance returns once replicas and leaders are spread.
func (c *Cluster) Rebalance() {
	c.t.Helper()
	c.Eventually(func() error {
		response, err := c.Leader().Admin().RebalanceShards(c.Context(), &apipb.RebalanceRequest{})
		if err == nil && !response.Done {
			err = fmt.Errorf("the rebalance is not done: %v", response.List)
		}
		return err
	})
}

// Shards lists the shards, as a reachable node sees them.
func (c *Cluster) Shards() []*apipb.Shard {
	c.t.Helper()
	list, err := c.Reachable()[0].Admin().ListShards(c.Context(), &apipb.Empty{})
	if err != nil {
		c.t.Fatalf("list the shards: %v", err)
	}
	return list.Shards
}

// AwaitShard returns a shard once it has settled and has a leader, and all its replicas have caught up.
func (c *Cluster) AwaitShard(id uint32) (shard *apipb.Shard) {
	c.t.Helper()
	c.Eventually(func() error {
		shards := c.Shards()
		if at := slices.IndexFunc(shards, func(shard *apipb.Shard) bool { return shard.Id == id }); at >= 0 {
			shard = shards[at]
		}
		if !placement.Whole(shard) {
			return fmt.Errorf("shard %d is not whole: %v", id, shard)
		}
		return nil
	})
	return shard
}

// MoveShard returns once a replica has moved.
func (c *Cluster) MoveShard(id uint32, from, to *Node) {
	c.t.Helper()
	if _, err := c.Leader().Admin().MoveShard(c.Context(), &apipb.MoveShardRequest{Shard: id, From: from.Name, To: to.Name}); err != nil {
		c.t.Fatalf("move shard %d from %s to %s: %v", id, from.Name, to.Name, err)
	}
	c.AwaitShard(id)
}

// Replica returns the node's open replica of a shard, or nil.
func (n *Node) Replica(shard uint32) *cluster.Node {
	if n.Running == nil {
		return nil
	}
	return n.Running.Replicas().Get(shard)
}

// Hosts returns the reachable nodes that have a replica of a shard, and those that have none.
func (c *Cluster) Hosts(shard uint32) (hosts, others []*Node) {
	for _, n := range c.Reachable() {
		if n.Replica(shard) != nil {
			hosts = append(hosts, n)
		} else {
			others = append(others, n)
		}
	}
	return hosts, others
}

// ShardLeader waits until exactly one reachable node leads a shard, and returns it.
func (c *Cluster) ShardLeader(shard uint32) *Node {
	c.t.Helper()
	var leaders []*Node
	c.Eventually(func() error {
		leaders = slices.DeleteFunc(c.Reachable(), func(n *Node) bool {
			replica := n.Replica(shard)
			return replica == nil || !replica.Leadership().Local
		})
		if len(leaders) != 1 {
			return fmt.Errorf("shard %d has %d leaders", shard, len(leaders))
		}
		return nil
	})
	return leaders[0]
}

// ElectShard makes a node the leader of a shard, and keeps leaders from spreading for ten minutes.
func (c *Cluster) ElectShard(shard uint32, n *Node) {
	c.t.Helper()
	c.Eventually(func() error {
		_, err := n.Admin().TransferShard(c.Context(), &apipb.TransferShardRequest{Shard: shard, To: n.Name})
		if leader := c.ShardLeader(shard); err == nil && leader != n {
			err = fmt.Errorf("%s leads shard %d, not %s", leader.Name, shard, n.Name)
		}
		return err
	})
}

func (n *Node) placement() placement.Cluster { return n.Admin().(*broker.Broker).Placement() }
