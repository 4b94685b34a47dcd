package broker

import (
	"reflect"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// Nodes of two versions exchange these during a rolling upgrade, and `buf breaking` does not
// compare options. No name or type ever changes, and a call that lost "linearizable" would read stale state.
const wireCalls = `
Leader ack Ack AckRequest AckResponse
Leader applied ReadIndex Empty Result linearizable
Leader cancel CancelTimers CancelRequest CancelResponse
Leader change Change Command Result
Leader change-3 ChangeLevel3 Command Result
Leader count-holders CountHolders Holders Holders
Leader figures ReadFigures FiguresRequest Figures MEMORY_PAGE linearizable
Leader plan-sweep PlanSweep DeadLetterSweep SweepPlan MEMORY_MESSAGES linearizable
Leader redriven ListRedriven DeadLetterSelection Names MEMORY_PAGE linearizable
Leader rows ReadRows RowsRequest Rows MEMORY_PAGE
Leader count-held CountHeld HeldRequest HeldCounts MEMORY_PAGE
Leader dry-run DryRun DryRunCommands DryRunResponse MEMORY_PAGE linearizable
Leader change-invisible ChangeInvisible ChangeInvisibleRequest Empty
Leader change-monitor ChangeMonitor ChangeUser Result
Leader change-user ChangeUser ChangeUser Result
Leader claim-unanswered ClaimUnanswered UnansweredSends UnansweredClaim
Leader plan-reposition PlanReposition ResetRequest Repositions
Node expect-retries ExpectRetries ExpectedRetries Empty
Leader commit Commit CommitRequest Empty
Leader create-schedule CreateSchedule ScheduleRequest Schedule MEMORY_PROPOSAL
Leader dead-letters ListDeadLetters DeadLettersRequest DeadLetterList MEMORY_MESSAGES linearizable
Leader delete-lite-topic DeleteLiteTopic LiteTopicName Empty
Leader delete-schedule DeleteSchedule ScheduleName Empty
Leader end-transaction EndTransaction EndTransactionRequest Transaction
Leader create-claimed-schedule CreateClaimedSchedule ClaimedSchedule Schedule MEMORY_PROPOSAL
Leader find-claim FindClaim Name ScheduleClaim
Leader follow Follow Empty Followed
Leader orphans ListOrphans Empty Adopt MEMORY_PAGE
Leader find FindMessages FindRequest FoundList MEMORY_MESSAGES linearizable
Leader group DescribeGroup Name Group linearizable
Leader group-config GroupConfig Name GroupConfig
Leader groups ListGroups Page GroupList MEMORY_PAGE linearizable
Leader import Import ImportRequest ImportResponse MEMORY_PROPOSAL
Leader import-status DescribeImport ImportStatusRequest ImportStatus MEMORY_PAGE linearizable
Leader join JoinCluster Member Empty
Leader join-roster JoinRoster JoinRoster Empty
Leader leave-group LeaveGroup LeaveRequest Empty
Leader leave-roster LeaveRoster LeaveRoster_Member Empty
Leader level FeatureLevel Empty Level
Leader lite-topics ListLiteTopics LiteTopicsRequest LiteTopicList MEMORY_PAGE linearizable
Leader lock-queues LockQueues LockQueues Result
Leader moment Moment Empty Moment
Leader overview Overview OverviewRequest OverviewResponse linearizable
Leader peers ListPeers PeersRequest Peers
Leader presence Presence Presence Empty
Leader peek Peek ReceiveRequest Prospect
Leader watch Watch ReceiveRequest Prospect MEMORY_LONG_POLL
Leader release-attempts ReleaseAttempts Attempts Empty linearizable
Leader note-stray-keys NoteStrayKeys Name Empty
Leader has-stray-keys HasStrayKeys Name StrayKeys
Leader log-end LogEnd Empty Moment linearizable
Leader timers-stored-at TimersStoredAt CancelRequest StoredTimes
Leader replace-strays ReplaceStrays StrayReplace Counts
Leader count-undecided CountUndecided EndTransactionRequest Count linearizable
Leader check-lite-sync CheckLiteSync SyncLiteRequest LiteRoom
Leader pull Pull PullRequest PullResponse MEMORY_LONG_POLL
Leader purge PurgeDeadLetters DeadLetterSelection DeadLetterOutcome
Leader queue-position QueuePosition Queue Position linearizable
Leader queues DescribeQueues QueuesRequest QueueList linearizable
Leader rank-groups RankGroups RankRequest GroupList MEMORY_PAGE linearizable
Leader rank-topics RankTopics RankRequest TopicList MEMORY_PAGE linearizable
Leader read-messages ReadMessages ReadRequest ReadResponse MEMORY_MESSAGES linearizable
Leader receive Receive ReceiveRequest ReceiveResponse MEMORY_LONG_POLL
Leader redrive RedriveDeadLetters DeadLetterSelection DeadLetterOutcome
Leader reject DeadLetter DeadLetterRequest Empty
Leader remove RemoveNode Name Empty
Leader renew Renew AckRequest Empty
Leader reschedule RescheduleTimer RescheduleRequest Timer
Leader schedule DescribeSchedule ScheduleName Schedule MEMORY_PAGE linearizable
Leader schedules ListSchedules SchedulesRequest ScheduleList MEMORY_MESSAGES linearizable
Leader search-dead-letters SearchDeadLetters DeadLetterSearch DeadLetterMatches MEMORY_MESSAGES linearizable
Leader search-lite-topics SearchLiteTopics LiteTopicsRequest LiteTopicList MEMORY_PAGE linearizable
Leader search-transactions SearchTransactions TransactionsRequest TransactionList MEMORY_PAGE linearizable
Leader send Send SendRequest SendResponse MEMORY_PROPOSAL
Leader send-back SendBack SendBackRequest Empty
Leader settings GetSettings Empty Settings linearizable
Leader settle Settle Empty Empty linearizable
Leader sweep-dead-letters SweepDeadLetters DeadLetterSweep DeadLetterOutcome MEMORY_MESSAGES
Leader sync-lite SyncLite SyncLiteRequest Empty
Leader take-back TakeBack AckRequest Empty
Leader tie Tie ReceiveRequest Empty
Leader timers ListTimers TimersRequest TimerList MEMORY_PAGE linearizable
Leader count-timers CountTimers CountTimersRequest TimerCounts MEMORY_PAGE linearizable
Leader browse BrowseMessages BrowseRequest BrowsePage MEMORY_MESSAGES linearizable
Leader topic DescribeTopic Name Topic linearizable
Leader topic-config TopicConfig Name TopicConfig
Leader topics ListTopics Page TopicList MEMORY_PAGE linearizable
Leader transactions ListTransactions TransactionsRequest TransactionList MEMORY_PAGE linearizable
Leader split SplitCluster Empty Empty
Leader departure ConfirmDeparture Departure DepartureVerdict
Leader transfer TransferLeader Member Name
Leader trigger-schedule TriggerSchedule TriggerRequest TriggerResponse
Leader unanswered NoteUnanswered UnansweredSends Empty
Leader update-schedule UpdateSchedule ScheduleRequest Schedule MEMORY_PAGE
Leader users ListUsers Page UserList MEMORY_PAGE linearizable
Leader locate Locate Use Location
Leader users-index UsersIndex Empty Result
Leader verify VerifyCluster Empty VerifyResponse
Node arrival Arrival Name Join
Node ask-consumer AskConsumer ReportRequest ClientReport
Node attendance ReportAttendance Empty Attendance
Node consumers ListConsumers Name ConnectedConsumers
Node await-leader AwaitLeader LeaderHint LeaderHint
Node history History HistoryRequest HistoryResponse
Node move-consumers MoveConsumers Reposition Names
Node notify Notify Notice NoticeOutcome
Node producer-group ListProducers ProducerGroupQuery ConnectedProducers
Node producers Producers ProducerQuery ProducerList
Node push-reply PushReply Reply NoticeOutcome
Node replicas ReportReplicas ReportQuery NodeReport
Node rebalance Rebalance Names Empty
Node shard-history ShardHistory ShardHistoryRequest HistoryResponse
Node shard-arrival ShardArrival ClientOnShard Join
Node sightings ListSightings SightingsRequest Sightings
`

func TestForwardedCallsKeepTheirNamesAndTypes(t *testing.T) {
	declared := make(map[string]bool)
	for service, server := range map[string]struct {
		table   methodTable
		methods reflect.Type
	}{
		"Leader": {leaderMethods, reflect.TypeFor[forwardpb.LeaderServer]()},
		"Node":   {nodeMethods, reflect.TypeFor[forwardpb.NodeServer]()},
	} {
		for name, m := range server.table.byGoName {
			rpc, _ := server.methods.MethodByName(name)
			fields := []string{service, m.options.Name, name, rpc.Type.In(1).Elem().Name(), rpc.Type.Out(0).Elem().Name()}
			if m.options.Memory != forwardpb.Memory_MEMORY_NONE {
				fields = append(fields, m.options.Memory.String())
			}
			if m.options.Linearizable {
				fields = append(fields, "linearizable")
			}
			declared[strings.Join(fields, " ")] = true
		}
	}
	for line := range strings.SplitSeq(strings.TrimSpace(wireCalls), "\n") {
		if !declared[line] {
			t.Errorf("forward.proto no longer has %q, which older nodes call", line)
		}
		delete(declared, line)
	}
	for line := range declared {
		t.Errorf("forward.proto has a new call; add %q to wireCalls", line)
	}
}

func TestNoCallOfANodeHidesOneOfTheLeader(t *testing.T) {
	for name := range nodeMethods.byWireName {
		if leaderMethods.byWireName[name] != nil {
			t.Errorf("both services have a call named %q", name)
		}
	}
}

func TestEachFeatureLevelHasItsChangeCall(t *testing.T) {
	if newest := uint32(len(changeCalls) - 1); newest != fsm.FeatureLevel {
		t.Errorf("changeCalls ends at level %d, and the feature level is %d; add an RPC that older leaders refuse", newest, fsm.FeatureLevel)
	}
}
