// Package system says what the benchmark needs of a broker, so that each
// workload is written once. It holds only types. Feeds and sinks are called
// from many goroutines at once.
package system

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/ledger"
)

// Kind is a family of systems that have the same abilities.
type Kind string

// The kinds. Bare and Disk are baselines, not brokers.
const (
	Ferry    Kind = "ferry"
	NATS     Kind = "nats"
	RocketMQ Kind = "rocketmq"
	Bare     Kind = "grpc"
	Disk     Kind = "disk"
)

// ErrBusy is a send that was refused with TOO_MANY_REQUESTS.
var ErrBusy = errors.New("TOO_MANY_REQUESTS")

// Unsupported is the reason why a system cannot run a row.
type Unsupported string

func (u Unsupported) Error() string { return string(u) }

// Cluster is a running system.
type Cluster interface {
	// PIDs returns the servers' process ids.
	PIDs() []int
	// Create makes a topic, and connects to it.
	Create(context.Context, Spec) (Topic, error)
	Close() error
}

// Spec describes a topic.
type Spec struct {
	Name string
	// Timers makes it a topic of delayed messages.
	Timers bool
	// FastBatch sends with NATS's fast batch publish.
	FastBatch bool
	// ViaFollower connects to a node that will survive KillLeader.
	ViaFollower bool
	// Spread is the number of topics that take the requests round-robin. Only Ferry supports more than one.
	Spread int
	// OneKey puts every message in one message group, which groups read in runs. Only Ferry has it.
	OneKey bool
	// MaxBytes is where retention starts. Only Ferry has it.
	MaxBytes int64
	// Shards spreads it over that many of a Sharder's shards.
	Shards int
}

// Topic is a connection to one topic.
type Topic interface {
	// Send sends a feed's requests, and returns once each has an outcome.
	Send(context.Context, SendConfig, Feed) error
	// Subscribe makes a group that reads from the start.
	Subscribe(context.Context, ConsumeConfig) (Consumer, error)
	Close()
}

// ClassicServer is a cluster that serves RocketMQ's remoting protocol too.
type ClassicServer interface {
	// Classic returns the cluster as classic clients use it: its topics speak that protocol, and its PIDs are
	// only the processes that serve it.
	Classic() Cluster
}

// GoClientServer is a cluster whose topics use RocketMQ's gRPC, and that has a Go client of its own too.
type GoClientServer interface {
	// GoClient returns the cluster with topics that use that client.
	GoClient() Cluster
}

// LeaderKiller is a cluster whose leader can be killed.
type LeaderKiller interface {
	// KillLeader returns once the leader of the last topic created is dead.
	KillLeader(context.Context) error
}

// TimerCounter is a cluster that can count pending timers.
type TimerCounter interface {
	PendingTimers(ctx context.Context, topic string) (int, error)
}

// CheckpointMeter is a cluster that times its checkpoints, and counts what its topics have taken.
type CheckpointMeter interface {
	// Checkpoints sums over the nodes.
	Checkpoints(context.Context) (count int, seconds float64, _ error)
	StoredMessages(context.Context) (int, error)
}

// ElectionCounter is a cluster that can count its changes of leader.
type ElectionCounter interface {
	LeaderChanges(context.Context) (int, error)
}

// PeerDelayer is a cluster whose nodes can be put far apart.
type PeerDelayer interface {
	// DelayPeers starts the cluster afresh, with a delay on all that its nodes send each other.
	DelayPeers(ctx context.Context, oneWay time.Duration) error
}

// Sharder is a cluster that can have more nodes, and several Raft groups.
type Sharder interface {
	// Resize starts the cluster afresh with that many nodes, and one shard.
	Resize(ctx context.Context, nodes int) error
	// AddShards returns once they serve, and all replicas and leaders are spread evenly.
	AddShards(ctx context.Context, count int) error
	// MoveReplica moves one replica of a topic's shard to a node that has none, and returns when that is done.
	MoveReplica(ctx context.Context, topic string) error
}

// NoisyNeighbour is a cluster that can do heavy work on a topic of its own.
type NoisyNeighbour interface {
	ElectionCounter
	// SendLarge sends the largest bodies, on a connection for each sender, until ctx ends.
	SendLarge(ctx context.Context, topic string, senders int, acked func()) error
	// Chores fills a topic. The chores must be done in order.
	Chores(ctx context.Context, topic string, count int) (deadLetter, redrive, expire Chore, _ error)
}

// Chore is background work. Start, if set, returns as the work begins, and Finish when it is done.
type Chore struct{ Start, Finish func(context.Context) error }

// SendConfig describes a send load.
type SendConfig struct {
	Ledger *ledger.Ledger
	// InFlight requests of Batch messages each may be unanswered at once.
	InFlight, Batch int
	// Due gives a timer's time. It is nil for plain messages.
	Due func(number int) time.Time
}

// SendTimeout is how long a request may go unanswered.
const SendTimeout = 30 * time.Second

// Request is a batch of consecutive messages.
type Request struct {
	First int
	// Start is when it was sent, or in an open loop when it should have been.
	Start time.Time
}

// Feed paces a load.
type Feed interface {
	// Next waits until a request is due. It returns false when the load is over.
	Next() (Request, bool)
	// Done takes each request's outcome, once.
	Done(Request, error)
}

// Acks is how a consumer acknowledges.
type Acks int

const (
	// BatchAcks has the server confirm once for each batch.
	BatchAcks Acks = iota
	// SingleAcks has the server confirm each message, in a request of its own.
	SingleAcks
	// AnyAcks is for reading back, in whatever way is quickest.
	AnyAcks
)

// ConsumeConfig describes a group's consumers.
type ConsumeConfig struct {
	Group string
	// Pollers each hold up to Batch messages whose acks are not yet confirmed.
	Pollers, Batch int
	Acks           Acks
}

// Lease is longer than any row, so that nothing is delivered twice for being slow.
const Lease = 10 * time.Minute

// Consumer is a group's consumers. It runs until its context ends, and then returns nil.
type Consumer func(context.Context, Sink) error

// Sink takes what consumers get.
type Sink interface {
	Received(id string, body []byte)
	// Confirmed counts acks that the server has confirmed.
	Confirmed(count int)
}
