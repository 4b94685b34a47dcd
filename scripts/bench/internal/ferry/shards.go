package ferry

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Resize implements system.Sharder.
func (c *Cluster) Resize(ctx context.Context, nodes int) error {
	c.Kill()
	c.dir, c.size = filepath.Join(c.dir, "resized"), nodes
	return c.start(ctx)
}

// AddShards implements system.Sharder.
func (c *Cluster) AddShards(ctx context.Context, count int) error {
	for range count {
		if _, err := c.cli.Run(ctx, "shard", "add"); err != nil {
			return err
		}
	}
	_, err := c.cli.Run(ctx, "shard", "rebalance")
	return err
}

// MoveReplica implements system.Sharder. It moves the leader's replica, so the move includes a hand-over.
func (c *Cluster) MoveReplica(ctx context.Context, topic string) error {
	described, err := c.admin.DescribeTopic(ctx, &apipb.Name{Name: topic})
	if err != nil {
		return err
	}
	list, err := c.admin.ListShards(ctx, &apipb.Empty{})
	if err != nil {
		return err
	}
	for _, shard := range list.Shards {
		for _, node := range c.nodes {
			if slices.Contains(described.Shards, shard.Id) && !slices.Contains(shard.Replicas, node.Name) {
				_, err := c.cli.Run(ctx, "shard", "move", fmt.Sprint(shard.Id), "--from", shard.Leader, "--to", node.Name)
				return err
			}
		}
	}
	return fmt.Errorf("topic %s is on shards %v, and no node lacks a replica of them", topic, described.Shards)
}
