package fsm

import (
	"cmp"
	"math"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// FeatureLevel is the newest set of commands that this program can apply.
const FeatureLevel uint32 = 3

// ClusterLevel is the feature level that every member knows.
func (f *FSM) ClusterLevel() uint32 { return f.cluster.Load().FeatureLevel }

// unlisted is the level of a command that LevelOf does not know. No cluster reaches it.
const unlisted = math.MaxUint32

// LevelOf returns the feature level that brought a command.
func LevelOf(command *statepb.Command) uint32 {
	switch kind := command.Kind.(type) {
	case *statepb.Command_Barrier, *statepb.Command_Verify, *statepb.Command_Cleanup, *statepb.Command_Expire,
		*statepb.Command_Produce, *statepb.Command_EndTransaction, *statepb.Command_Checked,
		*statepb.Command_Fire, *statepb.Command_Cancel, *statepb.Command_Reschedule, *statepb.Command_Pause,
		*statepb.Command_Lease, *statepb.Command_Ack, *statepb.Command_ChangeInvisible, *statepb.Command_Renew, *statepb.Command_Leave,
		*statepb.Command_DeadLetter, *statepb.Command_Reject, *statepb.Command_TakeDeadLetters,
		*statepb.Command_SyncLite, *statepb.Command_DeleteLiteTopic,
		*statepb.Command_DeleteTopic, *statepb.Command_DeleteGroup,
		*statepb.Command_SetSettings, *statepb.Command_PutMember, *statepb.Command_RemoveMember:
		return 1
	case *statepb.Command_CreateTopic, *statepb.Command_UpdateTopic:
		request := cmp.Or(command.GetCreateTopic(), command.GetUpdateTopic())
		if config := request.GetConfig(); config != nil && config.RetentionMs != nil && *config.RetentionMs == 0 || isDeadLetters(request.GetName()) {
			return 3
		}
		return 1
	case *statepb.Command_CreateGroup, *statepb.Command_UpdateGroup:
		request := cmp.Or(command.GetCreateGroup(), command.GetUpdateGroup())
		config := cmp.Or(request.GetConfig(), &apipb.GroupConfig{})
		if len(request.GetTopics()) > 0 || config.GetMaxHoldMs() != 0 || config.Broadcast != nil || config.BroadcastTimeoutMs != nil {
			return 3
		}
		return 1
	case *statepb.Command_Skip, *statepb.Command_ResetGroup:
		if command.GetSkip().GetClientId() != "" || command.GetResetGroup().GetClientId() != "" {
			return 3
		}
		return 1
	case *statepb.Command_Forget, *statepb.Command_Join:
		return 3
	case *statepb.Command_ChangeUser:
		if kind.ChangeUser.GetGrant().GetGrant().GetRight() == apipb.Right_RIGHT_MONITOR {
			return 3
		}
		return 2
	}
	return unlisted
}

// CheckLevel refuses a command that some member could not apply, and so would
// stop at. The level never falls, so the answer holds when the command is applied.
func (f *FSM) CheckLevel(command *statepb.Command) error {
	needed, cluster := LevelOf(command), f.cluster.Load()
	if needed == unlisted {
		return fault.New(apipb.Code_UNSUPPORTED, "the leader does not know this command; upgrade it")
	}
	if needed <= cluster.FeatureLevel {
		return nil
	}
	var behind []string
	for _, member := range cluster.Members {
		if member.FeatureLevel < needed {
			behind = append(behind, member.Name)
		}
	}
	return fault.New(apipb.Code_FAILED_PRECONDITION, "this needs feature level %d, and the cluster is at %d; upgrade or remove: %s",
		needed, cluster.FeatureLevel, strings.Join(behind, ", "))
}
