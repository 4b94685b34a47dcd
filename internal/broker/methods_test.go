package broker

import (
	"reflect"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// Nodes of two versions exchange these during a rolling upgrade, and `buf breaking` does not
// compare options. No line ever changes.
const wireCalls = `
Leader ack Ack AckRequest AckResponse
Leader applied ReadIndex Empty Result
Leader cancel CancelTimers CancelRequest CancelResponse
Leader change Change Command Result
Leader change-3 ChangeLevel3 Command Result
Leader change-invisible ChangeInvisible ChangeInvisibleRequest Empty
Leader change-monitor ChangeMonitor ChangeUser Result
Leader change-user ChangeUser ChangeUser Result
Leader dead-letters ListDeadLetters DeadLettersRequest DeadLetterList
Leader delete-lite-topic DeleteLiteTopic LiteTopicName Empty
Leader end-transaction EndTransaction EndTransactionRequest Transaction
Leader find FindMessages FindRequest FoundList
Leader group DescribeGroup Name Group
Leader group-config GroupConfig Name GroupConfig
Leader groups ListGroups Page GroupList
Leader join JoinCluster Member Empty
Leader leave-group LeaveGroup LeaveRequest Empty
Leader lite-topics ListLiteTopics LiteTopicsRequest LiteTopicList
Leader moment Moment Empty Moment
Leader presence Presence Presence Empty
Leader purge PurgeDeadLetters DeadLetterSelection DeadLetterOutcome
Leader receive Receive ReceiveRequest ReceiveResponse
Leader redrive RedriveDeadLetters DeadLetterSelection DeadLetterOutcome
Leader reject DeadLetter DeadLetterRequest Empty
Leader remove RemoveNode Name Empty
Leader renew Renew AckRequest Empty
Leader reschedule RescheduleTimer RescheduleRequest Timer
Leader send Send SendRequest SendResponse
Leader settings GetSettings Empty Settings
Leader settle Settle Empty Empty
Leader sync-lite SyncLite SyncLiteRequest Empty
Leader take-back TakeBack AckRequest Empty
Leader tie Tie ReceiveRequest Empty
Leader timers ListTimers TimersRequest TimerList
Leader topic DescribeTopic Name Topic
Leader topic-config TopicConfig Name TopicConfig
Leader topics ListTopics Page TopicList
Leader transactions ListTransactions TransactionsRequest TransactionList
Leader transfer TransferLeader Member Name
Leader users ListUsers Page UserList
Leader users-index UsersIndex Empty Result
Leader verify VerifyCluster Empty VerifyResponse
Node arrival Arrival Name Join
Node notify Notify Notice NoticeOutcome
Node producers Producers ProducerQuery ProducerList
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
			declared[strings.Join([]string{service, m.options.Name, name, rpc.Type.In(1).Elem().Name(), rpc.Type.Out(0).Elem().Name()}, " ")] = true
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
