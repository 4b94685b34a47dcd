package fsm

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// commandRow is all that the program knows of one kind of command.
type commandRow struct {
	// level is the feature level that the cluster needs before the command is proposed.
	level func(*statepb.Command) uint32
	class func(*statepb.Command) Class
	// replay restores, for a retry, the part of a result that the idempotency cache does not
	// keep. It is nil if the cache keeps everything.
	replay func(*state.State, *statepb.Command, *statepb.Result)
	// apply calls the handler.
	apply applyFunc
}

type applyFunc = func(*handlers, *statepb.Command, *statepb.Result) error

// commands has a row for each kind in command.proto.
var commands = map[reflect.Type]*commandRow{
	reflect.TypeFor[*statepb.Command_Barrier](): {level(1), ordinary, nil, changeNothing},
	reflect.TypeFor[*statepb.Command_Verify]():  {level(1), ordinary, nil, changeNothing},

	reflect.TypeFor[*statepb.Command_Produce](): {produceLevel, sends, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.send.produce(c.GetProduce(), r)
	}},
	reflect.TypeFor[*statepb.Command_Import](): {level(3), sends, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.imports.store(c.GetImport(), r)
	}},
	reflect.TypeFor[*statepb.Command_EndTransaction](): {level(1), copiesIfCommit, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.transactions.end(c.GetEndTransaction(), r)
	}},
	reflect.TypeFor[*statepb.Command_Checked](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.transactions.checked(c.GetChecked())
	}},

	reflect.TypeFor[*statepb.Command_Fire](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.timers.fire(c.GetFire(), r)
	}},
	reflect.TypeFor[*statepb.Command_Cancel](): {cancelLevel, ordinary, replayCancel, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.timers.cancel(c.GetCancel(), r)
	}},
	reflect.TypeFor[*statepb.Command_NoteStrayKeys](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.timers.noteStrayKeys(c.GetNoteStrayKeys())
	}},
	reflect.TypeFor[*statepb.Command_Reschedule](): {rescheduleLevel, ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.timers.reschedule(c.GetReschedule(), r)
	}},
	reflect.TypeFor[*statepb.Command_Pause](): {
		level(1), ordinary,
		replayTopic(func(c *statepb.Command) string { return c.GetPause().GetTopic() }),
		func(h *handlers, c *statepb.Command, r *statepb.Result) error {
			return h.timers.pause(c.GetPause(), r)
		},
	},

	reflect.TypeFor[*statepb.Command_PutSchedule](): {level(3), sendsIfMessage, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.schedules.put(c.GetPutSchedule(), r)
	}},
	reflect.TypeFor[*statepb.Command_DeleteSchedule](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.schedules.delete(c.GetDeleteSchedule(), r)
	}},
	reflect.TypeFor[*statepb.Command_TriggerSchedule](): {level(3), sends, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.schedules.trigger(c.GetTriggerSchedule(), r)
	}},
	reflect.TypeFor[*statepb.Command_FireSchedules](): {level(3), sends, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.schedules.fire(c.GetFireSchedules(), r)
	}},

	reflect.TypeFor[*statepb.Command_Lease](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.consume.lease(c.GetLease(), r)
	}},
	reflect.TypeFor[*statepb.Command_Ack](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.consume.ack(c.GetAck(), r)
	}},
	reflect.TypeFor[*statepb.Command_ChangeInvisible](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.consume.changeInvisible(c.GetChangeInvisible())
	}},
	reflect.TypeFor[*statepb.Command_Renew](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.consume.renew(c.GetRenew())
	}},
	reflect.TypeFor[*statepb.Command_Leave](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.consume.leave(c.GetLeave(), r)
	}},
	reflect.TypeFor[*statepb.Command_ResetGroup](): {clientLevel, ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.consume.reset(c, r)
	}},
	reflect.TypeFor[*statepb.Command_Join](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.broadcast.join(c.GetJoin())
	}},

	reflect.TypeFor[*statepb.Command_JoinRoster](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.roster.join(c.GetJoinRoster(), r)
	}},
	reflect.TypeFor[*statepb.Command_LeaveRoster](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.roster.leave(c.GetLeaveRoster(), r)
	}},
	reflect.TypeFor[*statepb.Command_LockQueues](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.roster.lock(c.GetLockQueues(), r)
	}},
	reflect.TypeFor[*statepb.Command_ExpireLocks](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.roster.expireLocks(c.GetExpireLocks(), r)
	}},

	reflect.TypeFor[*statepb.Command_ListQueues](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.pulls.listQueues(c.GetListQueues().GetName(), r)
	}},
	reflect.TypeFor[*statepb.Command_Pull](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.pulls.pull(c.GetPull(), r)
	}},
	reflect.TypeFor[*statepb.Command_Commit](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.pulls.commit(c.GetCommit(), r)
	}},
	reflect.TypeFor[*statepb.Command_SendBack](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.pulls.sendBack(c.GetSendBack())
	}},
	reflect.TypeFor[*statepb.Command_Lapse](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.pulls.lapse(c.GetLapse(), r)
	}},
	reflect.TypeFor[*statepb.Command_CountReads](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		h.pulls.metrics.Delivered.Add(float64(c.GetCountReads().GetMessages()))
		return nil
	}},

	reflect.TypeFor[*statepb.Command_DeadLetter](): {level(1), copies, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.deadLetters.deadLetter(c.GetDeadLetter(), r)
	}},
	reflect.TypeFor[*statepb.Command_Reject](): {level(1), copies, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.deadLetters.reject(c.GetReject())
	}},
	reflect.TypeFor[*statepb.Command_Skip](): {clientLevel, copies, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.deadLetters.skip(c.GetSkip(), r)
	}},
	reflect.TypeFor[*statepb.Command_TakeDeadLetters](): {level(1), copiesIfRedrive, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.deadLetters.take(c.GetTakeDeadLetters(), r)
	}},

	reflect.TypeFor[*statepb.Command_SyncLite](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.lite.sync(c.GetSyncLite(), r)
	}},
	reflect.TypeFor[*statepb.Command_DeleteLiteTopic](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.lite.deleteTopic(c.GetDeleteLiteTopic(), r)
	}},

	reflect.TypeFor[*statepb.Command_Expire](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.expiry.expire(c.GetExpire(), r)
	}},
	reflect.TypeFor[*statepb.Command_Cleanup](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.expiry.cleanup(c.GetCleanup(), r)
	}},

	reflect.TypeFor[*statepb.Command_CreateTopic](): {
		topicLevel, ordinary,
		replayTopic(func(c *statepb.Command) string { return c.GetCreateTopic().GetName() }),
		changesNames((*registryHandler).createTopic, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
			return h.catalog.createTopic(c.GetCreateTopic(), r)
		}),
	},
	reflect.TypeFor[*statepb.Command_UpdateTopic](): {
		topicLevel, ordinary,
		replayTopic(func(c *statepb.Command) string { return c.GetUpdateTopic().GetName() }),
		changesNames((*registryHandler).updateTopic, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
			return h.catalog.updateTopic(c.GetUpdateTopic(), r)
		}),
	},
	reflect.TypeFor[*statepb.Command_DeleteTopic](): {level(1), ordinary, nil, changesNames((*registryHandler).deleteTopic, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.catalog.deleteTopic(c.GetDeleteTopic().GetName())
	})},
	reflect.TypeFor[*statepb.Command_CreateGroup](): {groupLevel, ordinary, nil, changesNames((*registryHandler).createGroup, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.catalog.createGroup(c.GetCreateGroup(), r)
	})},
	reflect.TypeFor[*statepb.Command_UpdateGroup](): {groupLevel, ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		switch request := c.GetUpdateGroup(); {
		case h.state.IsCatalog():
			return h.registry.updateGroup(c, r)
		case h.state.IsShard() && request.Config != nil: // Without one it only ties the group to topics.
			return refusal.WrongGroup()
		}
		return h.catalog.updateGroup(c.GetUpdateGroup(), c.Connected, r)
	}},
	reflect.TypeFor[*statepb.Command_DeleteGroup](): {level(1), ordinary, nil, changesNames((*registryHandler).deleteGroup, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.catalog.deleteGroup(c.GetDeleteGroup().GetName())
	})},
	reflect.TypeFor[*statepb.Command_Forget](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.catalog.forget(c.GetForget())
	}},

	reflect.TypeFor[*statepb.Command_SetSettings](): {level(1), ordinary, replaySettings, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		if h.state.IsShard() {
			return refusal.WrongGroup()
		} else if h.state.IsCatalog() {
			h.registry.nextRevision()
		}
		return h.cluster.setSettings(c.GetSetSettings(), r)
	}},
	reflect.TypeFor[*statepb.Command_PutMember](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.cluster.putMember(c.GetPutMember())
	}},
	reflect.TypeFor[*statepb.Command_RemoveMember](): {level(1), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.cluster.removeMember(c.GetRemoveMember())
	}},
	reflect.TypeFor[*statepb.Command_Place](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.placement.place(c.GetPlace(), r)
	}},
	reflect.TypeFor[*statepb.Command_ReportShard](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.placement.report(c.GetReportShard())
	}},
	reflect.TypeFor[*statepb.Command_ChangeUser](): {userLevel, ordinary, replayUser, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		if h.state.IsShard() {
			return refusal.WrongGroup()
		}
		err := h.users.change(c.GetChangeUser(), r)
		if err == nil && h.state.IsCatalog() {
			h.registry.reviseUsers()
		}
		return err
	}},

	reflect.TypeFor[*statepb.Command_Split](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		h.split.split(c.GetSplit())
		return nil
	}},
	reflect.TypeFor[*statepb.Command_FillCatalog](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.split.fill(c.GetFillCatalog(), r)
	}},
	reflect.TypeFor[*statepb.Command_FollowCatalog](): {level(3), ordinary, nil, func(h *handlers, c *statepb.Command, _ *statepb.Result) error {
		return h.follow.follow(c.GetFollowCatalog(), c.Connected)
	}},
	reflect.TypeFor[*statepb.Command_UseNames](): {level(3), ordinary, nil, inCatalog(func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.registry.useNames(c, r)
	})},
	reflect.TypeFor[*statepb.Command_ConfirmShard](): {level(3), ordinary, nil, inCatalog(func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.registry.confirm(c, r)
	})},
	reflect.TypeFor[*statepb.Command_Adopt](): {level(3), ordinary, nil, inCatalog(func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		r.Count = h.registry.adopt(c.GetAdopt().GetEntries())
		return nil
	})},
	reflect.TypeFor[*statepb.Command_ClaimSchedule](): {level(3), ordinary, replayClaim, inCatalog(func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.claims.claim(c, r)
	})},
	reflect.TypeFor[*statepb.Command_VoidClaims](): {level(3), ordinary, replayVoid, func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.claims.void(c, r)
	}},
	reflect.TypeFor[*statepb.Command_DropClaims](): {level(3), ordinary, nil, inCatalog(func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		return h.claims.drop(c, r)
	})},
}

