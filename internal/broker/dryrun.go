package broker

import (
	"context"
	"maps"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var dryRunCall = onLeader(forwardpb.LeaderServer.DryRun)

// DryRun puts changes through the checks of their calls, here and on the leader, and proposes none.
func (b *Broker) DryRun(ctx context.Context, request *apipb.DryRunRequest) (*apipb.DryRunResponse, error) {
	if len(request.Changes) > limits.Batch {
		return nil, limits.CheckBatch("changes", len(request.Changes))
	}
	refusals := map[uint32]*apipb.Fault{}
	sound := &forwardpb.DryRunCommands{Commands: map[uint32]*statepb.Command{}, Growth: map[uint32]*apipb.Growth{}}
	for i, change := range request.Changes {
		if growth := change.GetGrowth(); growth != nil {
			sound.Growth[uint32(i)] = growth
		} else if command, err := commandFor(change); err != nil {
			refusals[uint32(i)] = fault.Encode(err)
		} else {
			sound.Commands[uint32(i)] = command
		}
	}
	reply, err := dryRunCall.call(ctx, b.meta, sound)
	if err != nil {
		return nil, err
	}
	maps.Copy(refusals, reply.Refusals)
	return &apipb.DryRunResponse{Refusals: refusals}, nil
}
