// Package leader is what a shard's leader does during one Raft term. It turns checked
// calls into commands, holds long polls in wait queues, tracks consumers' sessions, and
// runs the loops that fire timers and schedules, enforce retention, dead-letter, release push
// leases, check transactions and clean up.
//
// None of its state is replicated: a Leader ends with its term, and the next one starts
// empty. A Leader is safe for concurrent use.
package leader

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/stats"
)

// ErrNotLeader says that nothing was done, and that the call should go to the next leader.
var ErrNotLeader = fault.New(apipb.Code_NOT_LEADER, "this node does not lead")

// Shard is this node's replica of the Raft group that it leads. See cluster.Shard.
type Shard interface {
	// ShardID may be shardid.Catalog.
	ShardID() uint32
	FSM() *fsm.FSM
	// FreeBytes is how much more the fullest replica may store.
	FreeBytes() uint64
	// Now is cluster time, in Unix milliseconds.
	Now() int64
	Propose(context.Context, *statepb.Command) (*statepb.Result, error)
	ProposeSend(ctx context.Context, produce *statepb.Produce, messages []*apipb.Message, onQueued func()) (*statepb.Result, error)
	Piggyback(topicID uint64, lease *statepb.Command) *cluster.PiggybackLease
	Verify(context.Context) (*apipb.VerifyResponse, error)
}

// Host is this node as a member of its cluster. See cluster.Node.
type Host interface {
	Identity() *apipb.Identity
	Join(context.Context, *apipb.Member) error
	Remove(ctx context.Context, name string) error
	Transfer(ctx context.Context, name string) (newLeader string, err error)
	Split(context.Context) error
	IsOut(context.Context, *forwardpb.Departure) (bool, error)
}

// Nodes calls the Node service of forward.proto on any member. A call returns nil if the
// member does not answer.
type Nodes interface {
	ConsumerNodes
	Notify(context.Context, *apipb.Member, *apipb.Notice) *apipb.NoticeOutcome
	Producers(context.Context, *apipb.Member, *apipb.ProducerQuery) *apipb.ProducerList
	Arrival(ctx context.Context, node *apipb.Member, client *forwardpb.ClientOnShard) *statepb.Join
}

// Config is what New needs.
type Config struct {
	Host  Host
	Shard Shard
	Term  uint64
	// Catalog returns this node's replica of the members, users, settings, topics and groups. That is the
	// shard's own until the split, which nil stands for.
	Catalog func() *fsm.FSM
	// Keeper is not used until the split.
	Keeper Keeper
	Nodes  Nodes
	Board  *stats.Board
	Memory *memory.Budget
	Logger hclog.Logger
	// Conflicts, if set, counts by kind the groups whose classic consumers are in conflict.
	Conflicts *prometheus.GaugeVec
	// LockClock, if set, replaces time.Now for the ages of queue locks. It must be monotonic.
	LockClock func() time.Time
}

// Leader implements the Leader service of forward.proto. A call must pass Admit first,
// and carry a request id: see WithRequestID.
type Leader struct {
	*term
	*follower
	catalogCalls
	userCalls
	placementCalls
	overviewer

	stop   context.CancelFunc
	memory *memory.Budget
	// ready is closed once the state has the key that signs handles.
	ready <-chan struct{}

	sessions    *sessions
	queues      *waitQueues
	members     *groupMembers
	receiver    *receiver
	queueReader *queueReader
	evictions   *evictionNotifier
	topHolder   *topHolder
	sendOrder   sendOrder
	loops       *loops
	sweeps      *pacer
	checker     *transactionChecker
	rosters     *rosterKeeper

	unanswered unansweredSends
}

var _ forwardpb.LeaderServer = (*Leader)(nil)

// New returns the leader of a term, which lasts until Stop or the end of ctx.
func New(ctx context.Context, config Config) *Leader {
	active, stop := context.WithCancel(ctx)
	foreground := newForeground(config.Shard)
	if config.Catalog == nil {
		config.Catalog = config.Shard.FSM
	}
	t := &term{
		number: config.Term, startedMs: config.Shard.Now(), active: active, clockSteps: &clockSteps{},
		shard: foreground, fsm: config.Shard.FSM(), catalog: config.Catalog, nodes: config.Nodes, logger: config.Logger,
	}
	sessions, queues, ready := newSessions(), newWaitQueues(), make(chan struct{})
	members := &groupMembers{term: t, sessions: sessions}
	if config.LockClock == nil {
		config.LockClock = time.Now
	}
	return &Leader{
		term: t, stop: stop, memory: config.Memory, ready: ready,
		sessions: sessions, queues: queues, members: members,
		receiver:    &receiver{term: t, sessions: sessions, queues: queues, members: members},
		queueReader: &queueReader{term: t, queues: queues, holders: &pullHolders{}, filters: newPlainFilters()},
		evictions:   &evictionNotifier{term: t},
		rosters: &rosterKeeper{
			term: t, sessions: sessions, notices: newRosterNotifier(t), lockClock: config.LockClock,
			conflicts: &conflictWatch{logger: t.logger, gauge: config.Conflicts, onlyIdle: func() bool { return t.shardID() != 0 }},
		},
		overviewer: overviewer{term: t, board: config.Board},
		topHolder:  &topHolder{term: t},
		loops:      &loops{term: t, sessions: sessions, foreground: foreground, ready: ready},
		sweeps:     &pacer{foreground: foreground, least: leastDeadLetters, most: limits.Batch},
		checker:    &transactionChecker{term: t},
		follower:   &follower{term: t, id: config.Shard.ShardID(), members: members, keeper: config.Keeper, current: make(chan struct{})},

		catalogCalls:   catalogCalls{t, &registrar{term: t, keeper: config.Keeper, adopted: make(chan struct{})}},
		userCalls:      userCalls{t},
		placementCalls: placementCalls{t, config.Host},
	}
}

// Run runs the leader's loops, and returns when the term has ended.
func (l *Leader) Run() {
	var running sync.WaitGroup
	running.Go(l.loops.fireTimers)
	running.Go(l.loops.fireSchedules)
	running.Go(l.loops.cleanUp)
	running.Go(func() {
		// While the shard had no leader, a retention may have been lengthened to save its messages.
		l.awaitLatest()
		l.loops.enforceRetention()
	})
	running.Go(l.loops.releaseLeases)
	running.Go(l.queueReader.lapseLeases)
	running.Go(l.queueReader.countPlainReads)
	running.Go(l.checker.run)
	running.Go(l.followCatalog)
	running.Go(l.registrar.run)
	running.Go(l.rosters.run)
	running.Go(l.rosters.notices.run)
	running.Wait()
}

// Stop ends the term. It does not wait.
func (l *Leader) Stop() { l.stop() }

// Term is the Raft term that this leader serves.
func (l *Leader) Term() uint64 { return l.number }

// IsSplit reports whether the group is one of several, so that calls must be routed by the catalog.
func (l *Leader) IsSplit() bool { return l.fsm.Sharding() != nil }

// Wake wakes the polls that applied changes may have given something to lease.
func (l *Leader) Wake(changes []fsm.Change) { l.queues.wake(changes) }
