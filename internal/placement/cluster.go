package placement

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Cluster is how one node reads and changes placement. Its calls find their group's leader.
type Cluster interface {
	// Local is this node's copy of the plan. It may lag, and after a crash it goes back in time.
	Local() *Plan
	// Current has all that was stored before the call.
	Current(context.Context) (*Plan, error)
	// Survey asks the named nodes, or all if none is named.
	Survey(ctx context.Context, query *forwardpb.ReportQuery, nodes ...string) Survey
	// Propose applies a command to the catalog.
	Propose(context.Context, *statepb.Command) (*statepb.Result, error)
	// Split returns once this node routes by a catalog.
	Split(context.Context) error
	// Transfer hands a shard's leadership to a node, or to any, and returns the new leader's name.
	Transfer(ctx context.Context, shard uint32, to string) (string, error)
	ConfirmDeparture(ctx context.Context, shard uint32, replica *forwardpb.Departure) (out bool, err error)
}

// Change stores what change makes of the current plan, and returns that. It starts again if another
// plan is stored first. The first change that is not refused, and changes something, splits the cluster.
func Change(ctx context.Context, cluster Cluster, change func(*Plan, Survey) error) (*Plan, Survey, error) {
	for {
		current, err := cluster.Current(ctx)
		if err != nil {
			return nil, nil, err
		}
		plan, survey := current.Clone(), cluster.Survey(ctx, &forwardpb.ReportQuery{Sizes: true})
		if err := change(plan, survey); err != nil || plan.Equal(current) {
			return plan, survey, err
		}
		var result *statepb.Result
		if plan.Split {
			result, err = cluster.Propose(ctx, plan.Command())
			plan.Layout.Version++
		} else if plan.Layout.MoveRate = 0; plan.Equal(current) { // Nothing moves, so the rate is not worth a split.
			return plan, survey, nil
		} else {
			err = cluster.Split(ctx)
		}
		if err != nil || result.GetCount() > 0 {
			return plan, survey, err
		}
	}
}
