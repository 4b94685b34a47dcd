package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var levelCall = onLeader(forwardpb.LeaderServer.FeatureLevel)

// checkBelowLevel3 runs a check that applies only to a cluster below feature level 3. A node that
// is catching up has a level from the past, so it asks the leader before it refuses a call.
func (d *dispatcher) checkBelowLevel3(ctx context.Context, check func(level uint32) error) error {
	level := d.catalog().ClusterLevel()
	if level >= 3 || d.split() {
		return nil
	}
	refusal := check(level)
	if refusal == nil {
		return nil
	}
	current, err := levelCall.call(ctx, d, &apipb.Empty{})
	switch code := fault.CodeOf(err); {
	case code == apipb.Code_STALE_ROUTE: // The split needs level 3.
		return nil
	case code == apipb.Code_UNSUPPORTED: // The leader is older than the call.
		return refusal
	case code == apipb.Code_OUTCOME_UNKNOWN: // Only the question is in doubt.
		return fault.New(apipb.Code_UNAVAILABLE, "this node may be catching up, and could not ask the leader for the feature level; try again, or try another node")
	case err != nil || current.Level >= 3:
		return err
	}
	return check(current.Level)
}
