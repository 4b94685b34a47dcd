package leader

import (
	"cmp"
	"context"
	"errors"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/security/access"
)

// DryRun returns the refusals that some changes would get now.
func (l *Leader) DryRun(_ context.Context, asked *forwardpb.DryRunCommands) (*apipb.DryRunResponse, error) {
	reply := &apipb.DryRunResponse{Refusals: map[uint32]*apipb.Fault{}}
	for position, change := range asked.Commands {
		command := &statepb.Command{Kind: change.GetKind()}
		if err := cmp.Or(l.addConnected(command), l.fsm.DryRun(command, nil)); err != nil {
			reply.Refusals[position] = fault.Encode(err)
		}
	}
	for position, change := range asked.Others {
		if err := l.dryRunOther(change); errors.Is(err, errBehind) {
			return nil, err
		} else if err != nil {
			reply.Refusals[position] = fault.Encode(err)
		}
	}
	return reply, nil
}

func (l *Leader) dryRunOther(change *apipb.Change) (err error) {
	var put *statepb.PutSchedule
	switch kind := change.GetKind().(type) {
	case *apipb.Change_Growth:
		return l.fsm.CheckRoom(kind.Growth)
	case *apipb.Change_DeleteSchedule:
		_, err := scheduleToChange(l.term, kind.DeleteSchedule.Name, kind.DeleteSchedule.User)
		return err
	case *apipb.Change_CreateSchedule:
		put, err = putFor(l.term, kind.CreateSchedule, nil)
	case *apipb.Change_UpdateSchedule:
		var stored *query.Schedule
		if stored, err = scheduleToChange(l.term, kind.UpdateSchedule.Name, kind.UpdateSchedule.User); err == nil {
			put, err = updateFor(l.term, kind.UpdateSchedule, stored)
		}
	default:
		err = fault.New(apipb.Code_UNSUPPORTED, "the leader does not know that kind of change; upgrade it")
	}
	if err != nil {
		return err
	}
	return l.fsm.DryRun(&statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: put}}, change.TopicType)
}

func scheduleToChange(t *term, name, user string) (*query.Schedule, error) {
	caller, err := callerOf(t, user)
	if err != nil {
		return nil, err
	}
	stored, err := readSchedule(t, name, caller, access.Send())
	if stored == nil && err == nil {
		err = refusal.ScheduleNotFound(name)
	}
	return stored, err
}
