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

// evidenceWait is how long a fault waits for a sign that is due at once.
const evidenceWait = 5 * time.Second

// turn is one use of a fault.
type turn struct {
	*lab.Lab
	fault  Fault
	random *rand.Rand
	// figures is shared, and written only by faults that run alone.
	figures map[string]float64

	begun     chan struct{}
	marks     map[*lab.Node]int64
	span      history.Span
	anomalies []history.Anomaly
	err       error
}

func (t *turn) play(ctx context.Context) {
	if err := t.fault.run(ctx, t); err != nil {
		t.err = fmt.Errorf("%s (%s): %w", t.fault.Name, t.span.Detail, err)
	}
	if t.span.From.IsZero() {
		t.begin("not begun")
	}
	t.end()
}

// begin starts the span, once the fault has chosen its victims.
func (t *turn) begin(format string, args ...any) {
	t.span.From, t.span.Detail = time.Now(), fmt.Sprintf(format, args...)
	t.mark()
	for _, node := range t.Nodes {
		node.Note(t.fault.Name + ": " + t.span.Detail)
	}
	close(t.begun)
}

// end closes the span early, for a fault that gathers its evidence afterwards.
func (t *turn) end() {
	if t.span.To.IsZero() {
		t.span.To = time.Now()
	}
}

// saw adds to the evidence.
func (t *turn) saw(format string, args ...any) {
	if t.span.Effect != "" {
		t.span.Effect += "; "
	}
	t.span.Effect += fmt.Sprintf(format, args...)
}

func (t *turn) report(anomalies []history.Anomaly) { t.anomalies = append(t.anomalies, anomalies...) }

func (t *turn) mark() {
	t.marks = map[*lab.Node]int64{}
	for _, node := range t.All() {
		t.marks[node] = node.Mark()
	}
}

// logged counts the matching lines since the fault began.
func (t *turn) logged(node *lab.Node, pattern *regexp.Regexp) int {
	return len(node.Logged(t.marks[node], pattern))
}

// elected returns those of some nodes that have won an election since the fault began.
func (t *turn) elected(nodes []*lab.Node) []*lab.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *lab.Node) bool { return t.logged(node, lab.Elected) == 0 })
}

func (t *turn) sawSuccessor(victims ...*lab.Node) {
	if winners := t.elected(lab.Without(t.Nodes, victims...)); len(winners) > 0 {
		t.saw("%v elected", winners)
	}
}

// hold keeps the fault in force for long enough to outlast an election.
func (t *turn) hold(ctx context.Context) {
	lab.Sleep(ctx, between(t.random, time.Second, 3*time.Second))
}

func (t *turn) shuffled(nodes []*lab.Node) []*lab.Node {
	nodes = slices.Clone(nodes)
	t.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

func (t *turn) leader(ctx context.Context) (*lab.Node, error) { return lab.Leader(ctx, t.Nodes) }

func (t *turn) follower(ctx context.Context) (*lab.Node, error) {
	leader, err := t.leader(ctx)
	return pick(t.random, lab.Without(t.Nodes, leader)), err
}

// victim returns the leader half of the time, since most can go wrong there.
func (t *turn) victim(ctx context.Context) (*lab.Node, error) {
	if t.random.IntN(2) == 0 {
		return t.leader(ctx)
	}
	return t.follower(ctx)
}

// wholeVictim is victim for a fault that destroys data, which only a whole cluster
// can afford.
func (t *turn) wholeVictim(ctx context.Context) (*lab.Node, error) {
	if err := t.AwaitWhole(ctx); err != nil {
		return nil, err
	}
	return t.victim(ctx)
}

// A target chooses whom a fault hits.
type target func(context.Context, *turn) ([]*lab.Node, error)

func theLeader(ctx context.Context, t *turn) ([]*lab.Node, error) {
	leader, err := t.leader(ctx)
	return []*lab.Node{leader}, err
}

func oneNode(ctx context.Context, t *turn) ([]*lab.Node, error) {
	victim, err := t.victim(ctx)
	return []*lab.Node{victim}, err
}

func aMinority(_ context.Context, t *turn) ([]*lab.Node, error) {
	return t.shuffled(t.Nodes)[:t.Minority()], nil
}

func everyNode(_ context.Context, t *turn) ([]*lab.Node, error) { return t.Nodes, nil }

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
