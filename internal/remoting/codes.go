package remoting

import "fmt"

// Requests that a client makes.
const (
	SendMessage         = 10
	PullMessage         = 11
	QueryMessage        = 12
	QueryConsumerOffset = 14
	CommitOffset        = 15
	CreateTopic         = 17
	GetAllTopicConfig   = 21
	GetBrokerConfig     = 26
	GetBrokerRuntime    = 28
	SearchOffset        = 29
	GetMaxOffset        = 30
	GetMinOffset        = 31
	GetEarliestTime     = 32
	ViewMessage         = 33
	Heartbeat           = 34
	UnregisterClient    = 35
	SendBack            = 36
	EndTransaction      = 37
	GetConsumerList     = 38
	LockQueues          = 41
	UnlockQueues        = 42
	GetAllOffsets       = 43
	GetAllDelayOffsets  = 45
	CheckClientConfig   = 46
	GetTimerCheckpoint  = 60
	GetTimerMetrics     = 61
	PutKVConfig         = 100
	GetKVConfig         = 101
	DeleteKVConfig      = 102
	GetRoute            = 105
	GetClusterInfo      = 106
	CreateGroup         = 200
	GetAllGroupConfig   = 201
	GetTopicStats       = 202
	GetConsumerConns    = 203
	GetProducerConns    = 204
	GetTopicList        = 206
	DeleteGroup         = 207
	GetConsumeStats     = 208
	DeleteTopic         = 215
	DeleteRoute         = 216
	ResetOffset         = 222
	GetTopicsOfCluster  = 224
	GetGroupsOfTopic    = 300
	GetSystemTopics     = 304
	SendMessageV2       = 310
	SendBatch           = 320
	SendReply           = 324
	SendReplyV2         = 325
	GetTopicConfig      = 351
	GetGroupConfig      = 352
	LitePullMessage     = 361
	RecallMessage       = 370
	QueryAssignment     = 400
	SetConsumeMode      = 401
	PopMessage          = 200050
	AckMessage          = 200051
	ChangeInvisibleTime = 200053
	BatchAckMessage     = 200151
)

// Requests that a server makes of a client.
const (
	CheckTransaction  = 39
	ConsumersChanged  = 40
	ResetClientOffset = 220
	GetRunningInfo    = 307
	PushReply         = 326
)

// The codes of a reply.
const (
	Success     = 0
	SystemError = 1
	SystemBusy  = 2
	Unsupported = 3
	// RocketMQ gives the next three for a message that it stored, but not durably.
	FlushDiskTimeout    = 10
	ReplicaNotAvailable = 11
	FlushReplicaTimeout = 12
	MessageIllegal      = 13
	Unavailable         = 14
	NoPermission        = 16
	TopicNotFound       = 17
	PullNotFound        = 19
	PullRetry           = 20
	PullOffsetMoved     = 21
	QueryNotFound       = 22
	BadFilter           = 23
	NoSubscription      = 24
	StaleSubscription   = 25
	GroupNotFound       = 26
	ConsumerOffline     = 206
	PollingFull         = 209
	PollingTimeout      = 210
	FlowControl         = 215
	// GoAway asks a recent 5.x client to connect again, and repeat the request.
	GoAway = 1500
)

// Version is the version that Ferry gives for itself. Java clients use SQL filters only with 4.1's or later.
const Version = 475

// Release returns the RocketMQ release that a header's version stands for, from 4.0.0 on, or "".
func Release(version int) string {
	// Each release has one digit in each place, and follows a snapshot.
	const first, digits = 213, 400
	if number := digits + (version-first+1)/2; version >= first && number < 600 {
		return fmt.Sprintf("%d.%d.%d", number/100, number/10%10, number%10)
	}
	return ""
}

// The bits of a pull's sysFlag.
const (
	PullCommits = 1
	PullWaits   = 2
	PullFilters = 4
	PullLite    = 16
)

// Names that mean something to clients.
const (
	RetryPrefix      = "%RETRY%"
	DeadLetterPrefix = "%DLQ%"
	// DefaultTopic lends its route to a topic that has none yet.
	DefaultTopic = "TBW102"
	TraceTopic   = "RMQ_SYS_TRACE_TOPIC"
	// ReplySuffix follows a cluster's name in the name of its reply topic.
	ReplySuffix = "_REPLY_TOPIC"
)

// Fields that any request may have.
const (
	FieldAccessKey     = "AccessKey"
	FieldSignature     = "Signature"
	FieldSecurityToken = "SecurityToken"
	// FieldNamespace is a 5.x client's namespaceV2. FieldNamespaced is "true" beside it.
	FieldNamespace  = "ns"
	FieldNamespaced = "nsd"
)