// changeNothing serves a barrier, and a verify, whose hash applyEntry starts after the whole entry.
func changeNothing(*handlers, *statepb.Command, *statepb.Result) error { return nil }

// changesNames is for a command that the catalog takes over at the split, and that shards then refuse.
func changesNames(split func(*registryHandler, *statepb.Command, *statepb.Result) error, unsplit applyFunc) applyFunc {
	return func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		if h.state.IsShard() {
			return refusal.WrongGroup()
		} else if h.state.IsCatalog() {
			return split(h.registry, c, r)
		}
		return unsplit(h, c, r)
	}
}

// inCatalog is for a command that only the catalog takes.
func inCatalog(apply applyFunc) applyFunc {
	return func(h *handlers, c *statepb.Command, r *statepb.Result) error {
		if !h.state.IsCatalog() {
			return refusal.WrongGroup()
		}
		return apply(h, c, r)
	}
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

func sendsIfMessage(command *statepb.Command) Class {
	if command.GetPutSchedule().GetMessage() != nil {
		return ClassSend
	}
	return ClassOrdinary
}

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

// produceLevel: level 3 brought messages that replace timers.
func produceLevel(command *statepb.Command) uint32 {
	if slices.ContainsFunc(command.GetProduce().GetMessages(), func(m *statepb.Produced) bool { return m.ReplaceToken != "" }) {
		return 3
	}
	return 1
}

// cancelLevel: level 3 brought the later steps of a replace.
func cancelLevel(command *statepb.Command) uint32 {
	if slices.ContainsFunc(command.GetCancel().GetNames(), func(name *statepb.TimerName) bool { return name.GetBefore() != 0 }) {
		return 3
	}
	return 1
}

// rescheduleLevel: level 3 brought a reschedule by key.
func rescheduleLevel(command *statepb.Command) uint32 {
	if command.GetReschedule().GetName().GetKeyToken() != "" {
		return 3
	}
	return 1
}

// topicLevel: level 3 brought unlimited retention, queues, and settings for dead-letter queues.
func topicLevel(command *statepb.Command) uint32 {
	request := cmp.Or(command.GetCreateTopic(), command.GetUpdateTopic())
	if config := request.GetConfig(); config != nil && (config.RetentionMs != nil && *config.RetentionMs == 0 || config.Queues != nil) || state.IsDeadLetterTopic(request.GetName()) {
		return 3
	}
	return 1
}

// groupLevel: level 3 brought a group's list of topics, its hold limit, broadcast and runs.
func groupLevel(command *statepb.Command) uint32 {
	request := cmp.Or(command.GetCreateGroup(), command.GetUpdateGroup())
	config := cmp.Or(request.GetConfig(), &apipb.GroupConfig{})
	if len(request.GetTopics()) > 0 || config.GetMaxHoldMs() != 0 || config.Broadcast != nil || config.BroadcastTimeoutMs != nil || config.OrderBatch != nil {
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
