package broker

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// changeCalls has, for each feature level, the RPC that carries a command of that level. A
// leader refuses an RPC that is newer than itself, and so never proposes fields that it does not know.
var changeCalls = [...]leaderCall[*statepb.Command, *statepb.Result]{
	1: onLeader(forwardpb.LeaderServer.Change),
	2: onLeader(forwardpb.LeaderServer.Change),
	3: onLeader(forwardpb.LeaderServer.ChangeLevel3),
}

// change applies a command once in a group. A command that goes this way needs no RPC of its own in forward.proto.
func (d *dispatcher) change(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	return changeCalls[min(int64(fsm.LevelOf(command)), int64(len(changeCalls)-1))].call(ctx, d, known(command))
}

// changeParts applies a command on each of a topic's shards. See present.
func changeParts(ctx context.Context, shards []*dispatcher, command *statepb.Command) ([]*statepb.Result, error) {
	results, errs := onEach(shards, func(_ int, shard *dispatcher) (*statepb.Result, error) { return shard.change(ctx, command) })
	results, err := present(results, errs)
	if slices.ContainsFunc(errs, func(own error) bool { return own == nil || fault.CodeOf(own) == apipb.Code_OUTCOME_UNKNOWN }) && len(shards) > 1 {
		err = afterEffect(err, "only some shards may have made the change, which is safe to repeat")
	}
	return results, err
}

// afterEffect is for the error of a step that follows one which took effect. Any other code would promise that nothing was done.
func afterEffect(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fault.New(apipb.Code_OUTCOME_UNKNOWN, "%s; %v", fmt.Sprintf(format, args...), err)
}

// known returns a copy without the fields that this version does not have. They were
// not checked, and a later version would act on them when it replays the log.
func known[Request proto.Message](request Request) Request {
	request = proto.CloneOf(request)
	dropUnknown(request.ProtoReflect())
	return request
}

func dropUnknown(message protoreflect.Message) {
	message.SetUnknown(nil)
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Message() != nil && !field.IsList() && !field.IsMap() {
			dropUnknown(value.Message())
		}
		return true
	})
}
