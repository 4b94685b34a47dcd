package broker

import (
	"cmp"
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
	sound := &forwardpb.DryRunCommands{Commands: map[uint32]*statepb.Command{}, Others: map[uint32]*apipb.Change{}}
	for i, change := range request.Changes {
		switch command, err := checkChange(change); {
		case err != nil:
			refusals[uint32(i)] = fault.Encode(err)
		case command != nil:
			sound.Commands[uint32(i)] = command
		default:
			sound.Others[uint32(i)] = change
		}
	}
	reply, err := dryRunCall.onMeta(ctx, b.router, sound)
	if err != nil {
		return nil, err
	}
	maps.Copy(refusals, reply.Refusals)
	return &apipb.DryRunResponse{Refusals: refusals}, nil
}

// checkChange checks a change's input. It returns no command if the leader makes that.
func checkChange(change *apipb.Change) (*statepb.Command, error) {
	switch kind := change.Kind.(type) {
	case *apipb.Change_Growth:
		return nil, nil
	case *apipb.Change_CreateSchedule, *apipb.Change_UpdateSchedule:
		return nil, checkScheduleRequest(cmp.Or(change.GetCreateSchedule(), change.GetUpdateSchedule()))
	case *apipb.Change_DeleteSchedule:
		return nil, limits.CheckScheduleName(kind.DeleteSchedule.Name)
	}
	return commandFor(change)
}
