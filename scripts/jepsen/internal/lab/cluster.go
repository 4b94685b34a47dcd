//go:build linux

package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// Timeout bounds each wait for a cluster that no fault is blocking.
const Timeout = time.Minute

// CLI runs the ferry command against the members, and returns its standard output.
func (l *Lab) CLI(ctx context.Context, args ...string) ([]byte, error) {
	return l.CLIOn(ctx, l.Nodes, args...)
}

// CLIOn runs the ferry command against the given nodes.
func (l *Lab) CLIOn(ctx context.Context, nodes []*Node, args ...string) ([]byte, error) {
	return l.cli(nodes).Run(ctx, args...)
}

func (l *Lab) cli(nodes []*Node) launch.CLI {
	cli := launch.CLI{Binary: l.config.Ferry, Servers: Addresses(nodes)}
	if l.config.Secured {
		cli.Certs = certFiles(1)
	}
	return cli
}

// Form starts the members and joins them, as an operator would.
func (l *Lab) Form(ctx context.Context) error {
	if err := Start(l.Nodes...); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*Timeout)
	defer cancel()
	if err := l.cli(l.Nodes).Form(ctx); err != nil {
		return err
	}
	if err := l.createTopics(ctx, 0); err != nil {
		return err
	}
	return l.AwaitHealthy(ctx)
}

// Grow adds the shards that the cluster lacks, and spreads them over its nodes.
func (l *Lab) Grow(ctx context.Context) error {
	if l.Grown() {
		return nil
	}
	for !l.Grown() {
		if err := l.AddShard(ctx); err != nil {
			return err
		}
	}
	if err := l.Rebalance(ctx); err != nil {
		return err
	}
	return l.AwaitHealthy(ctx)
}

// Join adds a waiting node to the cluster, and retries through other faults.
func (l *Lab) Join(ctx context.Context, node *Node) error {
	return Await(ctx, Timeout, node.Name+" to join", func(ctx context.Context) error {
		_, err := l.CLIOn(ctx, Without(l.Nodes, node), "cluster", "join", node.Address(), "--timeout", "5s")
		return err
	})
}

// Remove removes a node from the cluster, and retries through other faults.
func (l *Lab) Remove(ctx context.Context, node *Node) error {
	others := Without(l.Nodes, node)
	return Await(ctx, Timeout, node.Name+" to be removed", func(ctx context.Context) error {
		_, err := l.CLIOn(ctx, others, "cluster", "remove", node.Name, "--timeout", "5s")
		if err == nil {
			return nil
		}
		// An earlier attempt may have succeeded. Only the leader's status is authoritative.
		if leader := Leading(ctx, l.Root(), others); len(leader) == 1 {
			if status, _ := l.Status(ctx, leader...); status.Leader == leader[0].Name && status.Member(node.Name) == nil {
				return nil
			}
		}
		return err
	})
}

// Status returns the cluster's status from the first of the nodes that answers.
func (l *Lab) Status(ctx context.Context, nodes ...*Node) (status nodecheck.Status, err error) {
	out, err := l.CLIOn(ctx, nodes, "cluster", "status", "--json", "--timeout", "5s")
	if err != nil {
		return status, err
	}
	return status, json.Unmarshal(out, &status)
}

// Verify compares the replicas. It returns an error only if there was no comparison.
func (l *Lab) Verify(ctx context.Context) (result nodecheck.Verification, err error) {
	out, err := l.CLI(ctx, "cluster", "verify", "--json")
	if parsed := json.Unmarshal(out, &result); parsed != nil {
		return result, errors.Join(err, parsed)
	}
	return result, nil
}

// Leading returns the nodes that report themselves as a group's leader.
func Leading(ctx context.Context, group Group, nodes []*Node) []*Node {
	leading := make([]*Node, len(nodes))
	var scrapes sync.WaitGroup
	for i, node := range nodes {
		scrapes.Go(func() {
			if node.ScrapeGroup(ctx, group)["ferry_is_leader"] == 1 {
				leading[i] = node
			}
		})
	}
	scrapes.Wait()
	return slices.DeleteFunc(leading, func(node *Node) bool { return node == nil })
}

// Leader waits until exactly one of the nodes reports itself as a group's leader.
func Leader(ctx context.Context, group Group, nodes []*Node) (leader *Node, err error) {
	err = Await(ctx, Timeout, "a leader of "+group.String(), func(ctx context.Context) error {
		leading := Leading(ctx, group, nodes)
		if len(leading) != 1 {
			return fmt.Errorf("of %v, these lead: %v", nodes, leading)
		}
		leader = leading[0]
		return nil
	})
	return leader, err
}

// Names returns the nodes' names.
func Names(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}

// Healthy returns nil if every node is a ready member, there is no other, and every group has all its voters.
func (l *Lab) Healthy(ctx context.Context) error {
	for _, node := range l.Nodes {
		if err := node.Ready(ctx); err != nil {
			return err
		}
	}
	status, err := l.Status(ctx, l.Nodes...)
	if err != nil {
		return err
	}
	if !l.Split() {
		return nodecheck.Healthy(status, Names(l.Nodes), len(l.Nodes))
	}
	if err := nodecheck.Healthy(status, Names(l.Nodes), min(len(l.Nodes), catalogVoters)); err != nil {
		return err
	}
	return l.shardsHealthy(ctx)
}

// AwaitHealthy waits for Healthy.
func (l *Lab) AwaitHealthy(ctx context.Context) error {
	return Await(ctx, Timeout, "every node and replica to be ready", l.Healthy)
}

// Write makes one write to a group, through some nodes: a send to a shard, or a change of a topic in the catalog.
func (l *Lab) Write(ctx context.Context, group Group, nodes []*Node) error {
	if group != Catalog {
		return l.Client.Send(ctx, Addresses(nodes), group.ProbeTopic(), 16)
	}
	return l.Client.Admin(ctx, Addresses(nodes), func(ctx context.Context, admin apipb.AdminClient) error {
		retention := 24*time.Hour + time.Duration(l.changes.Add(1))*time.Second
		_, err := admin.UpdateTopic(ctx, &apipb.TopicRequest{Name: Group(0).ChurnTopic(), Config: &apipb.TopicConfig{RetentionMs: new(retention.Milliseconds())}})
		return err
	})
}

// AwaitWrite waits until a group acknowledges a write through some nodes.
func (l *Lab) AwaitWrite(ctx context.Context, limit time.Duration, group Group, nodes []*Node) error {
	return Await(ctx, limit, fmt.Sprintf("a write to %s through %v", group, nodes), func(ctx context.Context) error { return l.Write(ctx, group, nodes) })
}

// AwaitService waits until every group has acknowledged a write.
func (l *Lab) AwaitService(ctx context.Context) error {
	for _, group := range l.Groups() {
		if err := l.AwaitWrite(ctx, Timeout, group, l.Nodes); err != nil {
			return err
		}
	}
	return nil
}
