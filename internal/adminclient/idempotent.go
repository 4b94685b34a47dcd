package adminclient

import "github.com/ferrymq/ferry/internal/pb/apipb"

// idempotent says, for every admin RPC, whether the client may retry it after an attempt with an
// unknown outcome. Any RPC is retried after an error that shows it was not executed.
var idempotent = map[string]bool{
	apipb.Admin_Identify_FullMethodName:        true,
	apipb.Admin_JoinCluster_FullMethodName:     true,
	apipb.Admin_ClusterStatus_FullMethodName:   true,
	apipb.Admin_VerifyCluster_FullMethodName:   true,
	apipb.Admin_GetSettings_FullMethodName:     true,
	apipb.Admin_SetSettings_FullMethodName:     true,
	apipb.Admin_UpdateTopic_FullMethodName:     true,
	apipb.Admin_DescribeTopic_FullMethodName:   true,
	apipb.Admin_ListTopics_FullMethodName:      true,
	apipb.Admin_UpdateGroup_FullMethodName:     true,
	apipb.Admin_DescribeGroup_FullMethodName:   true,
	apipb.Admin_ListGroups_FullMethodName:      true,
	apipb.Admin_DryRun_FullMethodName:          true,
	apipb.Admin_ListDeadLetters_FullMethodName: true,
	apipb.Admin_Send_FullMethodName:            true, // the broker deduplicates by message id
	apipb.Admin_Receive_FullMethodName:         true, // what a lost reply leased is redelivered
	apipb.Admin_Ack_FullMethodName:             true,
	apipb.Admin_ChangeInvisible_FullMethodName: true,
	apipb.Admin_CancelTimers_FullMethodName:    true, // the broker remembers cancels
	apipb.Admin_CountTimers_FullMethodName:     true,
	apipb.Admin_BrowseMessages_FullMethodName:  true,
	apipb.Admin_ListTimers_FullMethodName:      true,
	apipb.Admin_PauseTimers_FullMethodName:     true,

	apipb.Admin_RedriveDeadLetters_FullMethodName: true, // what was taken has left the queue
	apipb.Admin_PurgeDeadLetters_FullMethodName:   true,
	apipb.Admin_SweepDeadLetters_FullMethodName:   true,
	apipb.Admin_SearchDeadLetters_FullMethodName:  true,
	apipb.Admin_FindMessages_FullMethodName:       true,
	apipb.Admin_SkipMessage_FullMethodName:        true,
	apipb.Admin_LeaveGroup_FullMethodName:         true,
	apipb.Admin_SyncLite_FullMethodName:           true,
	apipb.Admin_ListLiteTopics_FullMethodName:     true,
	apipb.Admin_EndTransaction_FullMethodName:     true, // the first decision stands
	apipb.Admin_ListTransactions_FullMethodName:   true,
	apipb.Admin_Import_FullMethodName:             true, // a repeat finds the position moved
	apipb.Admin_DescribeImport_FullMethodName:     true,
	apipb.Admin_ListUsers_FullMethodName:          true,
	apipb.Admin_ListClients_FullMethodName:        true,
	apipb.Admin_Heartbeat_FullMethodName:          true,
	apipb.Admin_AwaitChecks_FullMethodName:        true,

	apipb.Admin_Overview_FullMethodName:   true,
	apipb.Admin_RankTopics_FullMethodName: true,
	apipb.Admin_RankGroups_FullMethodName: true,
	apipb.Admin_History_FullMethodName:    true,

	apipb.Admin_UpdateSchedule_FullMethodName:   true,
	apipb.Admin_PauseSchedule_FullMethodName:    true,
	apipb.Admin_DescribeSchedule_FullMethodName: true,
	apipb.Admin_ListSchedules_FullMethodName:    true,
	apipb.Admin_TriggerSchedule_FullMethodName:  true, // every caller gives a message id
	apipb.Admin_CreateSchedule_FullMethodName:   false,
	apipb.Admin_DeleteSchedule_FullMethodName:   false,

	apipb.Admin_ListShards_FullMethodName:      true,
	apipb.Admin_AddShard_FullMethodName:        true, // every caller gives a token
	apipb.Admin_MoveShard_FullMethodName:       true,
	apipb.Admin_RebalanceShards_FullMethodName: true,
	apipb.Admin_TransferShard_FullMethodName:   false,

	apipb.Admin_InitCluster_FullMethodName:     false,
	apipb.Admin_RemoveNode_FullMethodName:      false,
	apipb.Admin_TransferLeader_FullMethodName:  false,
	apipb.Admin_CreateTopic_FullMethodName:     false,
	apipb.Admin_DeleteTopic_FullMethodName:     false,
	apipb.Admin_CreateGroup_FullMethodName:     false,
	apipb.Admin_DeleteGroup_FullMethodName:     false,
	apipb.Admin_DeadLetter_FullMethodName:      false,
	apipb.Admin_ResetGroup_FullMethodName:      false,
	apipb.Admin_ForgetTopic_FullMethodName:     false,
	apipb.Admin_DeleteLiteTopic_FullMethodName: false,
	apipb.Admin_RescheduleTimer_FullMethodName: false,
	apipb.Admin_CreateUser_FullMethodName:      false,
	apipb.Admin_RotateSecret_FullMethodName:    false,
	apipb.Admin_ChangeGrant_FullMethodName:     false,
	apipb.Admin_DeleteUser_FullMethodName:      false,
}
