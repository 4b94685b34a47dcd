package fsm

import (
	"cmp"
	"math"
	"reflect"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var commands = map[reflect.Type]*commandRow{
	reflect.TypeFor[*statepb.Command_Barrier](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Verify](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Produce](): {level(1), sends, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.produce(c.GetProduce(), r)
	}},
	reflect.TypeFor[*statepb.Command_Fire](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.fire(c.GetFire(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Cancel](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.cancel(c.GetCancel(), r)
	}},
	reflect.TypeFor[*statepb.Command_Reschedule](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.reschedule(c.GetReschedule(), r)
	}},
	reflect.TypeFor[*statepb.Command_Pause](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.pause(c.GetPause(), r)
	}},
	reflect.TypeFor[*statepb.Command_Expire](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.expire(c.GetExpire(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Lease](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.lease(c.GetLease(), r)
	}},
	reflect.TypeFor[*statepb.Command_Ack](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.ack(c.GetAck(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_ChangeInvisible](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.changeInvisible(c.GetChangeInvisible())
	}},
	reflect.TypeFor[*statepb.Command_DeadLetter](): {level(1), copies, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.deadLetter(c.GetDeadLetter(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Reject](): {level(1), copies, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.reject(c.GetReject())
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Skip](): {clientLevel, copies, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.skip(c.GetSkip(), r)
	}},
	reflect.TypeFor[*statepb.Command_TakeDeadLetters](): {level(1), copiesIfRedrive, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.takeDeadLetters(c.GetTakeDeadLetters(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Renew](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.renew(c.GetRenew())
		return nil
	}},
	reflect.TypeFor[*statepb.Command_Join](): {level(3), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.join(c.GetJoin())
	}},
	reflect.TypeFor[*statepb.Command_Leave](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.leave(c.GetLeave(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_ResetGroup](): {clientLevel, ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.resetGroup(c, r)
	}},
	reflect.TypeFor[*statepb.Command_Forget](): {level(3), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.forget(c.GetForget())
	}},
	reflect.TypeFor[*statepb.Command_EndTransaction](): {level(1), copiesIfCommit, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.endTransaction(c.GetEndTransaction(), r)
	}},
	reflect.TypeFor[*statepb.Command_Checked](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.checked(c.GetChecked())
		return nil
	}},
	reflect.TypeFor[*statepb.Command_DeleteLiteTopic](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.deleteLiteTopic(c.GetDeleteLiteTopic(), r)
	}},
	reflect.TypeFor[*statepb.Command_Cleanup](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.cleanup(c.GetCleanup(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_SyncLite](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.syncLite(c.GetSyncLite(), r)
	}},
	reflect.TypeFor[*statepb.Command_CreateTopic](): {topicLevel, ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.createTopic(c.GetCreateTopic(), r)
	}},
	reflect.TypeFor[*statepb.Command_UpdateTopic](): {topicLevel, ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.updateTopic(c.GetUpdateTopic(), r)
	}},
	reflect.TypeFor[*statepb.Command_DeleteTopic](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.deleteTopic(c.GetDeleteTopic().GetName())
	}},
	reflect.TypeFor[*statepb.Command_CreateGroup](): {groupLevel, ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.createGroup(c.GetCreateGroup(), r)
	}},
	reflect.TypeFor[*statepb.Command_UpdateGroup](): {groupLevel, ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.updateGroup(c.GetUpdateGroup(), c.Connected, r)
	}},
	reflect.TypeFor[*statepb.Command_DeleteGroup](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.deleteGroup(c.GetDeleteGroup().GetName())
	}},
	reflect.TypeFor[*statepb.Command_SetSettings](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		f.setSettings(c.GetSetSettings(), r)
		return nil
	}},
	reflect.TypeFor[*statepb.Command_ChangeUser](): {userLevel, ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.changeUser(c.GetChangeUser(), r)
	}},
	reflect.TypeFor[*statepb.Command_PutMember](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.putMember(c.GetPutMember())
	}},
	reflect.TypeFor[*statepb.Command_RemoveMember](): {level(1), ordinary, func(f *FSM, c *statepb.Command, r *statepb.Result) error {
		return f.removeMember(c.GetRemoveMember())
	}},
}

// commandRow is all that the program knows of one kind of command.
type commandRow struct {
	// level is the feature level that the cluster needs before the command is proposed.
	level func(*statepb.Command) uint32
	class func(*statepb.Command) Class
	apply func(*FSM, *statepb.Command, *statepb.Result) error
}

// rowOf returns nil for a command that this program does not know.
func rowOf(command *statepb.Command) *commandRow { return commands[reflect.TypeOf(command.GetKind())] }

// Class says how a command uses disk space, so that the leader can refuse it when disks are full.
type Class int

const (
	// ClassOrdinary is always admitted, since acks and deletes are what frees space.
	ClassOrdinary Class = iota
	// ClassSend stores new messages.
	ClassSend
	// ClassCopy copies stored messages: it dead-letters, redrives or commits them.
	ClassCopy
)

// ClassOf returns a command's class for disk admission.
func ClassOf(command *statepb.Command) Class {
	if row := rowOf(command); row != nil {
		return row.class(command)
	}
	return ClassOrdinary
}

func ordinary(*statepb.Command) Class { return ClassOrdinary }
func sends(*statepb.Command) Class    { return ClassSend }
func copies(*statepb.Command) Class   { return ClassCopy }

func copiesIfRedrive(command *statepb.Command) Class {
	if command.GetTakeDeadLetters().GetRedrive() {
		return ClassCopy
	}
	return ClassOrdinary
}

func copiesIfCommit(command *statepb.Command) Class {
	if command.GetEndTransaction().GetCommit() {
		return ClassCopy
	}
	return ClassOrdinary
}

// unlisted is the level of a command that has no row. No cluster reaches it.
const unlisted = math.MaxUint32

// LevelOf returns the feature level that a command needs.
func LevelOf(command *statepb.Command) uint32 {
	if row := rowOf(command); row != nil {
		return row.level(command)
	}
	return unlisted
}

// level is for a command whose fields all date from one feature level.
func level(fixed uint32) func(*statepb.Command) uint32 {
	return func(*statepb.Command) uint32 { return fixed }
}

// topicLevel: level 3 brought unlimited retention, and settings for dead-letter queues.
func topicLevel(command *statepb.Command) uint32 {
	request := cmp.Or(command.GetCreateTopic(), command.GetUpdateTopic())
	if config := request.GetConfig(); config != nil && config.RetentionMs != nil && *config.RetentionMs == 0 || isDeadLetters(request.GetName()) {
		return 3
	}
	return 1
}

// groupLevel: level 3 brought a group's list of topics, its hold limit and broadcast.
func groupLevel(command *statepb.Command) uint32 {
	request := cmp.Or(command.GetCreateGroup(), command.GetUpdateGroup())
	config := cmp.Or(request.GetConfig(), &apipb.GroupConfig{})
	if len(request.GetTopics()) > 0 || config.GetMaxHoldMs() != 0 || config.Broadcast != nil || config.BroadcastTimeoutMs != nil {
		return 3
	}
	return 1
}

// clientLevel: level 3 brought skips and resets for one broadcast client.
func clientLevel(command *statepb.Command) uint32 {
	if command.GetSkip().GetClientId() != "" || command.GetResetGroup().GetClientId() != "" {
		return 3
	}
	return 1
}

// userLevel: level 2 brought users, and level 3 the monitor right.
func userLevel(command *statepb.Command) uint32 {
	if command.GetChangeUser().GetGrant().GetGrant().GetRight() == apipb.Right_RIGHT_MONITOR {
		return 3
	}
	return 2
}
