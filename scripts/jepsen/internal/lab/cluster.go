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

	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
)

const (
	// Patience bounds each wait for a cluster that has nothing in its way.
	Patience = time.Minute
	// ProbeTopic takes the lab's own sends, and keeps them.
	ProbeTopic = "lab-probe"
	// ChurnTopic keeps almost nothing, so sends to it leave dead segments.
	ChurnTopic = "lab-churn"
)

// CLI runs the ferry command against the members, and returns its standard output.
func (l *Lab) CLI(ctx context.Context, args ...string) ([]byte, error) {
	return l.Via(ctx, l.Nodes, args...)
}

// Via runs the ferry command against some nodes.
func (l *Lab) Via(ctx context.Context, nodes []*Node, args ...string) ([]byte, error) {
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
	ctx, cancel := context.WithTimeout(ctx, 2*Patience)
	defer cancel()
	if err := l.cli(l.Nodes).Form(ctx); err != nil {
		return err
	}
	for _, step := range [][]string{{"topic", "create", ProbeTopic}, {"topic", "create", ChurnTopic, "--max-bytes", "1MiB"}} {
		if _, err := l.Via(ctx, l.Nodes[:1], step...); err != nil {
			return err
		}
	}
	return l.AwaitWhole(ctx)
}

// Join adds a waiting node, and keeps at it through other faults.
func (l *Lab) Join(ctx context.Context, node *Node) error {
	return Await(ctx, Patience, node.Name+" to join", func(ctx context.Context) error {
		_, err := l.Via(ctx, Without(l.Nodes, node), "cluster", "join", node.Address(), "--timeout", "5s")
		return err
	})
}

// Remove takes a node out, and keeps at it through other faults.
func (l *Lab) Remove(ctx context.Context, node *Node) error {
	others := Without(l.Nodes, node)
	return Await(ctx, Patience, node.Name+" to be removed", func(ctx context.Context) error {
		_, err := l.Via(ctx, others, "cluster", "remove", node.Name, "--timeout", "5s")
		if err == nil {
			return nil
		}
		// An earlier try may have worked. Only the leader knows for sure.
		if leader := Leading(ctx, others); len(leader) == 1 {
			if status, _ := l.Status(ctx, leader...); status.Leader == leader[0].Name && status.Member(node.Name) == nil {
				return nil
			}
		}
		return err
	})
}

// Status asks the first of some nodes to answer.
func (l *Lab) Status(ctx context.Context, nodes ...*Node) (status check.Status, err error) {
	out, err := l.Via(ctx, nodes, "cluster", "status", "--json", "--timeout", "5s")
	if err != nil {
		return status, err
	}
	return status, json.Unmarshal(out, &status)
}

// Verify compares the replicas. It returns an error only if there was no comparison.
func (l *Lab) Verify(ctx context.Context) (result check.Verification, err error) {
	out, err := l.CLI(ctx, "cluster", "verify", "--json")
	if parsed := json.Unmarshal(out, &result); parsed != nil {
		return result, errors.Join(err, parsed)
	}
	return result, nil
}

// Leading returns those of some nodes that say that they lead.
func Leading(ctx context.Context, nodes []*Node) []*Node {
	leading := make([]*Node, len(nodes))
	var scrapes sync.WaitGroup
	for i, node := range nodes {
		scrapes.Go(func() {
			if node.Scrape(ctx)["ferry_is_leader"] == 1 {
				leading[i] = node
			}
		})
	}
	scrapes.Wait()
	return slices.DeleteFunc(leading, func(node *Node) bool { return node == nil })
}

// Leader waits until exactly one of some nodes says that it leads.
func Leader(ctx context.Context, nodes []*Node) (leader *Node, err error) {
	err = Await(ctx, Patience, "a leader", func(ctx context.Context) error {
		leading := Leading(ctx, nodes)
		if len(leading) != 1 {
			return fmt.Errorf("of %v, these lead: %v", nodes, leading)
		}
		leader = leading[0]
		return nil
	})
	return leader, err
}

// Names returns some nodes' names.
func Names(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}

// Whole returns nil if every member is a ready voter, and there are no others.
func (l *Lab) Whole(ctx context.Context) error {
	for _, node := range l.Nodes {
		if err := node.Ready(ctx); err != nil {
			return err
		}
	}
	status, err := l.Status(ctx, l.Nodes...)
	if err != nil {
		return err
	}
	return check.Whole(status, Names(l.Nodes))
}

// AwaitWhole waits for Whole.
func (l *Lab) AwaitWhole(ctx context.Context) error {
	return Await(ctx, Patience, "every node to be a ready voter", l.Whole)
}

// AwaitService waits until a send is acknowledged.
func (l *Lab) AwaitService(ctx context.Context) error {
	return Await(ctx, Patience, "a send to succeed", func(ctx context.Context) error {
		return l.Client.Send(ctx, l.Addresses(), ProbeTopic, 16)
	})
}
