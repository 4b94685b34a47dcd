package admin

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// guardedDryRun refuses each change whose own call the caller may not make. The backend does not
// see such a change, so no answer tells of what the caller has no grant on.
func guardedDryRun(ctx context.Context, caller access.Caller, request *apipb.DryRunRequest, call grpc.UnaryHandler) (any, error) {
	changes, forbidden := slices.Clone(request.Changes), map[uint32]*apipb.Fault{}
	// The backend refuses a longer list.
	for i, change := range changes[:min(len(changes), limits.Batch)] {
		method, asked := callOf(change)
		nameUser(asked, caller)
		if err := caller.Require(needsOf(method, asked)...); err != nil {
			changes[i], forbidden[uint32(i)] = &apipb.Change{}, fault.Encode(err)
		}
	}
	answer, err := call(ctx, &apipb.DryRunRequest{Changes: changes})
	if err != nil {
		return nil, err
	}
	reply := &apipb.DryRunResponse{
		Refusals:     map[uint32]*apipb.Fault{},
		PartlyHidden: !caller.SeesTopic(access.Everything) || !caller.SeesGroup(access.Everything),
	}
	maps.Copy(reply.Refusals, answer.(*apipb.DryRunResponse).Refusals)
	maps.Copy(reply.Refusals, forbidden)
	return reply, nil
}

// callOf returns the RPC that makes a change, and its request.
func callOf(change *apipb.Change) (method string, request any) {
	switch kind := change.Kind.(type) {
	case *apipb.Change_SetSettings:
		return apipb.Admin_SetSettings_FullMethodName, kind.SetSettings
	case *apipb.Change_CreateTopic:
		return apipb.Admin_CreateTopic_FullMethodName, kind.CreateTopic
	case *apipb.Change_UpdateTopic:
		return apipb.Admin_UpdateTopic_FullMethodName, kind.UpdateTopic
	case *apipb.Change_DeleteTopic:
		return apipb.Admin_DeleteTopic_FullMethodName, kind.DeleteTopic
	case *apipb.Change_CreateGroup:
		return apipb.Admin_CreateGroup_FullMethodName, kind.CreateGroup
	case *apipb.Change_UpdateGroup:
		return apipb.Admin_UpdateGroup_FullMethodName, kind.UpdateGroup
	case *apipb.Change_DeleteGroup:
		return apipb.Admin_DeleteGroup_FullMethodName, kind.DeleteGroup
	case *apipb.Change_ForgetTopic:
		return apipb.Admin_ForgetTopic_FullMethodName, kind.ForgetTopic
	case *apipb.Change_CreateSchedule:
		return apipb.Admin_CreateSchedule_FullMethodName, kind.CreateSchedule
	case *apipb.Change_UpdateSchedule:
		return apipb.Admin_UpdateSchedule_FullMethodName, kind.UpdateSchedule
	case *apipb.Change_DeleteSchedule:
		return apipb.Admin_DeleteSchedule_FullMethodName, kind.DeleteSchedule
	case *apipb.Change_Growth:
		// Whoever may add anything has the right that a schedule takes.
		return apipb.Admin_CreateSchedule_FullMethodName, kind.Growth
	}
	return "", nil
}
