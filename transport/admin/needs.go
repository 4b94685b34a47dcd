package admin

import (
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// needsOf returns the permissions that a call requires. An unlisted method requires a
// cluster administrator.
func needsOf(method string, request any) []access.Need {
	var name, topic, group string
	if named, ok := request.(interface{ GetName() string }); ok {
		name = named.GetName()
	}
	if named, ok := request.(interface{ GetTopic() string }); ok {
		topic = named.GetTopic()
	}
	if named, ok := request.(interface{ GetGroup() string }); ok {
		group = named.GetGroup()
	}
	need := access.ClusterAdmin
	switch method {
	case apipb.Admin_InitCluster_FullMethodName, apipb.Admin_JoinCluster_FullMethodName:
		need = access.Certificate
	case apipb.Admin_Identify_FullMethodName, apipb.Admin_ClusterStatus_FullMethodName, apipb.Admin_GetSettings_FullMethodName,
		apipb.Admin_ListTopics_FullMethodName, apipb.Admin_ListGroups_FullMethodName,
		apipb.Admin_RankTopics_FullMethodName, apipb.Admin_RankGroups_FullMethodName, apipb.Admin_Overview_FullMethodName,
		apipb.Admin_DryRun_FullMethodName: // See guardedDryRun.
		need = access.AnyUser
	case apipb.Admin_History_FullMethodName:
		needs := []access.Need{access.AnyUser}
		if topic != "" {
			needs = append(needs, access.Any().Topic(topic))
		}
		if group != "" {
			needs = append(needs, access.Any().Group(group))
		}
		return needs

	case apipb.Admin_CreateTopic_FullMethodName, apipb.Admin_UpdateTopic_FullMethodName, apipb.Admin_DeleteTopic_FullMethodName:
		need = access.Admin().Topic(name)
	case apipb.Admin_PauseTimers_FullMethodName, apipb.Admin_DeleteLiteTopic_FullMethodName:
		need = access.Admin().Topic(topic)
	case apipb.Admin_DescribeTopic_FullMethodName:
		need = access.Any().Topic(name)
	case apipb.Admin_ListTimers_FullMethodName, apipb.Admin_CountTimers_FullMethodName, apipb.Admin_ListLiteTopics_FullMethodName:
		need = access.Any().Topic(topic)

	case apipb.Admin_CreateGroup_FullMethodName, apipb.Admin_UpdateGroup_FullMethodName, apipb.Admin_DeleteGroup_FullMethodName:
		need = access.Admin().Group(name)
		if change, ok := request.(*apipb.GroupRequest); ok {
			return append([]access.Need{need}, needsToSubscribe(change)...)
		}
	case apipb.Admin_RedriveDeadLetters_FullMethodName, apipb.Admin_PurgeDeadLetters_FullMethodName:
		need = access.Admin().Group(group)
	case apipb.Admin_SweepDeadLetters_FullMethodName: // Its filter would tell what the letters hold.
		return []access.Need{access.Admin().Group(group), access.Consume().Topic(limits.DeadLetterPrefix + group)}
	case apipb.Admin_ListDeadLetters_FullMethodName, apipb.Admin_SearchDeadLetters_FullMethodName:
		need = access.Consume().Topic(limits.DeadLetterPrefix + group)
	case apipb.Admin_BrowseMessages_FullMethodName:
		need = access.Consume().Topic(topic)
	case apipb.Admin_LeaveGroup_FullMethodName:
		need = access.Consume().Group(group)
	case apipb.Admin_DescribeGroup_FullMethodName:
		need = access.Any().Group(name)
	case apipb.Admin_ResetGroup_FullMethodName, apipb.Admin_SkipMessage_FullMethodName, apipb.Admin_ForgetTopic_FullMethodName:
		need = access.Admin().Topic(topic).Group(group)

	case apipb.Admin_Send_FullMethodName, apipb.Admin_CancelTimers_FullMethodName, apipb.Admin_RescheduleTimer_FullMethodName,
		apipb.Admin_EndTransaction_FullMethodName, apipb.Admin_AwaitChecks_FullMethodName:
		need = access.Send().Topic(topic)
	case apipb.Admin_Receive_FullMethodName, apipb.Admin_Ack_FullMethodName, apipb.Admin_ChangeInvisible_FullMethodName,
		apipb.Admin_DeadLetter_FullMethodName, apipb.Admin_SyncLite_FullMethodName, apipb.Admin_Heartbeat_FullMethodName:
		need = access.Consume().Topic(topic).Group(group)

	// The leader also checks the topic that a stored schedule has.
	case apipb.Admin_CreateSchedule_FullMethodName, apipb.Admin_UpdateSchedule_FullMethodName, apipb.Admin_DeleteSchedule_FullMethodName,
		apipb.Admin_PauseSchedule_FullMethodName, apipb.Admin_TriggerSchedule_FullMethodName:
		change, _ := request.(*apipb.ScheduleRequest)
		if need, topic = access.Send(), change.GetConfig().GetTopic(); topic != "" {
			need = need.Topic(topic)
		}
	case apipb.Admin_DescribeSchedule_FullMethodName, apipb.Admin_ListSchedules_FullMethodName:
		if need = access.AnyUser; topic != "" {
			need = access.Any().Topic(topic)
		}

	case apipb.Admin_ListClients_FullMethodName: // It returns only what the caller may see.
		needs := []access.Need{access.AnyUser}
		if topic != "" {
			needs = append(needs, access.Any().Topic(topic))
		}
		if group != "" {
			needs = append(needs, access.Any().Group(group))
		}
		return needs

	// With no topic, these two calls return only what the caller may see.
	case apipb.Admin_FindMessages_FullMethodName:
		if need = access.Consume(); topic != "" {
			need = need.Topic(topic)
		}
	case apipb.Admin_ListTransactions_FullMethodName:
		if need = access.Send(); topic != "" {
			need = need.Topic(topic)
		}
	}
	return []access.Need{need}
}

// needsToSubscribe requires the same permissions as a poll of each topic, since a
// subscription also retains the topic's messages.
func needsToSubscribe(change *apipb.GroupRequest) (needs []access.Need) {
	if parent := change.Config.GetLiteParent(); parent != "" {
		needs = append(needs, access.Consume().Topic(parent).Group(change.Name))
	}
	// The backend refuses a longer list.
	for _, topic := range change.Topics[:min(len(change.Topics), limits.Batch)] {
		needs = append(needs, access.Consume().Topic(topic).Group(change.Name))
	}
	return needs
}
