//go:build linux

package lab

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// catalogVoters is the most nodes that vote in the catalog.
const catalogVoters = 5

// Split reports whether the cluster has several shards.
func (l *Lab) Split() bool { return l.added.Load() > 0 }

// Shards lists the cluster's shards.
func (l *Lab) Shards() []Group {
	shards := make([]Group, 1+l.added.Load())
	for i := range shards {
		shards[i] = Group(i)
	}
	return shards
}

// Groups is Shards, and the catalog if there is one.
func (l *Lab) Groups() []Group {
	if l.Split() {
		return append(l.Shards(), Catalog)
	}
	return l.Shards()
}

// Root is the group that has the cluster's members.
func (l *Lab) Root() Group {
	if l.Split() {
		return Catalog
	}
	return 0
}

// Grown reports whether the cluster has all the shards of its Config.
func (l *Lab) Grown() bool { return len(l.Shards()) >= l.config.Shards }

// AddShard runs `ferry shard add`, and retries through other faults. One goroutine at a time may call it.
func (l *Lab) AddShard(ctx context.Context) error {
	var shards []*apipb.Shard
	err := Await(ctx, 2*Timeout, "a shard to be added", func(ctx context.Context) error {
		list, err := l.Placement(ctx)
		if err != nil {
			return err
		}
		// A command that failed may have begun the shard, and a second one might add another.
		if shards = list.Shards; len(shards) <= len(l.Shards()) {
			if _, err := l.CLI(ctx, "shard", "add"); err != nil {
				return err
			}
		} else if !slices.ContainsFunc(shards, func(shard *apipb.Shard) bool { return !shard.Serving }) {
			return nil
		}
		return fmt.Errorf("the shards were %v", shards)
	})
	for err == nil && len(l.Shards()) < len(shards) {
		if err = l.createTopics(ctx, Group(len(l.Shards()))); err == nil {
			l.added.Add(1)
		}
	}
	return err
}

// createTopics makes the lab's own topics on a shard.
func (l *Lab) createTopics(ctx context.Context, shard Group) error {
	for _, args := range [][]string{{shard.ProbeTopic()}, {shard.ChurnTopic(), "--max-bytes", "1MiB"}} {
		if shard != 0 {
			args = append(args, "--shard", shard.Label())
		}
		err := Await(ctx, Timeout, "topic "+args[0], func(ctx context.Context) error {
			_, err := l.CLI(ctx, append([]string{"topic", "create"}, args...)...)
			if err != nil {
				// An earlier attempt may have succeeded.
				if _, missing := l.CLI(ctx, "topic", "describe", args[0]); missing == nil {
					return nil
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Rebalance runs `ferry shard rebalance`, and retries through other faults.
func (l *Lab) Rebalance(ctx context.Context) error {
	return Await(ctx, 2*Timeout, "a rebalance", func(ctx context.Context) error {
		_, err := l.CLI(ctx, "shard", "rebalance")
		return err
	})
}

// Placement asks one node where the shards are.
func (l *Lab) Placement(ctx context.Context) (list *apipb.ShardList, _ error) {
	err := l.Client.Admin(ctx, l.Addresses(), func(ctx context.Context, admin apipb.AdminClient) (err error) {
		list, err = admin.ListShards(ctx, &apipb.Empty{})
		return err
	})
	return list, err
}

// Named returns the nodes that have some names.
func (l *Lab) Named(names ...string) []*Node {
	return slices.DeleteFunc(slices.Clone(l.All()), func(node *Node) bool { return !slices.Contains(names, node.Name) })
}

// Voters returns the nodes that vote in each group. It waits until each has at least three.
func (l *Lab) Voters(ctx context.Context) (map[Group][]*Node, error) {
	voters := map[Group][]*Node{0: l.Nodes}
	if !l.Split() {
		return voters, nil
	}
	return voters, Await(ctx, Timeout, "every group to have its voters", func(ctx context.Context) error {
		list, err := l.Placement(ctx)
		if err != nil {
			return err
		}
		status, err := l.Status(ctx, l.Nodes...)
		if err != nil {
			return err
		}
		voters[Catalog] = l.Named(status.Voters()...)
		for _, shard := range list.Shards {
			voters[Group(shard.Id)] = l.Named(shard.Replicas...)
		}
		for _, group := range l.Groups() {
			if len(voters[group]) < 3 {
				return fmt.Errorf("%s has %v", group, voters[group])
			}
		}
		return nil
	})
}

// shardsHealthy returns nil if every shard has a leader and all its voters, and they are ready.
func (l *Lab) shardsHealthy(ctx context.Context) error {
	list, err := l.Placement(ctx)
	if err != nil {
		return err
	}
	if err := nodecheck.ShardsHealthy(list, len(l.Shards())); err != nil {
		return err
	}
	for _, shard := range list.Shards {
		for _, node := range l.Named(shard.Replicas...) {
			if node.ScrapeGroup(ctx, Group(shard.Id))["ferry_replica_ready"] != 1 {
				return fmt.Errorf("%s's replica of shard %d is not ready", node, shard.Id)
			}
		}
	}
	return nil
}

// AwaitSettled waits until no replica is moving, and returns the placement. Before the split that is nil.
func (l *Lab) AwaitSettled(ctx context.Context) (list *apipb.ShardList, _ error) {
	if !l.Split() {
		return nil, nil
	}
	err := Await(ctx, 2*Timeout, "every move to finish", func(ctx context.Context) (err error) {
		if list, err = l.Placement(ctx); err != nil {
			return err
		}
		return nodecheck.Settled(list)
	})
	return list, err
}

// Stored returns, for each shard, the members whose folders have a replica of it.
func (l *Lab) Stored() map[uint32][]string {
	stored := map[uint32][]string{}
	for _, shard := range l.Shards() {
		for _, node := range l.Nodes {
			if node.Stores(shard) {
				stored[uint32(shard)] = append(stored[uint32(shard)], node.Name)
			}
		}
	}
	return stored
}
