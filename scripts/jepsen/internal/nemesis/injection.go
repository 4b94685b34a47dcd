//go:build linux

package nemesis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// evidenceWait is how long a fault waits for evidence that should appear at once.
const evidenceWait = 5 * time.Second

// injection is one run of a fault.
type injection struct {
	*lab.Lab
	fault  Fault
	random *rand.Rand
	// group is the one that the fault aims at, and voters has each group's from just before the fault.
	group  lab.Group
	voters map[lab.Group][]*lab.Node
	// measurements is shared between injections. Only exclusive faults write to it.
	measurements map[string]float64

	begun      chan struct{}
	logOffsets map[*lab.Node]int64
	span       history.Span
	anomalies  []history.Anomaly
	err        error
}

func (in *injection) run(ctx context.Context) {
	if err := in.fault.run(ctx, in); err != nil {
		in.err = fmt.Errorf("%s (%s): %w", in.fault.Name, in.span.Detail, err)
	}
	if in.span.From.IsZero() {
		in.begin("not begun")
	}
	in.end()
}

// begin starts the span, once the fault has chosen its victims.
func (in *injection) begin(format string, args ...any) {
	in.span.From, in.span.Detail = time.Now(), fmt.Sprintf(format, args...)
	if in.Split() {
		in.span.Detail = fmt.Sprintf("%s: %s", in.group, in.span.Detail)
	}
	in.saveLogOffsets()
	for _, node := range in.Nodes {
		node.Note(in.fault.Name + ": " + in.span.Detail)
	}
	close(in.begun)
}

// end closes the span early, for a fault that gathers its evidence afterwards.
func (in *injection) end() {
	if in.span.To.IsZero() {
		in.span.To = time.Now()
	}
}

// recordEffect adds to the evidence that the fault took effect.
func (in *injection) recordEffect(format string, args ...any) {
	if in.span.Effect != "" {
		in.span.Effect += "; "
	}
	in.span.Effect += fmt.Sprintf(format, args...)
}

func (in *injection) report(anomalies []history.Anomaly) {
	in.anomalies = append(in.anomalies, anomalies...)
}

func (in *injection) saveLogOffsets() {
	in.logOffsets = map[*lab.Node]int64{}
	for _, node := range in.All() {
		in.logOffsets[node] = node.LogOffset()
	}
}

// logged counts the matching lines since the fault began.
func (in *injection) logged(node *lab.Node, pattern *regexp.Regexp) int {
	return len(node.Logged(in.logOffsets[node], pattern))
}

// elected returns the nodes that have won an election since the fault began.
func (in *injection) elected(nodes []*lab.Node) []*lab.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *lab.Node) bool { return in.logged(node, lab.Elected) == 0 })
}

func (in *injection) recordElection(victims ...*lab.Node) {
	if winners := in.elected(lab.Without(in.Nodes, victims...)); len(winners) > 0 {
		in.recordEffect("%v elected", winners)
	}
}

// hold keeps the fault active for longer than an election takes.
func (in *injection) hold(ctx context.Context) {
	lab.Sleep(ctx, between(in.random, time.Second, 3*time.Second))
}

func (in *injection) shuffled(nodes []*lab.Node) []*lab.Node {
	nodes = slices.Clone(nodes)
	in.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

// aim chooses the fault's group.
func (in *injection) aim() {
	switch {
	case !in.Split():
	case in.fault.trait&needsMessages != 0:
		in.group = pick(in.random, in.Shards())
	default:
		in.group = pick(in.random, in.Groups())
	}
}

// replicas returns the nodes that vote in the fault's group. Before the split, that is every member.
func (in *injection) replicas() []*lab.Node { return in.voters[in.group] }

// expendable is the most replicas that the fault's group can lose and keep a quorum.
func (in *injection) expendable() int { return (len(in.replicas()) - 1) / 2 }

func (in *injection) leader(ctx context.Context) (*lab.Node, error) {
	return lab.Leader(ctx, in.group, in.Nodes)
}

// transferTo asks some nodes to hand the group's leadership to a successor.
func (in *injection) transferTo(ctx context.Context, successor *lab.Node, through []*lab.Node, timeout string) error {
	command := []string{"cluster", "transfer", successor.Name, "--timeout", timeout}
	if in.group != in.Root() {
		command = append(command, "--shard", in.group.Label())
	}
	_, err := in.CLIOn(ctx, through, command...)
	return err
}

func (in *injection) follower(ctx context.Context) (*lab.Node, error) {
	leader, err := in.leader(ctx)
	return pick(in.random, lab.Without(in.replicas(), leader)), err
}

// victim returns the leader half of the time, since faults there are the most revealing.
func (in *injection) victim(ctx context.Context) (*lab.Node, error) {
	if in.random.IntN(2) == 0 {
		return in.leader(ctx)
	}
	return in.follower(ctx)
}

// healthyVictim is victim for a fault that destroys data, which is safe only in a healthy cluster.
func (in *injection) healthyVictim(ctx context.Context) (*lab.Node, error) {
	if err := in.AwaitHealthy(ctx); err != nil {
		return nil, err
	}
	return in.victim(ctx)
}

// A target chooses the nodes that a fault affects.
type target func(context.Context, *injection) ([]*lab.Node, error)

func theLeader(ctx context.Context, in *injection) ([]*lab.Node, error) {
	leader, err := in.leader(ctx)
	return []*lab.Node{leader}, err
}

func oneNode(ctx context.Context, in *injection) ([]*lab.Node, error) {
	victim, err := in.victim(ctx)
	return []*lab.Node{victim}, err
}

func aMinority(_ context.Context, in *injection) ([]*lab.Node, error) {
	return in.shuffled(in.Nodes)[:in.Minority()], nil
}

func everyNode(_ context.Context, in *injection) ([]*lab.Node, error) { return in.Nodes, nil }

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)))).Round(time.Millisecond)
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
