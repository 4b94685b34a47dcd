package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/placement"
)

// removalDelay leaves a drained node's removal to the operator's call, if that still waits. It may
// be running on that very node, which hears nothing once it has been removed.
const removalDelay = 3 * time.Second

// catalogLeader does what is decided for the whole cluster, while this node leads the catalog.
type catalogLeader struct {
	*reconciler
	spreader placement.Spreader
	// drained is when each node that is to leave was first seen with no replica.
	drained map[string]time.Time
}

func (l *catalogLeader) step(ctx context.Context) (busy bool, _ error) {
	root := l.Replicas.Root()
	if root == nil || !root.Leadership().Local {
		l.spreader, l.drained = placement.Spreader{}, nil
		return false, nil
	}
	plan := l.Cluster.Local()
	if busy = len(plan.Unfounded())+len(plan.Short()) > 0; busy {
		if err := l.complete(ctx, plan.Clone()); err != nil {
			return true, err
		}
	}
	if err := l.removeDrained(ctx, root, plan); err != nil {
		return true, err
	}
	return busy, l.spreadLeaders(ctx, root, plan)
}

// complete stores what follows from the goals. If the plan is outdated, the catalog ignores that.
func (l *catalogLeader) complete(ctx context.Context, plan *placement.Plan) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	before, survey := plan.Clone(), l.Cluster.Survey(ctx, &forwardpb.ReportQuery{Sizes: len(plan.Short()) > 0})
	plan.TopUp(survey)
	if plan.Found(survey); plan.Equal(before) {
		return nil
	}
	_, err := l.Cluster.Propose(ctx, plan.Command())
	return err
}

func (l *catalogLeader) removeDrained(ctx context.Context, root *cluster.Node, plan *placement.Plan) error {
	before := l.drained
	l.drained = map[string]time.Time{}
	for _, node := range plan.Layout.Draining {
		if len(plan.Holds(node)) > 0 || !slices.Contains(plan.Nodes, node) {
			continue
		} else if l.drained[node] = before[node]; before[node].IsZero() {
			l.drained[node] = time.Now()
		} else if time.Since(before[node]) > removalDelay {
			l.Logger.Info("removing a node that has been drained", "node", node)
			return root.Remove(ctx, node)
		}
	}
	return nil
}

func (l *catalogLeader) spreadLeaders(ctx context.Context, root *cluster.Node, plan *placement.Plan) error {
	if len(plan.Shards) < 2 || root.Now() < plan.Layout.LeadersHeldUntilMs || !l.spreader.Due(time.Now()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, transfer := range l.spreader.Look(time.Now(), plan.List(l.Cluster.Survey(ctx, &forwardpb.ReportQuery{})).Shards) {
		if l.Cluster.Local().Layout.Version != plan.Layout.Version { // An operator has stepped in.
			return nil
		} else if _, err := l.Cluster.Transfer(ctx, transfer.Shard, transfer.To); err != nil {
			return err
		}
		l.Logger.Info("moved a shard's leadership, to spread the load", "shard", transfer.Shard, "from", transfer.From, "to", transfer.To)
	}
	return nil
}
