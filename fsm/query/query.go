// Package query is the read model: it describes topics and groups, finds and reads messages,
// and measures lag. It reads one replica, which may be behind the cluster, so a caller that
// needs the latest state proposes a barrier first.
//
// A Reader is safe for concurrent use. It sees only a state.View, and returns every error:
// no query stops the state machine. Message bodies are read outside the state's lock.
package query

import (
	"github.com/hashicorp/go-hclog"
	"github.com/tidwall/btree"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/fsm/keyindex"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config is what a Reader needs.
type Config struct {
	State state.ReadOnly
	// KeyIndex returns the index of the state's present commit log.
	KeyIndex func() *keyindex.Index
	Logger   hclog.Logger
	Metrics  *metrics.Set
	// OnDamagedRecord is called with the position of a record that cannot be read. It must not block.
	OnDamagedRecord func(position uint64)
}

// Reader answers queries.
type Reader struct {
	state           state.ReadOnly
	keyIndex        func() *keyindex.Index
	logger          hclog.Logger
	metrics         *metrics.Set
	onDamagedRecord func(position uint64)
	unreadableLog   rate.Sometimes
}

// New returns a Reader.
func New(config Config) *Reader {
	return &Reader{
		state: config.State, keyIndex: config.KeyIndex, logger: config.Logger, metrics: config.Metrics, onDamagedRecord: config.OnDamagedRecord,
		unreadableLog: rate.Sometimes{Interval: state.LogPeriod},
	}
}

// Gauges is the size of the replicated state.
type Gauges struct {
	Topics, Groups, BroadcastClients  int
	ClassicConsumers, QueueLocks      int
	TimersPending, Schedules          uint64
	LiteSubscriptions, LiteTombstones uint64
	LiteTopics                        uint64
	// Transactions counts the undecided ones, and Parked those that are no longer checked.
	Transactions, Parked int
}

// Gauges measures the state.
func (r *Reader) Gauges() (Gauges, error) {
	return state.Read(r.state, func(v *state.View) (Gauges, error) { return Measure(v), nil })
}

// Measure is Gauges for a state that no Reader serves.
func Measure(v *state.View) Gauges {
	gauges := Gauges{Topics: v.Catalog.Topics.Len(), Groups: v.Catalog.Groups.Len(), BroadcastClients: len(v.Clients.ByID), TimersPending: v.Timers.Pending()}
	gauges.Schedules = v.Schedules.Total()
	gauges.LiteSubscriptions, gauges.LiteTombstones = v.Subscriptions.Counts()
	gauges.ClassicConsumers, gauges.QueueLocks = v.Roster.Counts()
	gauges.Transactions, gauges.Parked = v.Transactions.Counts()
	for id := range v.Catalog.TopicsByID {
		gauges.LiteTopics += v.LiteTopics.Count(id)
	}
	return gauges
}

func describePage[Item, Described any](items *btree.Map[string, Item], page *apipb.Page, describe func(Item) Described) (list []Described) {
	items.Ascend(page.GetAfter()+"\x00", func(_ string, item Item) bool {
		list = append(list, describe(item))
		return len(list) < limits.PageSize(page.GetLimit())
	})
	return list
}
